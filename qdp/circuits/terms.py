"""Sums of Pauli words, whose factors may be arrays."""

from typing import Any, NamedTuple

from qdp.circuits.structure import PauliWord

_MAX_PRODUCT_TERMS = 4096
_ROUNDING = 1e-8


class PauliTerm(NamedTuple):
    """factor · array · word, where the array is a real scalar, or None for 1."""

    factor: complex
    array: Any
    word: PauliWord


def split_parts(terms: list[PauliTerm]) -> tuple[list[PauliTerm], list[PauliTerm]]:
    """A and B, with real factors, of the sum A + iB. B is empty if the sum is Hermitian."""
    imaginary: dict[tuple[int, PauliWord], PauliTerm] = {}
    for factor, array, word in (term for term in terms if term.factor.imag):
        known = imaginary.get((id(array), word), PauliTerm(0, array, word))
        imaginary[id(array), word] = known._replace(factor=known.factor + factor.imag)
    rounding = _ROUNDING * max((abs(term.factor) for term in terms), default=0)
    return (
        [PauliTerm(factor.real, array, word) for factor, array, word in terms if factor.real],
        [term for term in imaginary.values() if abs(term.factor) > rounding],
    )


def multiply(left: list[PauliTerm] | None, right: list[PauliTerm] | None) -> list[PauliTerm] | None:
    if left is None or right is None:
        return None
    if min(len(left), len(right)) > 1 and len(left) * len(right) > _MAX_PRODUCT_TERMS:
        return None
    return [product_of(a, b) for a in left for b in right]


def product_of(left: PauliTerm, right: PauliTerm) -> PauliTerm:
    factor, letters = left.factor * right.factor, dict(left.word)
    for wire, letter in right.word:
        before = letters.pop(wire, None)
        if before is None:
            letters[wire] = letter
        elif before != letter:
            (letters[wire],) = set("XYZ") - {before, letter}
            factor *= 1j if before + letter in "XYZX" else -1j
    array = right.array if left.array is None else left.array
    if left.array is not None and right.array is not None:
        array = left.array * right.array
    return PauliTerm(factor, array, tuple(sorted(letters.items())))
