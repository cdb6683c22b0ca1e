"""Linear algebra over GF(2), on vectors held as integers."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import xor


def parity(bits: int) -> int:
    return bits.bit_count() & 1


def parities(vector: int, masks: Sequence[int]) -> int:
    """Bit t of the result is ⟨masks[t], vector⟩."""
    found = 0
    for mask in reversed(masks):
        found = found << 1 | (vector & mask).bit_count() & 1
    return found


class Span:
    """A subspace in reduced echelon form: each vector's top bit, its pivot, is in no other."""

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.by_pivot: dict[int, int] = {}
        for vector in vectors:
            self.add(vector)

    def __len__(self) -> int:
        return len(self.by_pivot)

    def remainder(self, vector: int) -> int:
        for pivot, member in self.by_pivot.items():
            if vector & pivot:
                vector ^= member
        return vector

    def add(self, vector: int, limit: float = math.inf) -> bool:
        """Take `vector` in, unless that needs more than `limit` dimensions."""
        vector = self.remainder(vector)
        if not vector:
            return True
        if len(self) >= limit:
            return False
        pivot = 1 << (vector.bit_length() - 1)
        self.by_pivot = {p: v ^ vector if v & pivot else v for p, v in self.by_pivot.items()}
        self.by_pivot[pivot] = vector
        return True

    def add_all(self, vectors: Sequence[int], limit: float = math.inf) -> bool:
        """Take in all of them, or none."""
        before = self.by_pivot
        if all(self.add(vector, limit) for vector in vectors):
            return True
        self.by_pivot = before
        return False

    def basis(self) -> list[int]:
        return sorted(self.by_pivot.values())


def null_space(masks: Iterable[int], bits: int) -> list[int]:
    """A basis, lowest vectors first, of the vectors that are orthogonal to every mask."""
    basis = [1 << bit for bit in range(bits)]
    for mask in masks:
        if odd := [vector for vector in basis if (vector & mask).bit_count() & 1]:
            basis = [v ^ odd[0] if v in odd else v for v in basis if v != odd[0]]
    return basis


def combinations(vectors: Iterable[int]) -> list[int]:
    """Item i is the XOR of the vectors whose bits are set in i."""
    found = [0]
    for vector in vectors:
        found += [member ^ vector for member in found]
    return found


def walk(basis: Iterable[int]) -> list[int]:
    """The XOR steps that count through the span of `basis` (see backends/plan.py)."""
    return [*accumulate(basis, xor), 0]


def dual_basis(vectors: Sequence[int], masks: Sequence[int]) -> list[int] | None:
    """Combinations of `vectors`, of which the t-th has odd parity with masks[t] and no other."""
    duals = list(vectors)
    for index, mask in enumerate(masks):
        odd = next((v for v in duals[index:] if parity(v & mask)), None)
        if odd is None:
            return None
        duals.remove(odd)
        duals = [v ^ odd if parity(v & mask) else v for v in duals]
        duals.insert(index, odd)
    return duals if len(duals) == len(masks) else None
