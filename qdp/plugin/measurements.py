"""PennyLane measurements as things to ask of a Program, and readings of what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    StateMP,
    VarianceMP,
)
from pennylane.ops.qubit.observables import BasisStateProjector

from qdp.backends.executable import real_of
from qdp.engine.dense import apply_matrix, group_wires
from qdp.engine.framework import Framework
from qdp.plugin.instructions import Outputs, PauliWord
from qdp.plugin.observables import (
    Term,
    action_of,
    basis_index,
    is_surely_hermitian,
    multiply,
    pauli_terms,
    split_parts,
)
from qdp.plugin.sources import Arguments, Sources

# Takes the Program's values, its states and the run's arguments to a result with a batch axis.
Reading = Callable[[Any, Any, Arguments], Any]

# Each thread's lanes add up a marginal apart, so a wide one costs more than the state itself.
_MAX_MARGINAL_WIRES = 14


@dataclass
class Selection:
    """A reading that only picks columns of the values."""

    start: int
    count: int | None = None

    def __call__(self, values: Any, *_: Any) -> Any:
        if self.count is None:
            return values[:, self.start]
        return values[:, self.start : self.start + self.count]


class Measurements:
    def __init__(self, processes: list[Any], sources: Sources) -> None:
        self._sources = sources
        self._words: dict[PauliWord, int] = {}
        self._marginals: list[tuple[int, ...]] = []
        self._marginal_selections: list[Selection] = []
        self._needs_state = False
        # Whether a reading holds a measurement that has arrays inside it.
        self.holds_arrays = False
        self._state_axes: list[int] = []
        self.readings = [self._reading(process) for process in processes]
        # An observable may have brought in a batch or a wire.
        self._state_axes += [-1] * (sources.batch_size is not None) + [2] * len(
            sources.wire_numbers
        )
        # Marginals follow the words, whose number is known only now.
        for selection in self._marginal_selections:
            selection.start += len(self._words)
        self.outputs = Outputs(tuple(self._words), tuple(self._marginals), self._needs_state)

    def _reading(self, process: Any) -> Reading:
        kind, obs, wires = type(process), process.obs, self._sources.wires(process.wires)
        xp, everything = self._sources.xp, tuple(range(len(self._sources.wire_numbers)))
        is_moment = kind in (ExpectationMP, VarianceMP)
        if is_moment and obs is not None:
            return self._moment(obs, wires, kind is VarianceMP)
        if is_moment and wires and not xp.owns(numbers := process.eigvals()):
            return self._moment_of_outcomes(numbers, wires, kind is VarianceMP)
        if kind is ProbabilityMP and not (obs is not None and self._sources.holds_arrays(obs)):
            return self._probabilities(wires or everything, process.diagonalizing_gates())
        self._needs_state = True
        if kind is DensityMatrixMP:
            return lambda _, states, __: _density_matrix(xp, states, wires)
        if kind is StateMP and wires in ((), everything):
            return lambda _, states, __: states
        return self._by_pennylane(process)

    def _probabilities(self, wires: tuple[int, ...], gates: Sequence[Any] = ()) -> Reading:
        """After the constant `gates`, which change the basis."""
        if not gates and len(wires) <= _MAX_MARGINAL_WIRES:
            return self._marginal(wires, 0, 1 << len(wires))
        self._needs_state, xp = True, self._sources.xp
        turns = [(xp.array(gate.matrix()), self._sources.wires(gate.wires)) for gate in gates]

        def probabilities(_: Any, states: Any, __: Any) -> Any:
            for matrix, targets in turns:
                states = apply_matrix(xp, states, matrix, targets)
            return group_wires(xp, _squares(xp, states), wires).sum(1)

        return probabilities

    def _moment_of_outcomes(
        self, numbers: Any, wires: tuple[int, ...], is_variance: bool
    ) -> Reading:
        """Each outcome stands for a number, as in a function of mid-circuit measurements."""
        real, chances = real_of(self._sources.dtype), self._probabilities(wires)
        numbers = self._sources.xp.array(np.real(numbers).astype(real))

        def moment(*run: Any) -> Any:
            weights = chances(*run)
            mean = (weights * numbers).sum(1)
            return (weights * numbers**2).sum(1) - mean**2 if is_variance else mean

        return moment

    def _marginal(self, wires: tuple[int, ...], start: int, count: int | None) -> Selection:
        selection = Selection(start + sum(1 << len(known) for known in self._marginals), count)
        self._marginals.append(wires)
        self._marginal_selections.append(selection)
        return selection

    def _moment(self, obs: Any, wires: tuple[int, ...], is_variance: bool) -> Reading:
        """As on `default.qubit`, an operator that is not Hermitian has a complex mean, and the
        variance of its Hermitian part."""
        mean: Reading
        square: Reading
        if isinstance(obs, BasisStateProjector) and len(wires) <= _MAX_MARGINAL_WIRES:
            mean = square = self._marginal(wires, basis_index(obs), None)
        else:
            terms = pauli_terms(obs, self._sources)
            real, imaginary = split_parts(terms or [])
            squared = multiply(real, real) if is_variance else []
            if terms is None or squared is None:
                return self._moment_of_state(obs, is_variance)
            mean = self._sum(real)
            square = self._sum(split_parts(squared)[0]) if is_variance else mean
            if imaginary and not is_variance:
                rest = self._sum(imaginary)
                return lambda *run: mean(*run) + 1j * rest(*run)
        if not is_variance:
            return mean
        return lambda *run: square(*run) - mean(*run) ** 2

    def _sum(self, terms: list[Term]) -> Reading:
        columns = [self._words.setdefault(term.word, len(self._words)) for term in terms]
        if len(terms) == 1 and terms[0].factor == 1 and terms[0].array is None:
            return Selection(columns[0])
        if not terms:
            return lambda values, *_: values[:, :0].sum(1)
        sources, xp, real = self._sources, self._sources.xp, real_of(self._sources.dtype)
        picked = xp.array(np.array(columns, dtype=np.int64))
        factors = xp.array(np.array([term.factor.real for term in terms], real))
        if all(term.array is None for term in terms):
            return lambda values, *_: (xp.pick(values, picked) * factors).sum(1)
        # Slot 0 of the padded coefficients is the 1 that stands for no array.
        places = [0 if t.array is None else 1 + sources.coefficient(t.array) for t in terms]
        slots, one = xp.array(np.array(places)), xp.array(np.ones(1, real))

        def weighted(values: Any, _: Any, arguments: Arguments) -> Any:
            padded = xp.concatenate([one, arguments.coefficients])
            return (xp.pick(values, picked) * (factors * xp.pick(padded, slots))).sum(1)

        return weighted

    def _moment_of_state(self, obs: Any, is_variance: bool) -> Reading:
        self._needs_state = True
        action, is_hermitian = action_of(obs, self._sources), is_surely_hermitian(obs)
        adjoint = action_of(obs, self._sources, True) if is_variance and not is_hermitian else None
        xp, rounding = self._sources.xp, float(np.finfo(self._sources.dtype).eps)

        def moment(_: Any, states: Any, arguments: Arguments) -> Any:
            image = action(states, arguments.extras)
            if adjoint is not None:
                image = (image + adjoint(states, arguments.extras)) / 2
            mean = (xp.conj(states) * image).sum(1)
            if is_variance:
                return _squares(xp, image).sum(1) - xp.real(mean) ** 2
            if is_hermitian or not xp.is_concrete(mean):
                return xp.real(mean)
            is_complex = xp.imag(mean) ** 2 > rounding * _squares(xp, image).sum(1)
            return mean if is_complex.any() else xp.real(mean)

        return moment

    def _by_pennylane(self, process: Any) -> Reading:
        """Entropies and the like, which PennyLane derives from the state."""
        self._needs_state, xp, dtype = True, self._sources.xp, self._sources.dtype
        self.holds_arrays |= process.obs is not None and self._sources.holds_arrays(process.obs)
        self.holds_arrays |= any(map(xp.owns, vars(process).values()))
        mapped, axes = process.map_wires(self._sources.wire_numbers), self._state_axes

        def measure(_: Any, states: Any, __: Any) -> Any:
            is_batched = axes[0] == -1
            # The logarithms of small eigenvalues need the precision.
            shaped = xp.cast(states, np.dtype(complex)).reshape(axes)
            result = xp.array(
                qml.devices.qubit.measure(mapped, shaped, is_state_batched=is_batched)
            )
            result = xp.cast(result, dtype if xp.dtype_of(result).kind == "c" else real_of(dtype))
            return result if is_batched and result.ndim else result[None]

        return measure


def _squares(xp: Framework, states: Any) -> Any:
    return xp.real(states) ** 2 + xp.imag(states) ** 2


def _density_matrix(xp: Framework, states: Any, wires: tuple[int, ...]) -> Any:
    grouped = group_wires(xp, states, wires)
    return xp.matmul(xp.swapaxes(grouped, -1, -2), xp.conj(grouped))
