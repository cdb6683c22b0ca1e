"""Multiplying each *streak* of constant gates on a few wires into a matrix, if that is cheaper."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.engine.planning.bits import combinations, dual_basis, parities, parity
from qdp.engine.planning.footprints import Footprint
from qdp.engine.program import Bit, Dense, Gate, Phase, Rotation, constant_entries

# Roughly the time of each on a CPU, in multiply-adds an amplitude. A plain phase or rotation shares
# its sweep over the block with others; every other gate pays for a whole one.
_PHASE, _ROTATION, _SWEEP = 1, 4, 11


def _cost(gate: Gate) -> int:
    if isinstance(gate, Dense):
        return _dense_cost(len(gate.wires))
    if isinstance(gate, Phase | Rotation) and not gate.controls:
        return _PHASE if isinstance(gate, Phase) else _ROTATION
    return _SWEEP


def _dense_cost(wires: int) -> int:
    return max(_SWEEP, 4 << wires)


class _Streak(Footprint):
    def __init__(self, streaks: Sequence["_Streak"], last: Gate) -> None:
        """Takes over the gates of `streaks`, which are independent of each other."""
        super().__init__()
        self.parts, self.last = streaks, last
        for streak in streaks:
            for flip in streak.flips.basis():
                self.flips.add(flip)
            for mask in streak.reads.basis():
                self.reads.add(mask)
        self.add(last)

    def gates(self) -> list[Gate]:
        found, waiting = [], [self]
        while waiting:
            found.append((streak := waiting.pop()).last)
            waiting += streak.parts
        return found[::-1]


def merged_into_matrices(gates: list[Gate]) -> list[Gate]:
    # Narrow streaks first: a wide one that would not pay may hold some that do.
    for wires in range(1, MAX_DENSE_WIRES + 1):
        if sum(_cost(g) for g in gates if g.flips and _is_constant(g)) >= _dense_cost(wires) // 2:
            gates = list(_merged(gates, wires))
    return gates


def _is_constant(gate: Gate) -> bool:
    return gate.is_unitary and all(not a.operand and math.isfinite(a.offset) for a in gate.angles)


def _merged(gates: list[Gate], wires: int) -> Iterator[Gate]:
    """The gates, with streaks on up to `wires` wires merged where that is cheaper.

    An open streak commutes with the others, and with every gate yielded since it began.
    """
    streaks: list[_Streak] = []
    for gate in gates:
        touched = [streak for streak in streaks if not streak.is_independent_of(gate)]
        is_constant = _is_constant(gate)
        streaks = [streak for streak in streaks if streak not in touched] if touched else streaks
        if is_constant and touched and _fits(joined := _Streak(touched, gate), wires):
            streaks.append(joined)
            continue
        for streak in touched:
            yield from _cheapest(streak)
        if is_constant and gate.flips and _fits(alone := _Streak([], gate), wires):
            streaks.append(alone)
        else:
            yield gate
    for streak in streaks:
        yield from _cheapest(streak)


def _fits(streak: _Streak, wires: int) -> bool:
    return max(len(streak.flips), len(streak.reads)) <= wires


def _cheapest(streak: _Streak) -> list[Gate]:
    gates, reads = streak.gates(), streak.reads.basis()
    if sum(map(_cost, gates)) <= _dense_cost(len(reads)):
        return gates
    if (flips := dual_basis(streak.flips.basis(), reads)) is None:
        return gates
    places, size = combinations(flips), 1 << len(flips)
    matrix = reduce(lambda product, gate: _matrix(gate, places) @ product, gates, np.eye(size))
    wires = tuple(Bit(mask, 0) for mask in reversed(reads))
    return [Dense(tuple(reversed(flips)), wires, constant_entries(matrix), (), True)]


def _matrix(gate: Gate, places: list[int]) -> np.ndarray:
    """The gate's matrix on the amplitudes with these indices."""
    matrix, numbers = np.eye(len(places), dtype=complex), {p: n for n, p in enumerate(places)}
    values = np.array([angle.offset for angle in gate.angles])
    assert isinstance(gate, Phase | Rotation | Dense)
    for column, place in enumerate(places):
        if any(parity(place & mask) ^ inverted for mask, inverted in gate.controls):
            continue
        if isinstance(gate, Dense):
            masks, inverted = zip(*reversed(gate.wires), strict=True)
            own = parities(place, masks) ^ sum(bit << at for at, bit in enumerate(inverted))
            moves = combinations(gate.flips[::-1])
            for row, entry in enumerate(values.view(complex)[own :: 1 << len(masks)]):
                matrix[numbers[place ^ moves[row ^ own]], column] = entry
            continue
        angle = -values[0] if parity(place & gate.sign) else values[0]
        if isinstance(gate, Phase):
            matrix[column, column] = np.exp(1j * angle)
        else:
            matrix[[column, numbers[place ^ gate.flip]], column] = np.cos(angle), np.sin(angle)
    return matrix
