"""PennyLane measurements as things to ask of a Program, and readings of what it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    StateMP,
    VarianceMP,
)
from pennylane.ops.qubit.observables import BasisStateProjector
from scipy.linalg import hadamard

from qdp.backends.executable import real_of
from qdp.circuits.dense import apply_matrix, group_wires
from qdp.circuits.sources import Arguments, Sources
from qdp.circuits.structure import Outputs, PauliWord
from qdp.engine.framework import Framework
from qdp.pennylane.measurements.observables import (
    PauliTerm,
    action_of,
    basis_index,
    is_of_paulis,
    is_surely_hermitian,
    measured_apart,
    multiply,
    pauli_terms,
    split_parts,
)

# Takes the Program's values, its states and the run's arguments to a result with a batch axis.
Reading = Callable[[Any, Any, Arguments], Any]

# Each thread's lanes add up a marginal apart, so a wide one costs more than the state itself.
_MAX_MARGINAL_WIRES = 14
_MAX_WIRES_FROM_WORDS = 4
_WALSH_BITS = 7  # In one matrix product.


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
    """Of pure states. Ask for every reading, and then `finish`."""

    # Whether an observable that is no sum of Pauli words must be measured by its outcomes.
    _needs_eigenbases = False

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._words: dict[PauliWord, int] = {}
        self._marginals: list[tuple[int, ...]] = []
        self._after_words: list[Selection] = []
        self._needs_state = False
        # The arrays within measurements whose values have been read, or that PennyLane will read.
        self.held_arrays: list[Any] = []
        self._state_axes: list[int] = []
        # About what the readings hold for each sample, with the states that they read.
        self.row_bytes = 0

    def finish(self) -> Outputs:
        # An observable may have brought in a batch or a wire.
        sources = self._sources
        self._state_axes += [-1] * (sources.batch_size is not None) + [2] * len(
            sources.wire_numbers
        )
        for selection in self._after_words:
            selection.start += len(self._words)
        return Outputs(tuple(self._words), tuple(self._marginals), self._needs_state)

    def reading(self, process: Any) -> Reading:
        kind, obs, wires = type(process), process.obs, self._sources.wires(process.wires)
        xp, everything = self._sources.xp, tuple(range(len(self._sources.wire_numbers)))
        is_moment = kind in (ExpectationMP, VarianceMP)
        if is_moment and obs is not None:
            return self._moment(obs, wires, kind is VarianceMP)
        if is_moment and wires and not xp.owns(numbers := process.eigvals()):
            return self._moment_of_outcomes(numbers, wires, kind is VarianceMP)
        has_arrays = obs is not None and self._sources.holds_arrays(obs)
        if kind is ProbabilityMP and (self._needs_eigenbases or not has_arrays):
            return self.probabilities(wires or everything, self._basis_of(obs))
        return self._of_state(process, wires or everything)

    def _of_state(self, process: Any, wires: tuple[int, ...]) -> Reading:
        self._needs_state, xp = True, self._sources.xp
        if type(process) is DensityMatrixMP:
            self.row_bytes += self._sources.dtype.itemsize * 4 ** len(wires)
            return lambda _, states, __: _density_matrix(xp, states, wires)
        if type(process) is StateMP and wires == tuple(range(len(self._sources.wire_numbers))):
            return lambda _, states, __: states
        mapped, axes = process.map_wires(self._sources.wire_numbers), self._state_axes

        def measure(states: Any) -> Any:
            return qml.devices.qubit.measure(mapped, states.reshape(axes), axes[0] == -1)

        return self._by_pennylane(process, measure)

    def _basis_of(self, obs: Any) -> Sequence[Any]:
        """The gates that take the observable's eigenvectors to the basis states."""
        if obs is None:
            return ()
        if not obs.has_diagonalizing_gates:
            raise DeviceError(
                f"{obs.name} has no known eigenbasis, which shots and readout error need. "
                "Measure a sum of Pauli words, or qml.Hermitian(matrix)."
            )
        self.held_arrays += filter(self._sources.xp.owns, obs.data)
        gates: Sequence[Any] = obs.diagonalizing_gates()
        return gates

    def probabilities(self, wires: tuple[int, ...], gates: Sequence[Any] = ()) -> Reading:
        """After the constant `gates`, which change the basis."""
        if not gates and len(wires) <= _MAX_MARGINAL_WIRES:
            return self._marginal(wires, 0, 1 << len(wires))
        self._needs_state, xp, turns = True, self._sources.xp, self._turns(gates)
        # The states, their parts' squares, and the sum of those.
        self.row_bytes += 5 * self._sources.dtype.itemsize << len(self._sources.wire_numbers) >> 1

        def probabilities(_: Any, states: Any, __: Any) -> Any:
            for matrix, targets in turns:
                states = apply_matrix(xp, states, matrix, targets)
            return group_wires(xp, _squares(xp, states), wires).sum(1)

        return probabilities

    def _turns(self, gates: Sequence[Any]) -> list[tuple[Any, tuple[int, ...]]]:
        return [(self._sources.xp.array(g.matrix()), self._sources.wires(g.wires)) for g in gates]

    def probabilities_in(self, basis: PauliWord) -> Reading:
        """Of the outcomes on the word's wires, each measured along its letter."""
        if len(basis) <= _MAX_WIRES_FROM_WORDS and any(letter != "Z" for _, letter in basis):
            return self.outcomes_of([(pair,) for pair in basis])
        return self.squares_in(basis)

    def squares_in(self, basis: PauliWord) -> Reading:
        """The same, always from the amplitudes."""
        gates = [gate for wire, letter in basis for gate in self._turning(wire, letter)]
        return self.probabilities(tuple(dict(basis)), gates)

    def _turning(self, wire: int, letter: str) -> Any:
        return getattr(qml, letter)(list(self._sources.wire_numbers)[wire]).diagonalizing_gates()

    def outcomes_of(self, words: Sequence[PauliWord]) -> Reading:
        """The chances of the signs of words on different wires, from their products' means."""
        products: list[PauliWord] = [()]
        for word in reversed(words):
            products += [tuple(sorted(word + product)) for product in products]
        xp, real = self._sources.xp, real_of(self._sources.dtype)
        columns = xp.array(np.array([self._column(product) for product in products]))
        weights = np.array(list(map(self._contrast, products))) / len(products)
        sizes = [1 << min(_WALSH_BITS, len(words) - n) for n in range(0, len(words), _WALSH_BITS)]
        factors, signs = (
            xp.array(weights.astype(real)),
            [xp.array(hadamard(n, real)) for n in sizes],
        )

        def probabilities(values: Any, *_: Any) -> Any:
            found, shape = xp.pick(values, columns) * factors, (len(values), len(products))
            for matrix in signs:
                found = xp.matmul(found.reshape((-1, len(matrix))), matrix)
                found = xp.swapaxes(
                    found.reshape((shape[0], shape[1] // len(matrix), len(matrix))), 1, 2
                )
            found = found.reshape(shape)
            # Rounding may leave a zero below 0, where a logarithm would fail.
            return found - xp.detach(xp.where(found < 0, found, 0))

        return probabilities

    def _column(self, word: PauliWord) -> int:
        return self._words.setdefault(word, len(self._words))

    def _contrast(self, word: PauliWord) -> float:
        """The share of the word's expectation that is left by readout error."""
        return 1.0

    def _moment_of_outcomes(
        self, numbers: Any, wires: tuple[int, ...], is_variance: bool, gates: Sequence[Any] = ()
    ) -> Reading:
        """Each outcome stands for a number, as in a function of mid-circuit measurements."""
        real, chances = real_of(self._sources.dtype), self.probabilities(wires, gates)
        numbers = self._sources.xp.array(np.real(numbers).astype(real))

        def moment(*run: Any) -> Any:
            weights = chances(*run)
            mean = (weights * numbers).sum(1)
            return (weights * numbers**2).sum(1) - mean**2 if is_variance else mean

        return moment

    def _marginal(self, wires: tuple[int, ...], start: int, count: int | None) -> Selection:
        selection = Selection(start + sum(1 << len(known) for known in self._marginals), count)
        self._marginals.append(wires)
        self._after_words.append(selection)
        return selection

    def _moment(self, obs: Any, wires: tuple[int, ...], is_variance: bool) -> Reading:
        """As on `default.qubit`, an operator that is not Hermitian has a complex mean, and the
        variance of its Hermitian part."""
        if self._needs_eigenbases and not self._is_measured_by_words(obs, is_variance):
            return self._moment_in_eigenbases(obs, wires, is_variance)
        mean: Reading
        square: Reading
        if isinstance(obs, BasisStateProjector) and len(wires) <= _MAX_MARGINAL_WIRES:
            mean = square = self._chance(wires, basis_index(obs))
        else:
            terms = pauli_terms(obs, self._sources)
            real, imaginary = split_parts(terms or [])
            squared = multiply(real, real) if is_variance else []
            if terms is None or squared is None:
                return self._moment_of_state(obs, is_variance)
            mean = self._complex_sum(real, [] if is_variance else imaginary)
            square = self._sum(split_parts(squared)[0]) if is_variance else mean
        if not is_variance:
            return mean
        return lambda *run: square(*run) - mean(*run) ** 2

    def _chance(self, wires: tuple[int, ...], outcome: int) -> Reading:
        return self._marginal(wires, outcome, None)

    def _is_measured_by_words(self, obs: Any, is_variance: bool) -> bool:
        """The variance of a sum is that of its eigenvalues, unless arrays would decide those."""
        terms = pauli_terms(obs, self._sources) if is_of_paulis(obs) else None
        if terms is None or not is_variance or len(terms) == 1:
            return terms is not None
        return self._sources.holds_arrays(obs) and multiply(terms, terms) is not None

    def _moment_in_eigenbases(self, obs: Any, wires: tuple[int, ...], is_variance: bool) -> Reading:
        parts = [] if is_variance else measured_apart(obs, self._sources)
        if is_variance or (len(parts) == 1 and parts[0][1] is obs):
            gates = self._basis_of(obs)
            return self._moment_of_outcomes(eigenvalues(obs), wires, is_variance, gates)
        words = [term for terms, op in parts if op is None for term in terms]
        products = [[self._complex_sum(*split_parts(words))]]
        for number, op in parts:
            if op is not None:
                mean = self._moment(op, self._sources.wires(op.wires), False)
                products.append([self._complex_sum(*split_parts(number)), mean])
        return lambda *run: sum(math.prod(part(*run) for part in each) for each in products)

    def _complex_sum(self, real: list[PauliTerm], imaginary: list[PauliTerm]) -> Reading:
        first = self._sum(real)
        if not imaginary:
            return first
        second = self._sum(imaginary)
        return lambda *run: first(*run) + 1j * second(*run)

    def _sum(self, terms: list[PauliTerm]) -> Reading:
        columns = [self._column(term.word) for term in terms]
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
        action, is_hermitian = action_of(obs, self._sources), is_surely_hermitian(obs)
        adjoint = action_of(obs, self._sources, True) if is_variance and not is_hermitian else None
        xp, rounding = self._sources.xp, float(np.finfo(self._sources.dtype).eps)
        moments = self._moments(self._sources.wires(obs.wires), is_variance)

        def moment(_: Any, states: Any, arguments: Arguments) -> Any:
            def apply(states: Any) -> Any:
                image = action(states, arguments.extras)
                return image if adjoint is None else (image + adjoint(states, arguments.extras)) / 2

            mean, square = moments(states, apply)
            if is_variance:
                return square() - xp.real(mean) ** 2
            if is_hermitian or not xp.is_concrete(mean):
                return xp.real(mean)
            return mean if (xp.imag(mean) ** 2 > rounding * square()).any() else xp.real(mean)

        return moment

    def _moments(self, wires: tuple[int, ...], is_variance: bool) -> Callable[..., Any]:
        """From the states and an operator's action: its mean, and a function that gives its
        square's. Unless `is_variance`, the second need only tell the operator's size."""
        self._needs_state, xp = True, self._sources.xp

        def moments(states: Any, apply: Callable[[Any], Any]) -> tuple[Any, Any]:
            image = apply(states)
            return (xp.conj(states) * image).sum(1), lambda: _squares(xp, image).sum(1)

        return moments

    def _by_pennylane(self, process: Any, measure: Callable[[Any], Any]) -> Reading:
        """Entropies and the like, which PennyLane derives from the state."""
        xp, dtype, axes = self._sources.xp, self._sources.dtype, self._state_axes
        inner = () if process.obs is None else process.obs.data
        self.held_arrays += filter(xp.owns, (*inner, *vars(process).values()))

        def reading(_: Any, states: Any, __: Any) -> Any:
            # The logarithms of small eigenvalues need the precision.
            result = xp.array(measure(xp.cast(states, np.dtype(complex))))
            result = xp.cast(result, dtype if xp.dtype_of(result).kind == "c" else real_of(dtype))
            return result if axes[0] == -1 and result.ndim else result[None]

        return reading


def eigenvalues(source: Any) -> np.ndarray:
    """Of an observable or a measurement, in the order of its eigenbasis."""
    numbers = np.asarray(qml.math.unwrap([source.eigvals()])[0])
    if numbers.ndim != 1:
        raise DeviceError(
            f"{source} has a batch of its own, which shots and readout error cannot take. "
            "Use qml.transforms.broadcast_expand."
        )
    return numbers


def _squares(xp: Framework, states: Any) -> Any:
    return xp.real(states) ** 2 + xp.imag(states) ** 2


def _density_matrix(xp: Framework, states: Any, wires: tuple[int, ...]) -> Any:
    grouped = group_wires(xp, states, wires)
    return xp.matmul(xp.swapaxes(grouped, -1, -2), xp.conj(grouped))
