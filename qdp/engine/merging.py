"""Multiplying runs of constant gates on a few wires into one matrix, where that is cheaper."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import compress
from operator import xor

import numpy as np

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.engine.bits import dual_basis, parities, parity
from qdp.engine.footprints import Footprint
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


class _Run(Footprint):
    def __init__(self, runs: Sequence["_Run"], last: Gate) -> None:
        """Takes over the gates of `runs`, which are independent of each other."""
        super().__init__()
        self.parts, self.last = runs, last
        for run in runs:
            for flip in run.flips.basis():
                self.flips.add(flip)
            for mask in run.reads.basis():
                self.reads.add(mask)
        self.add(last)

    def gates(self) -> list[Gate]:
        found, waiting = [], [self]
        while waiting:
            found.append((run := waiting.pop()).last)
            waiting += run.parts
        return found[::-1]


def merged_into_matrices(gates: list[Gate]) -> list[Gate]:
    # Narrow runs first: a wide one that would not pay may hold some that do.
    for wires in range(1, MAX_DENSE_WIRES + 1):
        if sum(_cost(g) for g in gates if g.flips and _is_constant(g)) >= _dense_cost(wires) // 2:
            gates = list(_merged(gates, wires))
    return gates


def _is_constant(gate: Gate) -> bool:
    return gate.is_unitary and all(not a.operand and math.isfinite(a.offset) for a in gate.angles)


def _merged(gates: list[Gate], wires: int) -> Iterator[Gate]:
    """The open runs are independent of each other, and of every gate given out since they began."""
    runs: list[_Run] = []
    for gate in gates:
        touched = [run for run in runs if not run.is_independent_of(gate)]
        is_constant = _is_constant(gate)
        runs = [run for run in runs if run not in touched] if touched else runs
        if is_constant and touched and _fits(joined := _Run(touched, gate), wires):
            runs.append(joined)
            continue
        for run in touched:
            yield from _cheapest(run)
        if is_constant and gate.flips and _fits(alone := _Run([], gate), wires):
            runs.append(alone)
        else:
            yield gate
    for run in runs:
        yield from _cheapest(run)


def _fits(run: _Run, wires: int) -> bool:
    return max(len(run.flips), len(run.reads)) <= wires


def _cheapest(run: _Run) -> list[Gate]:
    gates, reads = run.gates(), run.reads.basis()
    if sum(map(_cost, gates)) <= _dense_cost(len(reads)):
        return gates
    if (flips := dual_basis(run.flips.basis(), reads)) is None:
        return gates
    size = 1 << len(flips)
    places = [_combination(flips, number) for number in range(size)]
    matrix = reduce(lambda product, gate: _matrix(gate, places) @ product, gates, np.eye(size))
    wires = tuple(Bit(mask, 0) for mask in reversed(reads))
    return [Dense(tuple(reversed(flips)), wires, constant_entries(matrix), (), True)]


def _combination(vectors: Sequence[int], number: int) -> int:
    return reduce(xor, compress(vectors, (number >> bit & 1 for bit in range(len(vectors)))), 0)


def _matrix(gate: Gate, places: list[int]) -> np.ndarray:
    """On the amplitudes with these indices."""
    matrix, numbers = np.eye(len(places), dtype=complex), {p: n for n, p in enumerate(places)}
    values = np.array([angle.offset for angle in gate.angles])
    assert isinstance(gate, Phase | Rotation | Dense)
    for column, place in enumerate(places):
        if any(parity(place & mask) ^ inverted for mask, inverted in gate.controls):
            continue
        if isinstance(gate, Dense):
            masks, inverted = zip(*reversed(gate.wires), strict=True)
            own = parities(place, masks) ^ sum(bit << at for at, bit in enumerate(inverted))
            for row, entry in enumerate(values.view(complex)[own :: 1 << len(masks)]):
                matrix[numbers[place ^ _combination(gate.flips[::-1], row ^ own)], column] = entry
            continue
        angle = -values[0] if parity(place & gate.sign) else values[0]
        if isinstance(gate, Phase):
            matrix[column, column] = np.exp(1j * angle)
        else:
            matrix[[column, numbers[place ^ gate.flip]], column] = np.cos(angle), np.sin(angle)
    return matrix
