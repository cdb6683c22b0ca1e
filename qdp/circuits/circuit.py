"""A bound tape, ready to run on any values of the same shapes, in its framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any

from qdp.backends.memory import require_memory
from qdp.circuits.matrix_steps import on_states
from qdp.circuits.pure.lowering import Moves, lower
from qdp.circuits.sources import Arguments
from qdp.engine.errors import Wording
from qdp.engine.operands import Operand, Shape
from qdp.engine.operations import Run, run_of
from qdp.engine.results import wire_ordering
from qdp.pennylane.binding import Binding

WITH_MATRICES = Wording(
    angle_problem=Wording().angle_problem.replace("an angle", "a matrix entry or an angle")
)


class Circuit(ABC):
    """Make one with `circuit_kinds.circuit_for`."""

    values_shape: tuple[int, ...]
    row_bytes: int  # About what the framework holds for each sample, beyond its arguments.
    shares_work = False  # Whether a batch costs little more than one sample.

    def __init__(self, binding: Binding, validate: bool, is_per_sample: Sequence[bool]) -> None:
        sources = binding.sources
        self.xp, self.dtype, self.batch_size = sources.xp, sources.dtype, binding.batch_size
        self.readings, self._validate = binding.readings, validate
        self._is_per_sample = is_per_sample
        self._size = 1 if self.batch_size is None else self.batch_size
        if binding.reading_bytes and self.xp.device.type == "cpu":
            what = f"The measurements of {self._size} sample(s)"
            remedy = "Measure fewer wires, or use a smaller batch."
            require_memory(self._size * binding.reading_bytes, self.xp.device, what, remedy)

    def reshaped(self, values_shape: tuple[int, ...]) -> "Circuit":
        """One whose `evolve` gives the values in this shape, and so saves its caller a reshape."""
        other = copy(self)
        other.values_shape = values_shape
        return other

    def __call__(self, arguments: Arguments) -> list[Any]:
        """One result for each measurement, shaped as PennyLane shapes it."""
        values, states = self.evolve(arguments)
        return self.read(values, states, arguments)

    def read(self, values: Any, states: Any, arguments: Arguments) -> list[Any]:
        results = [reading(values, states, arguments) for reading in self.readings]
        return results if self.batch_size is not None else [result[0] for result in results]

    def _layouts(self, angles: Sequence[Any], batch: Shape) -> list[Operand]:
        pairs = zip(angles, self._is_per_sample, strict=True)
        return [Operand.of(array.shape, batch, flag) for array, flag in pairs]

    @abstractmethod
    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        """The values and the states."""


class PureCircuit(Circuit):
    def __init__(
        self, binding: Binding, validate: bool, moves: Moves | None, is_per_sample: Sequence[bool]
    ) -> None:
        super().__init__(binding, validate, is_per_sample)
        self._starts = binding.starts
        self._programs, self._matrices = lower(binding.structure, moves)
        self._orderings = [p.readout and wire_ordering(self.xp, p.readout) for p in self._programs]
        self._runs: list[Run] = []
        self.values_shape = (self._size, self._programs[-1].outputs)
        self.row_bytes = any(self._orderings) * self.dtype.itemsize << binding.structure.num_wires

    def reshaped(self, values_shape: tuple[int, ...]) -> Circuit:
        self._runs = []
        return super().reshaped(values_shape)

    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        xp, (angles, _, extras) = self.xp, arguments
        rows = self._first_rows(extras) if self._starts else None
        for index, run in enumerate(self._runs or self._make_runs(rows, angles)):
            if index:
                step = self._matrices[index - 1]
                rows = on_states(xp, step, rows, extras[step.extra], self._validate)
            values, states = xp.apply(run, (rows, *angles))
            if (in_order := self._orderings[index]) is None:
                return values, None
            rows = in_order(states if run.batch else states[None])
        return values, rows

    def starts_real(self, extras: Sequence[Any]) -> bool:
        return all(start.is_real(self.xp, extras) for start in self._starts)

    def _make_runs(self, rows: Any, angles: Sequence[Any]) -> list[Run]:
        batch, runs = () if self.batch_size is None else (self.batch_size,), []
        operands = self._layouts(angles, batch)
        first = None if rows is None else Operand.of(rows.shape, batch, rows.ndim == 2)
        checked = WITH_MATRICES if self._programs[0].matrices else Wording()
        wording = checked if self._validate else None
        for program in self._programs:
            shape = self.values_shape if program is self._programs[-1] else (self._size, 0)
            runs.append(run_of(program, self.dtype, batch, (first, *operands), shape, wording))
            if program.readout is not None:
                first = Operand.of((self._size, 1 << len(program.readout.flips)), batch, True)
            # From here on a state of zero is a matrix's doing, not a fault of the data.
            wording = None
        self._runs = runs
        return runs

    def _first_rows(self, extras: Sequence[Any]) -> Any:
        if len(self._starts) > 1:
            return prepared_states(self, self._starts, extras, self._validate)
        _, extra, embedding = self._starts[0]
        return embedding.checked(self.xp, extras[extra]) if self._validate else extras[extra]


def prepared_states(
    circuit: Circuit, starts: Sequence[Any], extras: Sequence[Any], validate: bool
) -> Any:
    factors = [
        embedding.states(circuit.xp, extras[extra], circuit.dtype, validate)
        for _, extra, embedding in starts
    ]
    return reduce(_product_state, factors)


def _product_state(left: Any, right: Any) -> Any:
    product = left[..., :, None] * right[..., None, :]
    return product.reshape((*product.shape[:-2], left.shape[-1] * right.shape[-1]))
