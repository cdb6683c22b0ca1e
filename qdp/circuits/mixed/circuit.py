"""A bound tape with noise, ready to run. Its `states` are density matrices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp.backends.executable import real_of
from qdp.backends.memory import require_memory
from qdp.backends.plan import PER_SAMPLE, SHARED
from qdp.circuits.circuit import WITH_MATRICES, Circuit, PureCircuit
from qdp.circuits.dense import group_wires
from qdp.circuits.matrix_steps import on_density_matrices
from qdp.circuits.mixed.density import (
    expectations,
    from_real_form,
    outer_factors,
    reduced,
    to_real_form,
)
from qdp.circuits.mixed.lowering import lower_noisy, programs_for
from qdp.circuits.mixed.parameters import BoundsCheck, MonomialTable
from qdp.circuits.pure.lowering import Moves
from qdp.circuits.sources import Arguments
from qdp.circuits.structure import Matrix
from qdp.engine.operands import Operand
from qdp.engine.operations import Run, run_of
from qdp.engine.program import Program
from qdp.pennylane.binding import Binding

# After a head, pulling back must save this many reals times maps to repay its calls; and it holds
# the whole batch's states, which the kernels alone would not.
_LEAST_SAVING, _MOST_HELD_BYTES = 1 << 22, 1 << 27
# Of each state that the framework holds, a training step has about this many copies.
_COPIES = 4


class NoisyCircuit(Circuit):
    def __init__(
        self, binding: Binding, validate: bool, moves: Moves | None, is_per_sample: Sequence[bool]
    ) -> None:
        super().__init__(binding, validate, is_per_sample)
        structure, self._outputs = binding.structure, binding.structure.outputs
        per_sample = frozenset(n for n, flag in enumerate(self._is_per_sample, 1) if flag)
        self._noisy = noisy = lower_noisy(structure, moves, per_sample)
        self._real, self._reals = real_of(self.dtype), 4 ** len(noisy.wires)
        words = len(self._outputs.words)
        self.values_shape = self._size, words + len(noisy.sums)
        # The identity is pulled back to itself.
        observables = [([place], [1.0]) for place in range(words) if noisy.picks[place]]
        observables += noisy.sums
        pulls_back = self._is_worth_pulling_back(len(observables))
        self._programs = programs_for(noisy, pulls_back, self._outputs.returns_state)
        self.shares_work = pulls_back and not noisy.head
        self._require_memory(len(observables) * pulls_back)

        self._opening = None
        if noisy.opening is not None:
            flags = self._is_per_sample if noisy.opening.nodes else ()
            self._opening = PureCircuit(
                binding._replace(structure=noisy.opening), validate, moves, flags
            )
        self._observables, self._weights = observables, None
        self._picks = self.xp.array(np.array(noisy.picks, np.int64))
        self._sums = [
            (self.xp.array(np.array(places)), self.xp.array(np.array(factors, self._real)))
            for places, factors in noisy.sums
        ]
        self._is_prepared = False

    def _is_worth_pulling_back(self, observables: int) -> bool:
        noisy, size = self._noisy, self._size
        if self._outputs.returns_state or not 0 < observables <= size:
            return False
        if not noisy.head:
            return noisy.opening is not None
        saving = (size - observables) * len(noisy.tail) * self._reals
        fits = size * self._reals * self._real.itemsize <= _MOST_HELD_BYTES
        return saving >= _LEAST_SAVING and (fits or noisy.opening is not None)

    def _require_memory(self, observables: int) -> None:
        steps, wires = self._programs.steps, len(self._noisy.wires)
        stays_inside = all(
            isinstance(step, Program) and not (step.preparation or step.readout) for step in steps
        )
        state_bytes = self._reals * self._real.itemsize
        # Shifted copies of the batch would each have their own.
        self.row_bytes = 0 if stays_inside and not self.shares_work else state_bytes
        needed = (self._size * (not stays_inside) + observables) * state_bytes
        what = f"Density matrices of {wires} qubits for {self._size} sample(s)"
        remedy = "Use fewer qubits, a smaller batch or single precision."
        require_memory(_COPIES * needed, self.xp.device, what, remedy)

    def _observed(self) -> Any:
        """The observables' weights, as the kernels take them."""
        if self._weights is not None:
            return self._weights
        observables = self._observables
        terms = [
            (row * self._reals + self._noisy.picks[place], factor)
            for row, (places, factors) in enumerate(observables)
            for place, factor in zip(places, factors, strict=True)
        ]
        numbers, factors = map(np.array, zip(*terms, strict=True))
        places = np.divmod(numbers // 2, self._reals // 2)
        values = (factors * np.where(numbers % 2, 1j, 1)).astype(self.dtype)
        weights = self.xp.scattered((len(observables), self._reals // 2), places, values)
        self._weights = weights if self.xp.is_concrete(weights) else None
        return weights

    def _prepare(self, angles: Sequence[Any]) -> None:
        xp, batch, noisy = self.xp, (self._size,), self._noisy
        layouts = self._layouts(angles, batch)
        self._tables = {
            table: MonomialTable(xp, self._real, products, layouts)
            for table, products in self._programs.products.items()
        }
        self._bounds = BoundsCheck(xp, self._real, noisy.bounds, layouts) if noisy.bounds else None
        self._runs: dict[Program, Run] = {}
        wording, shape = WITH_MATRICES if self._validate else None, (self._size, 1)
        self._check = run_of(noisy.check, self.dtype, batch, (None, *layouts), shape, wording)
        factors = (f for products in self._programs.products.values() for f in products.factors)
        self._in_use = noisy.opening_operands | {a.operand for f in factors for a in f.arguments}
        self._is_prepared = True

    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        xp, noisy, angles = self.xp, self._noisy, arguments.angles
        if not self._is_prepared:
            self._prepare(angles)
        ones = self._checked(angles)
        tables = [
            self._tables[n](angles) if n in self._tables else None for n in (SHARED, PER_SAMPLE)
        ]
        pure = self._open(arguments)
        if self.shares_work:
            forms = self._run(self._programs.pull_back, self._observed(), tables)
            values = expectations(xp, forms, *pure)
            if () in self._outputs.words:
                values = self._with_identity(values, (pure[0] * pure[1]).sum((1, 2)))
            return self._finished(values, ones), None

        operator = self._evolved(pure, tables, arguments.extras)
        states = None
        if self._programs.pull_back is not None:
            values = self._pulled_back(operator, tables)
        elif self._outputs.returns_state:
            values = self._summed(xp.pick(operator, self._picks))
            form = self._run(self._programs.to_matrix, xp.as_complex(operator), tables)
            places = list(map(noisy.wires.index, self._outputs.state_wires))
            states = reduced(xp, from_real_form(xp, form * ones), places)
        else:
            values = self._summed(operator)
        return self._finished(values, ones), states

    def _evolved(self, pure: Any, tables: Sequence[Any], extras: Sequence[Any]) -> Any:
        """What the last step gives. Between steps the states are real forms."""
        xp, steps, operator = self.xp, self._programs.steps, None
        if pure is not None:
            operator = xp.matmul(xp.swapaxes(pure[0], -1, -2), pure[1])
            operator = operator.reshape((self._size, self._reals))
        for step in steps:
            if isinstance(step, Matrix):
                states, matrix = from_real_form(xp, operator), extras[step.extra]
                states = on_density_matrices(xp, step, states, matrix, self._validate)
                operator = to_real_form(xp, states)
                continue
            rows = None if operator is None else xp.as_complex(operator)
            operator = self._run(step, rows, tables)
            if step is not steps[-1]:
                operator = self._run(self._programs.to_matrix, xp.as_complex(operator), tables)
        return operator

    def _checked(self, angles: Sequence[Any]) -> Any:
        """1 for each sample, or NaN where a parameter is bad and that has raised no error."""
        # Through it, an operand that can affect nothing gets its gradient of zeros.
        arrays = (self.xp.detach(a) if n in self._in_use else a for n, a in enumerate(angles, 1))
        ones = self.xp.apply(self._check, (None, *arrays))[0]
        return ones if self._bounds is None else self._bounds(angles, ones, self._validate)

    def _open(self, arguments: Arguments) -> Any:
        """The pure states as `outer_factors`, or None."""
        xp, noisy, opening = self.xp, self._noisy, self._opening
        if opening is None or noisy.opening is None:
            return None
        angles = [
            array if number in noisy.opening_operands else xp.detach(array)
            for number, array in enumerate(arguments.angles if noisy.opening.nodes else (), 1)
        ]
        _, states = opening.evolve(arguments._replace(angles=angles))
        is_real = not noisy.opening.nodes and opening.starts_real(arguments.extras)
        return outer_factors(xp, group_wires(xp, states, noisy.wires), is_real)

    def _run(self, program: Any, rows: Any, tables: Sequence[Any]) -> Any:
        """Its picks, or its reals. It is given only the tables that it reads."""
        if (run := self._runs.get(program)) is None:
            batch = (len(rows) if program is self._programs.pull_back else self._size,)
            operands = [None if rows is None else Operand.of(rows.shape, batch, True)] + [
                Operand.of(table.shape, batch, kind == PER_SAMPLE)
                if kind in program.operands
                else None
                for kind, table in enumerate(tables, SHARED)
            ]
            shape = (*batch, program.outputs)
            run = self._runs[program] = run_of(program, self.dtype, batch, tuple(operands), shape)
        arrays = [
            None if o is None else a for o, a in zip(run.operands, (rows, *tables), strict=True)
        ]
        values, states = self.xp.apply(run, arrays)
        if program.readout is None:
            return values
        size = self._reals // 2
        return self.xp.as_real(states if states.shape[-1] == size else states[:, :size])

    def _pulled_back(self, operator: Any, tables: Sequence[Any]) -> Any:
        xp, side = self.xp, math.isqrt(self._reals)
        observables = self._run(self._programs.pull_back, self._observed(), tables)
        values = xp.matmul(operator, xp.swapaxes(observables, 0, 1))
        if () not in self._outputs.words:
            return values
        is_form = isinstance(self._programs.steps[-1], Matrix)
        return self._with_identity(
            values, operator[:, :: side + 1].sum(1) if is_form else operator[:, 0]
        )

    def _with_identity(self, values: Any, trace: Any) -> Any:
        place = self._outputs.words.index(())
        return self.xp.concatenate([values[:, :place], trace[:, None], values[:, place:]], -1)

    def _summed(self, picked: Any) -> Any:
        if not self._sums:
            return picked
        sums = [(self.xp.pick(picked, places) * factors).sum(1) for places, factors in self._sums]
        words = picked[:, : len(self._outputs.words)]
        return self.xp.concatenate([words, self.xp.stack(sums, -1)], -1)

    def _finished(self, values: Any, ones: Any) -> Any:
        values = values * ones
        return values if values.shape == self.values_shape else values.reshape(self.values_shape)
