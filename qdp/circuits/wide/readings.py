"""Readings of a circuit whose state could not be held. All are made from the means of words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp.circuits.mixed.paulis import basis
from qdp.circuits.mixed.readings import MixedReadings
from qdp.circuits.readings import Reading, Selection, Turn, variance
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Outputs, PauliWord, Wires
from qdp.circuits.terms import PauliTerm, split_parts
from qdp.circuits.wide.cones import every_word
from qdp.engine.builder import TooManyWiresError

_MAX_MATRIX_WIRES = 5
_MOST_MULTIPLIED = 4  # The square of a longer sum has a sweep of its own.


class WideReadings(MixedReadings):
    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._squares: list[tuple[Any, Selection]] = []

    def finish(self) -> Outputs:
        outputs = super().finish()
        for number, (_, selection) in enumerate(self._squares, outputs.width):
            selection.start = number
        return outputs._replace(squares=tuple(terms for terms, _ in self._squares))

    def moment(self, terms: list[PauliTerm], is_variance: bool = False) -> Any:
        real = split_parts(terms)[0]
        if not is_variance or len(real) <= _MOST_MULTIPLIED or self._readout_prob:
            return super().moment(terms, is_variance)
        place = self.sources.coefficient
        square = tuple((f.real, None if a is None else place(a), word) for f, a, word in real)
        self._squares.append((square, Selection(0)))
        return variance(self._sum(real), self._squares[-1][1])

    def chance(self, wires: Wires, outcome: int) -> Reading:
        return self._chance(wires, outcome)

    def probabilities_in(self, basis: PauliWord, by_squares: bool = False) -> Reading:
        self.require_outcomes(wires := tuple(dict(basis)))
        if self.sources.settings.is_mixed or any(letter != "Z" for _, letter in basis):
            return super().probabilities_in(basis)
        return self._marginal(wires, 0, 1 << len(wires))

    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        self.require_outcomes(wires)
        return super().probabilities(wires, turns)

    def density_matrices(self, wires: Wires) -> Reading:
        if len(wires) > _MAX_MATRIX_WIRES:
            raise TooManyWiresError(
                f"a measurement needs the state of {len(wires)} wires, but in a circuit of "
                f"{len(self.sources.axes.wires)} the limit for that is {_MAX_MATRIX_WIRES}. "
                "Measure Pauli words, their sums, a projector on a basis state, or fewer wires."
            )
        xp, side = self._xp, 1 << len(wires)
        columns = [self._column(tuple(sorted(word))) for word in every_word(wires)]
        picks, dtype = xp.array(np.array(columns)), self.sources.dtype
        words = xp.array((basis(len(wires)).reshape(side**2, side**2) / side).astype(dtype))

        def density_matrices(values: Any, *_: Any) -> Any:
            weights = xp.cast(xp.pick(values, picks), dtype)
            return xp.matmul(weights, words).reshape((len(values), side, side))

        return density_matrices
