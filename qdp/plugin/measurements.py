"""PennyLane measurements as things to ask of a Program, and readings of what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    ProbabilityMP,
    StateMP,
    VarianceMP,
)
from pennylane.ops.qubit.observables import BasisStateProjector

from qdp.engine.dense import group_wires
from qdp.engine.picking import pick
from qdp.engine.transforms import is_transformed
from qdp.plugin.instructions import Outputs, PauliWord
from qdp.plugin.observables import (
    Term,
    action_of,
    basis_index,
    has_tensors,
    is_surely_hermitian,
    multiply,
    pauli_terms,
    split_parts,
)
from qdp.plugin.sources import Arguments, Sources

# Takes the Program's values, its states and the run's arguments to a result with a batch axis.
Reading = Callable[[torch.Tensor, Any, Arguments], torch.Tensor]

# Each thread's lanes add up a marginal apart, so a wide one costs more than the state itself.
_MAX_MARGINAL_WIRES = 14


@dataclass
class Selection:
    """A reading that only picks columns of the values."""

    start: int
    count: int | None = None

    def __call__(self, values: torch.Tensor, *_: Any) -> torch.Tensor:
        if self.count is None:
            return values.select(1, self.start)
        return values.narrow(1, self.start, self.count)


class Measurements:
    def __init__(self, processes: list[Any], sources: Sources) -> None:
        self._sources = sources
        self._words: dict[PauliWord, int] = {}
        self._marginals: list[tuple[int, ...]] = []
        self._marginal_selections: list[Selection] = []
        self._needs_state = False
        # Whether a reading holds a measurement that has tensors inside it.
        self.holds_tensors = False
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
        everything = tuple(range(len(self._sources.wire_numbers)))
        if process.mv is not None:
            return self._by_pennylane(process)
        if kind in (ExpectationMP, VarianceMP) and obs is not None:
            return self._moment(obs, wires, kind is VarianceMP)
        if (
            kind is ProbabilityMP
            and obs is None
            and len(wires or everything) <= _MAX_MARGINAL_WIRES
        ):
            return self._marginal(wires or everything, 0, 1 << len(wires or everything))
        self._needs_state = True
        if kind is ProbabilityMP and obs is None:
            return lambda _, states, __: _probabilities(states, wires or everything)
        if kind is DensityMatrixMP:
            return lambda _, states, __: _density_matrix(states, wires)
        if kind is StateMP and wires in ((), everything):
            return lambda _, states, __: states
        return self._by_pennylane(process)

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
            mean, square = self._sum(real), self._sum(split_parts(squared)[0])
            if imaginary and not is_variance:
                rest = self._sum(imaginary)
                return lambda *run: torch.complex(mean(*run), rest(*run))
        if not is_variance:
            return mean
        return lambda *run: square(*run) - mean(*run).square()

    def _sum(self, terms: list[Term]) -> Reading:
        columns = [self._words.setdefault(term.word, len(self._words)) for term in terms]
        if len(terms) == 1 and terms[0].factor == 1 and terms[0].tensor is None:
            return Selection(columns[0])
        sources, real = self._sources, self._sources.dtype.to_real()
        picked = sources.tensor(np.array(columns, dtype=np.int64))
        factors = sources.tensor(np.array([term.factor.real for term in terms], float)).to(real)
        if all(term.tensor is None for term in terms):
            return lambda values, *_: (pick(values, picked) * factors).sum(1)
        # Slot 0 of the padded coefficients is the 1 that stands for no tensor.
        places = [0 if t.tensor is None else 1 + sources.coefficients.add(t.tensor) for t in terms]
        slots = sources.tensor(np.array(places))

        def weighted(values: torch.Tensor, _: Any, arguments: Any) -> torch.Tensor:
            padded = torch.nn.functional.pad(arguments.coefficients.flatten(), (1, 0), value=1.0)
            return (pick(values, picked) * (factors * pick(padded, slots))).sum(1)

        return weighted

    def _moment_of_state(self, obs: Any, is_variance: bool) -> Reading:
        self._needs_state = True
        action, is_hermitian = action_of(obs, self._sources), is_surely_hermitian(obs)
        adjoint = action_of(obs, self._sources, True) if is_variance and not is_hermitian else None

        def moment(_: Any, states: torch.Tensor, arguments: Arguments) -> torch.Tensor:
            image = action(states, arguments.extras)
            if adjoint is not None:
                image = (image + adjoint(states, arguments.extras)) / 2
            mean = (states.conj() * image).sum(1)
            if is_variance:
                return (image.conj() * image).real.sum(1) - mean.real.square()
            if is_hermitian or is_transformed():
                return mean.real
            rounding = torch.finfo(mean.dtype).eps ** 0.5 * torch.linalg.vector_norm(image, dim=1)
            return mean if (mean.imag.abs() > rounding).any() else mean.real

        return moment

    def _by_pennylane(self, process: Any) -> Reading:
        """Entropies and the like, which PennyLane derives from the state."""
        self._needs_state = True
        self.holds_tensors |= process.obs is not None and has_tensors(process.obs)
        self.holds_tensors |= any(map(torch.is_tensor, vars(process).values()))
        mapped, axes = process.map_wires(self._sources.wire_numbers), self._state_axes

        def measure(_: Any, states: torch.Tensor, __: Any) -> torch.Tensor:
            is_batched = axes[0] == -1
            # The logarithms of small eigenvalues need the precision.
            shaped = states.to(torch.complex128).reshape(axes)
            result = qml.devices.qubit.measure(mapped, shaped, is_state_batched=is_batched)
            result = torch.as_tensor(result)
            result = result.to(states.dtype if result.is_complex() else states.dtype.to_real())
            return result if is_batched and result.ndim else result[None]

        return measure


def _probabilities(states: torch.Tensor, wires: tuple[int, ...]) -> torch.Tensor:
    return group_wires(states.real.square() + states.imag.square(), wires).sum(1)


def _density_matrix(states: torch.Tensor, wires: tuple[int, ...]) -> torch.Tensor:
    grouped = group_wires(states, wires)
    return grouped.mT @ grouped.conj()
