"""Readings of density matrices, with readout error."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qdp.circuits.dense import apply_matrix
from qdp.circuits.matrix_steps import conjugated
from qdp.circuits.mixed.density import diagonals, flattened, reduced
from qdp.circuits.readings import ExactReadings, Reading, Turn
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Outputs, PauliWord, Wires
from qdp.circuits.terms import PauliTerm


class MixedReadings(ExactReadings):
    """Each measured bit is read wrongly with the settings' `readout_prob`."""

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources)
        self._readout_prob = sources.settings.readout_prob
        self.needs_eigenbases, self._state_wires = bool(self._readout_prob), list[int]()
        self._keeps_factors = True  # They are left out of its Programs (see circuit.py).

    def finish(self) -> Outputs:
        return super().finish()._replace(state_wires=tuple(self._state_wires))

    def _contrast(self, word: PauliWord) -> float:
        return (1 - 2 * self._readout_prob) ** len(word)

    def chance(self, wires: Wires, outcome: int) -> Reading:
        terms = [PauliTerm(0.5 ** len(wires), None, ())]
        for place, wire in enumerate(reversed(wires)):
            sign = -1 if outcome >> place & 1 else 1
            terms += [
                PauliTerm(sign * t.factor, None, tuple(sorted((*t.word, (wire, "Z")))))
                for t in terms
            ]
        return self._sum(terms)

    def probabilities_in(self, basis: PauliWord, by_squares: bool = False) -> Reading:
        return self.outcomes_of([(pair,) for pair in basis])

    def probabilities(self, wires: Wires, turns: Sequence[Turn] = ()) -> Reading:
        if not turns:
            return self.probabilities_in(tuple((wire, "Z") for wire in wires))
        xp, matrices, p = self._xp, self.density_matrices(wires), self._readout_prob
        turns = [Turn(xp.array(matrix), tuple(map(wires.index, on))) for matrix, on in turns]
        misreading = xp.array(np.array([[1 - p, p], [p, 1 - p]]))

        def turned(rows: Any) -> Any:
            for matrix, targets in turns:
                rows = apply_matrix(xp, rows, matrix, targets)
            return rows

        def probabilities(*run: Any) -> Any:
            found = xp.real(diagonals(flattened(conjugated(xp, turned, matrices(*run)))))
            for wire in range(len(wires) if p else 0):
                found = apply_matrix(xp, found, misreading, [wire])
            return found

        return probabilities

    def density_matrices(self, wires: Wires) -> Reading:
        self._needs_state, xp = True, self._xp
        self._state_wires += (wire for wire in wires if wire not in self._state_wires)
        places = list(map(self._state_wires.index, wires))
        return lambda _, states, __: reduced(xp, states, places)

    def places(self, wires: Wires) -> dict[int, int]:
        return {wire: place for place, wire in enumerate(wires)}

    def _moments(self, wires: Wires, is_variance: bool) -> Callable[..., Any]:
        xp, matrices = self._xp, self.density_matrices(wires or (0,))

        def moments(run: Any, apply: Callable[[Any], Any]) -> tuple[Any, Any]:
            image = apply(flattened(matrices(*run)))
            mean = diagonals(image).sum(1)
            if is_variance:
                return mean, lambda: xp.real(diagonals(apply(image))).sum(1)
            return mean, lambda: (xp.abs(image) ** 2).sum(1)

        return moments
