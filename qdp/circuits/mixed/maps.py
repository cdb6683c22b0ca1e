"""Maps on one or two wires, and multiplying neighbours together where that is cheaper."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from qdp.engine.formulas import dot
from qdp.engine.program import Angle, Gate, operands_in

MAX_MAP_WIRES = 2
# In multiply-adds for 16 reals: taking them through the registers, and setting up an entry.
_SWEEP, _SETUP = 64, 0.6
# What is left of a zero after rounding, as in the cosine of a quarter turn.
NEGLIGIBLE = 1e-15

Entries = dict[tuple[int, int], Angle]
# From a wire's weight on the identity, whatever its others are, to |0⟩⟨0|.
GROUND = {(0, 0): 1.0, (3, 0): 1.0}


@dataclass(frozen=True, eq=False)
class Map:
    """The first wire's digit is the higher one of a row's or a column's number."""

    wires: tuple[int, ...]
    entries: Entries
    keeps_trace: bool = True  # Whatever values its operands take.

    @classmethod
    def of(
        cls,
        wires: Iterable[int],
        entries: Mapping[tuple[int, int], Angle | float],
        keeps_trace: bool = True,
    ) -> "Map":
        angles = {place: v if isinstance(v, Angle) else Angle(v) for place, v in entries.items()}
        found = {p: a for p, a in angles.items() if a.operand or not abs(a.offset) < NEGLIGIBLE}
        return cls(tuple(wires), found, keeps_trace)

    @classmethod
    def of_matrix(cls, wires: Iterable[int], matrix: np.ndarray) -> "Map":
        return cls.of(wires, {(r, c): float(matrix[r, c]) for r, c in np.ndindex(matrix.shape)})

    @cached_property
    def operands(self) -> frozenset[int]:
        return operands_in(self.entries.values())

    @property
    def cost(self) -> float:
        return _SWEEP + (1 + _SETUP) * len(self.entries) * 16 / 4 ** len(self.wires)

    def transposed(self) -> "Map":
        """For a unitary's map, this is its inverse."""
        return replace(self, entries={(c, r): entry for (r, c), entry in self.entries.items()})

    def on(self, wires: tuple[int, ...]) -> Entries:
        """Its entries as a map on these wires, which include its own."""
        if wires == self.wires:
            return self.entries
        items = self.entries.items()
        if len(self.wires) == 2:
            return {(r % 4 * 4 + r // 4, c % 4 * 4 + c // 4): entry for (r, c), entry in items}
        own, other = (4, 1) if wires[0] == self.wires[0] else (1, 4)
        return {
            (r * own + digit * other, c * own + digit * other): entry
            for (r, c), entry in items
            for digit in range(4)
        }


class Fence(NamedTuple):
    """A gate among maps, which none of those on its wires may pass."""

    wires: tuple[int, ...]
    gate: Gate


_Item = TypeVar("_Item", bound=Map | Fence)


def product(first: Map, second: Map) -> Map:
    """`first`, and then `second`. They have two wires at most between them."""
    wires = tuple(dict.fromkeys(first.wires + second.wires))
    rows: dict[int, list[tuple[int, Angle]]] = {}
    for (row, column), entry in first.on(wires).items():
        rows.setdefault(row, []).append((column, entry))
    pairs: dict[tuple[int, int], list[tuple[Angle, Angle]]] = {}
    for (row, middle), left in second.on(wires).items():
        for column, right in rows.get(middle, ()):
            pairs.setdefault((row, column), []).append((left, right))
    entries = {place: dot(each, NEGLIGIBLE) for place, each in pairs.items()}
    return Map.of(wires, entries, first.keeps_trace and second.keeps_trace)


def fused(maps: Iterable[_Item], per_sample: frozenset[int]) -> list[_Item]:
    """Fewer maps with the same product. `per_sample` holds the operands that differ by sample.

    Neighbours on the same wires are merged first, or maps on two wires would split their runs.
    """
    return _paired(_merged(_merged(maps, per_sample, False), per_sample, True), per_sample)


def _paired(maps: Iterable[Any], per_sample: frozenset[int]) -> list[Any]:
    """A map on one wire waits for another such, until something else acts on its wire."""
    found, waiting = list[Any](), dict[int, Map]()
    for new in maps:
        found += (waiting.pop(wire) for wire in new.wires if wire in waiting)
        if len(new.wires) > 1 or isinstance(new, Fence):
            found.append(new)
            continue
        for wire, other in waiting.items():
            if both := _if_cheaper(other, new, per_sample):
                found.append(both)
                del waiting[wire]
                break
        else:
            waiting[new.wires[0]] = new
    return [*found, *waiting.values()]


def _merged(maps: Iterable[Any], per_sample: frozenset[int], nests: bool) -> list[Any]:
    found: list[Any] = []
    last: dict[int, int] = {}
    for new in maps:
        places = list(dict.fromkeys(last.get(wire, -1) for wire in new.wires))
        for place in places:
            if place < 0 or (old := found[place]) is None:
                continue
            is_within = len(places) == 1 and (nests or len(old.wires) == len(new.wires))
            is_around = nests and len(old.wires) == 1
            if (is_within or is_around) and (both := _if_cheaper(old, new, per_sample)):
                found[place], new = both if is_within else None, both
                if is_within:
                    break
        else:
            last.update(dict.fromkeys(new.wires, len(found)))
            found.append(new)
    return [each for each in found if each is not None]


def _if_cheaper(first: Map | Fence, second: Map | Fence, per_sample: frozenset[int]) -> Map | None:
    if isinstance(first, Fence) or isinstance(second, Fence):
        return None
    # Otherwise the shared factors would be multiplied out again for every sample.
    kinds = {each.operands.isdisjoint(per_sample) for each in (first, second) if each.operands}
    if len(kinds) > 1:
        return None
    both = product(first, second)
    return both if both.cost < first.cost + second.cost else None
