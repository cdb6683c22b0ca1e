"""From maps to real Programs."""

from collections.abc import Iterable, Sequence

import numpy as np

from qdp.backends.plan import MIN_QUBITS, Preparation
from qdp.circuits.mixed.maps import GROUND, Map, fused, product
from qdp.circuits.mixed.paulis import TO_MATRIX, bits_of
from qdp.engine.program import Gate, Pick, Program, Readout, Sparse, Twist


class Compiler:
    """Its Programs take and give 4**k reals, as half as many complex numbers."""

    def __init__(self, wires: Sequence[int], per_sample: frozenset[int]) -> None:
        """`wires` are the maps' wires in order, and `per_sample` the operands that differ."""
        self._places = {wire: place for place, wire in enumerate(wires)}
        self._per_sample = per_sample

    def evolution(
        self, maps: Iterable[Map], is_given: bool, picks: Sequence[int] | None = None
    ) -> Program:
        """From a density matrix's real form, or else from |0…0⟩, to its weights or some of them."""
        if is_given:
            gates = [*self._converting(TO_MATRIX.T), Twist(len(self._places))]
            return self._program([*gates, *self._gates(maps)], True, picks)
        ground = [Map.of([wire], GROUND) for wire in self._places]
        return self._program(self._gates([*ground, *maps]), False, picks)

    def pull_back(self, maps: Sequence[Map], to_matrix: bool) -> Program:
        """From an observable's weights after the maps to those before, or to that real form."""
        gates = [self._gate(each.transposed()) for each in fused(maps, self._per_sample)[::-1]]
        ending = [Twist(len(self._places)), *self._converting(TO_MATRIX)] if to_matrix else []
        return self._program([*gates, *ending], True)

    def to_matrix(self) -> Program:
        """From a state's weights to its real form."""
        return self._program([Twist(len(self._places)), *self._converting(TO_MATRIX / 2)], True)

    def _converting(self, matrix: np.ndarray) -> list[Gate]:
        maps = [Map.of_matrix([wire], matrix) for wire in self._places]
        pairs = list(map(product, maps[-2::-2], maps[::-2]))
        return list(map(self._gate, pairs + maps[: len(maps) % 2]))

    def _gates(self, maps: Iterable[Map]) -> list[Gate]:
        return list(map(self._gate, fused(maps, self._per_sample)))

    def _gate(self, each: Map) -> Gate:
        count = len(self._places)
        bits = tuple(bit for wire in each.wires for bit in bits_of(self._places[wire], count))
        return Sparse(bits, tuple(each.entries), tuple(each.entries.values()))

    def _program(
        self, gates: Sequence[Gate], is_given: bool, picks: Sequence[int] | None = None
    ) -> Program:
        bits = 2 * len(self._places) - 1
        readout = Readout(0, tuple(1 << bit for bit in reversed(range(bits))))
        ending = [Pick(tuple(picks), 0, (2 << bits) - 1)] if picks else []
        return Program(
            max(bits, MIN_QUBITS),
            Preparation(bits, 0j, False) if is_given else None,
            (*gates, *ending),
            readout=readout if picks is None else None,
            is_real=True,
        )
