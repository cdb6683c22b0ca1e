"""Measurements of density matrices, with readout error."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import StateMP

from qdp.backends.executable import real_of
from qdp.backends.memory import format_bytes
from qdp.circuits.dense import apply_matrix, dagger
from qdp.circuits.mixed.density import diagonals, flattened, reduced
from qdp.circuits.readings import Measurements, Reading, Selection
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Outputs, PauliWord
from qdp.engine.builder import TooManyWiresError
from qdp.pennylane.measurements.observables import PauliTerm

MAX_MIXED_WIRES = 14


def require_mixed_wires(count: int, dtype: np.dtype, cause: str = "") -> None:
    if count > MAX_MIXED_WIRES:
        size = format_bytes(real_of(dtype).itemsize * 4.0 ** min(count, 500))
        raise TooManyWiresError(
            f"the circuit uses {count} wires{cause}, but the limit for density matrices is "
            f"{MAX_MIXED_WIRES}. One of them would need {size}, and a gradient several. Use fewer."
        )


class NoisyMeasurements(Measurements):
    """Each measured bit is read wrongly with chance `readout_prob`."""

    def __init__(self, sources: Sources, readout_prob: float) -> None:
        super().__init__(sources)
        self._readout_prob, self._needs_eigenbases = readout_prob, bool(readout_prob)
        self._sums: list[tuple[tuple[float, PauliWord], ...]] = []
        self._state_wires: list[int] = []

    def finish(self) -> Outputs:
        return (
            super().finish()._replace(sums=tuple(self._sums), state_wires=tuple(self._state_wires))
        )

    def _contrast(self, word: PauliWord) -> float:
        return (1 - 2 * self._readout_prob) ** len(word)

    def _basis_of(self, obs: Any) -> Sequence[Any]:
        arrays = () if obs is None else filter(self._sources.xp.owns, obs.data)
        if any(map(qml.math.requires_grad, arrays)):
            raise DeviceError(
                f"with readout error, {obs.name} is measured in its eigenbasis, which has no "
                "gradient. Detach its values, or write it as a sum of Pauli words."
            )
        return super()._basis_of(obs)

    def _sum(self, terms: list[PauliTerm]) -> Reading:
        """A sum with constant factors is one observable, and is pulled back as one."""
        terms = [term._replace(factor=term.factor * self._contrast(term.word)) for term in terms]
        if len(terms) < 2 or any(term.array is not None for term in terms):
            return super()._sum(terms)
        self._after_words.append(selection := Selection(len(self._sums)))
        self._sums.append(tuple((float(term.factor.real), term.word) for term in terms))
        return selection

    def _chance(self, wires: tuple[int, ...], outcome: int) -> Reading:
        terms = [PauliTerm(0.5 ** len(wires), None, ())]
        for place, wire in enumerate(reversed(wires)):
            sign = -1 if outcome >> place & 1 else 1
            terms += [
                PauliTerm(sign * t.factor, None, tuple(sorted((*t.word, (wire, "Z")))))
                for t in terms
            ]
        return self._sum(terms)

    def probabilities_in(self, basis: PauliWord) -> Reading:
        return self.outcomes_of([(pair,) for pair in basis])

    def probabilities(self, wires: tuple[int, ...], gates: Sequence[Any] = ()) -> Reading:
        if not gates:
            return self.probabilities_in(tuple((wire, "Z") for wire in wires))
        xp, matrices, p = self._sources.xp, self._matrices(wires), self._readout_prob
        turns = [(turn, list(map(wires.index, targets))) for turn, targets in self._turns(gates)]
        misreading = xp.array(np.array([[1 - p, p], [p, 1 - p]]))

        def probabilities(_: Any, states: Any, __: Any) -> Any:
            states = matrices(states)
            for _ in range(2):
                flat = flattened(states)
                for turn, targets in turns:
                    flat = apply_matrix(xp, flat, turn, targets)
                states = dagger(xp, flat.reshape(states.shape))
            found = xp.real(diagonals(flattened(states)))
            for wire in range(len(wires) if p else 0):
                found = apply_matrix(xp, found, misreading, [wire])
            return found

        return probabilities

    def _matrices(self, wires: Sequence[int]) -> Callable[[Any], Any]:
        """A function from the run's states to those on these wires."""
        self._needs_state, xp = True, self._sources.xp
        self._state_wires += (wire for wire in wires if wire not in self._state_wires)
        places = list(map(self._state_wires.index, wires))
        return lambda states: reduced(xp, states, places)

    def _of_state(self, process: Any, wires: tuple[int, ...]) -> Reading:
        if self._readout_prob:
            warnings.warn(f"Measurement {process} is not affected by readout error.", stacklevel=1)
        matrices, axes = self._matrices(wires), self._state_axes
        if isinstance(process, StateMP):
            return lambda _, states, __: matrices(states)
        # PennyLane's entropies take a wire's label for its place.
        numbers, order = self._sources.wire_numbers.items(), qml.wires.Wires(range(len(wires)))
        places = {label: wires.index(wire) for label, wire in numbers if wire in wires}
        xp, mapped = self._sources.xp, process.map_wires(places)

        def measure(states: Any) -> Any:
            states = matrices(states)
            for gate in mapped.diagonalizing_gates():
                turn = xp.cast(xp.array(gate.matrix(wire_order=order)), xp.dtype_of(states))
                states = xp.matmul(xp.matmul(turn, states), dagger(xp, turn))
            return mapped.process_density_matrix(states if axes[0] == -1 else states[0], order)

        return self._by_pennylane(process, measure)

    def _moments(self, wires: tuple[int, ...], is_variance: bool) -> Callable[..., Any]:
        # An action knows its wires by their numbers.
        xp, matrices = self._sources.xp, self._matrices(range(max(wires, default=0) + 1))

        def moments(states: Any, apply: Callable[[Any], Any]) -> tuple[Any, Any]:
            image = apply(flattened(matrices(states)))
            mean = diagonals(image).sum(1)
            if is_variance:
                return mean, lambda: xp.real(diagonals(apply(image))).sum(1)
            return mean, lambda: (xp.abs(image) ** 2).sum(1)

        return moments
