"""A Program on arrays, as two Operations: `Run` gives its results, and `Pull` their gradients.

Every derivative of either is a Run or a Pull of the Program's derivative (see program.py). So the
rules here serve every order, forward and reverse, in every framework.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from qdp.backends.executable import INPUTS, Array, Chunk, Executable, Result, real_of
from qdp.backends.memory import require_results
from qdp.backends.plan import Preparation
from qdp.engine import compiler
from qdp.engine.amplitude import Start, cut, encoder_program, padded
from qdp.engine.builder import require_wires
from qdp.engine.errors import BadRowError, Wording
from qdp.engine.framework import Arrays, Framework
from qdp.engine.operands import Operand, Shape, Table, tables_for
from qdp.engine.planning.tables import Places, Wanted
from qdp.engine.program import Program, computing
from qdp.engine.unitarity import distance_from_unitary

Operands = tuple[Operand | None, ...]


@dataclass(frozen=True, eq=False)
class Run:
    """Takes the rows, or None, and then the operands that hold angles. Gives the values, and the
    states (*batch, 2**n) if the Program has a readout or `keeps_states`.

    Make one with `run_of`, which remembers it and all that it has compiled.
    """

    program: Program
    dtype: np.dtype
    batch: Shape
    operands: Operands
    values_shape: Shape  # Any with the right size. It saves the caller a reshape.
    wording: Wording | None = None  # None leaves bad rows unchecked.
    keeps_states: bool = False

    def but(self, **changes: Any) -> "Run":
        return run_of(*(changes.get(f.name, getattr(self, f.name)) for f in fields(self)))

    @cached_property
    def results(self) -> tuple[Result, Result | None]:
        is_private = self.program.readout is None
        states = Result((*self.batch, 1 << self.program.state_qubits), self.dtype, is_private)
        values = Result(self.values_shape, real_of(self.dtype))
        return values, None if is_private and not self.keeps_states else states

    @cached_property
    def is_plain(self) -> bool:
        """Whether it has one result, the values or a real Program's states, and its tables hold no
        operand more than once."""
        axes = {operand.axes for operand in self.operands if operand and operand.is_per_sample}
        gives_reals = self.program.is_real and not self.program.outputs
        return (self.program.readout is None or gives_reals) and axes <= {self.batch}

    @cached_property
    def _state_bytes(self) -> int:
        return math.prod(self.batch) * self.dtype.itemsize << self.program.state_qubits

    @cached_property
    def _tables(self) -> tuple[Table, Table, Places]:
        return tables_for(self.operands, self.batch)

    @cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _message(self) -> str:
        has_rows, has_angles = self.operands[0] is not None, bool(self._tables[1].members)
        if self.wording is None or not (has_rows or has_angles):
            return ""
        shape = f"(counting through a batch of shape {self.batch}) " * (len(self.batch) > 1)
        return shape + self.wording.of_unseen(has_rows, has_angles)

    def inputs(self, xp: Framework, rows: Any, arrays: Arrays) -> tuple[list[Any], Any]:
        """The kernels' three inputs, and how the rows lie. The `rows` may be None."""
        (shared, per_sample, _), real = self._tables, self.results[0].dtype
        rows, layout = (None, None) if rows is None else self.readable(xp, rows)
        return [rows, shared.pack(xp, arrays, real), per_sample.pack(xp, arrays, real)], layout

    def readable(self, xp: Framework, rows: Any) -> tuple[Any, Any]:
        """The rows as a matrix that the kernels can read, and its dtype and strides."""
        operand = self.operands[0]
        assert operand is not None
        if not operand.is_per_sample:
            rows, dtype, strides = xp.strided(rows.reshape((1, operand.width)))
            return rows, (dtype, (0, strides[1]))
        if len(self.batch) != 1 or len(operand.shape) != 2:
            rows = operand.spread(xp, rows, self.batch)
            rows = rows.reshape((math.prod(self.batch), operand.width))
        rows, dtype, strides = xp.strided(rows)
        return rows, (dtype, strides)

    def needs_rows(self, states: Any) -> bool:
        """Backward, the final states tell all that rows could, if every gate can be undone."""
        return states is None or bool(self.program.doubtful)

    def _chunk(self, rows: Any) -> Chunk:
        (shared, per_sample, _), size = self._tables, math.prod(self.batch)
        operand, real = self.operands[0], real_of(self.dtype)
        return Chunk(
            0,
            size,
            self.dtype,
            rows and operand and Array(INPUTS[0], 0, rows[0], (size, operand.width), rows[1]),
            Array.dense(INPUTS[1], real, (1, shared.width)),
            Array.dense(INPUTS[2], real, (size, per_sample.width)),
        )

    def compute(self, xp: Framework, arrays: Arrays) -> Arrays:
        return self.execute(xp, *self.inputs(xp, arrays[0], arrays))

    def execute(self, xp: Framework, inputs: Arrays, rows: Any) -> Arrays:
        key = xp.machine(self._state_bytes), rows
        if (executable := self._memo.get(key)) is None:
            # Before compiling, which takes long for a batch that could never fit.
            require_results(self.results, xp.device, self._title)
            writer, batch = xp.backend.Writer(key[0]), self._chunk(rows)
            places = self._tables[2]
            executable = compiler.forward(writer, self.program, batch, places, self.results)
            executable.title, self._memo[key] = self._title, executable
        results, row = xp.execute(executable, [*inputs, None, None, None], self._message)
        if row >= 0 and self._message:
            raise BadRowError(row, self._problem(xp, inputs, row)).within(self.batch)
        return results[:2]

    @cached_property
    def _title(self) -> str:
        qubits, size = self.program.num_qubits, math.prod(self.batch)
        qubits = (qubits + 1) // 2 if self.program.is_real else qubits
        return f"A circuit of {qubits} qubits on {size} sample(s)"

    def _problem(self, xp: Framework, inputs: Arrays, row: int) -> str:
        assert self.wording is not None
        rows, _, angles = inputs
        if angles is not None:
            angles = xp.to_numpy(angles.reshape((math.prod(self.batch), -1))[row])
        if rows is None or (angles is not None and not np.isfinite(angles).all()):
            return self.wording.angle_problem
        features = xp.to_numpy(rows[row % len(rows)])
        if self.program.has_formulas and features.any() and np.isfinite(features).all():
            return self.wording.angle_problem
        return self.wording.of_features(features)

    def for_derivatives(self, xp: Framework) -> "Run":
        if self.program.is_real or self._state_bytes > xp.saved_bytes(self._state_bytes):
            return self
        return self._keeping

    @cached_property
    def _keeping(self) -> "Run":
        return self.but(keeps_states=True)

    def residual(self, results: Arrays) -> Any:
        return None if self.program.is_real else results[1]

    def mapped(
        self, xp: Framework, size: int, arrays: Arrays, is_mapped: tuple[bool, ...]
    ) -> tuple["Run", Arrays]:
        if (key := ("mapped", size, is_mapped)) not in self._memo:
            pairs = zip(self.operands, is_mapped, strict=True)
            self._memo[key] = self.but(
                batch=(size, *self.batch),
                operands=tuple(operand and operand.mapped(size, flag) for operand, flag in pairs),
                values_shape=(size, *self.values_shape),
            )
        return self._memo[key], arrays

    def vjp(
        self, xp: Framework, arrays: Arrays, residual: Any, cotangents: Arrays, needs: Any
    ) -> Arrays:
        if not any(needs) or (self._is_encoder and cotangents[1] is None):
            return [None] * len(needs)
        if self._is_encoder:
            return [self.start.vjp(xp, arrays[0], cotangents[1], residual)]
        if residual is not None and self.program.readout is not None:
            residual = xp.detach(residual)
        gradients = xp.apply(self.pull(needs), (*arrays, residual, *cotangents))
        if not needs[0]:
            return gradients
        return [self.start.vjp(xp, arrays[0], gradients[0]), *gradients[1:]]

    def pull(self, needs: tuple[bool, ...]) -> "Pull":
        if (pull := self._memo.get(needs)) is None:
            pull = self._memo[needs] = pull_of(self, self._wanted(needs))
        return pull

    def undone(self, xp: Framework, inputs: Arrays, states: Any) -> tuple["Run", list[Any]]:
        """A Run and its arrays, rebuilt from the kernels' inputs. If the rows were not kept, the
        prepared states are found by undoing the circuit from the final `states`."""
        arrays, preparation = [inputs[0], *self.operands[1:]], self.program.preparation
        for table, packed in zip(self._tables[:2], inputs[1:], strict=True):
            table.unpack(xp, packed, arrays)
        if preparation is None or inputs[0] is not None:
            return self, arrays
        start = Operand.of((*self.batch, 1 << preparation.qubits), self.batch, True)
        program = replace(self.program, preparation=Preparation(preparation.qubits, 0j, False))
        if "undone" not in self._memo:
            self._memo["undone"] = self.but(program=program, operands=(start, *self.operands[1:]))
        run = self._memo["undone"]
        # The cotangent goes back as the state does.
        pull = run.pull((True, *[False] * (len(arrays) - 1)))
        return run, [xp.apply(pull, (*arrays, states, None, states))[0], *arrays[1:]]

    def jvp(self, xp: Framework, arrays: Arrays, residual: Any, tangents: Arrays) -> Arrays:
        if self._is_encoder:
            values = xp.zeros(*self.results[0][:2])
            return values, self.start.jvp(xp, arrays[0], tangents[0], residual)
        return self._along(xp, arrays, tangents).push(False)

    def _along(self, xp: Framework, arrays: Arrays, tangents: Arrays) -> "_Derivative":
        directions = list(tangents)
        if tangents[0] is not None:
            directions[0] = self.start.jvp(xp, arrays[0], tangents[0])
        return _Derivative(self, xp, arrays, directions, self._wanted([True] * len(arrays)))

    @cached_property
    def _is_encoder(self) -> bool:
        rows, *angles = self.operands
        return self.program.is_bare and not angles and rows is not None and rows.axes == self.batch

    def _wanted(self, needs: Sequence[bool]) -> Operands:
        """The gradients' layouts. In place of the rows' stands that of their prepared states."""
        rows, *angles = self.operands
        if rows is not None and self.program.preparation is not None:
            rows = rows.with_width(1 << self.program.preparation.qubits)
        return tuple(o if need else None for o, need in zip((rows, *angles), needs, strict=True))

    @cached_property
    def start(self) -> Start:
        rows, preparation = self.operands[0], self.program.preparation
        assert rows is not None and preparation is not None
        return Start(rows, preparation, self.dtype, encoded)


@dataclass(frozen=True, eq=False)
class Pull:
    """Takes the Run's arrays, its states if they were kept, and the cotangents of its two results.
    Gives the `wanted` gradients: by the prepared states, and by each operand of angles."""

    run: Run
    wanted: Operands

    @cached_property
    def results(self) -> list[Result | None]:
        dtypes = [self.run.dtype] + [real_of(self.run.dtype)] * (len(self.wanted) - 1)
        return [o and Result(o.shape, dtype) for o, dtype in zip(self.wanted, dtypes, strict=True)]

    @cached_property
    def _tables(self) -> tuple[Table, Table, Places]:
        return tables_for(self.wanted, self.run.batch)

    @cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _unitarity(self) -> Run:
        """It takes the same two tables as the circuit does."""
        run, real = self.run, real_of(self.run.dtype)
        distance = distance_from_unitary(run.program.doubtful, real.itemsize)
        used = [run.operands[number] for number in distance.operands]
        batch = run.batch if any(operand and operand.is_per_sample for operand in used) else (1,)
        return Run(computing((distance,)), run.dtype, batch, (None, *run.operands[1:]), batch)

    def compute(self, xp: Framework, arrays: Arrays) -> Arrays:
        has_states = arrays[-3] is not None and not self.run.program.is_real
        states = xp.dense(arrays[-3], self.run.dtype) if has_states else None
        rows = arrays[0] if self.run.needs_rows(states) else None
        return self.execute(xp, *self.run.inputs(xp, rows, arrays), states, *arrays[-2:])

    def execute(
        self, xp: Framework, inputs: list[Any], rows: Any, states: Any, *cotangents: Any
    ) -> list[Any]:
        run, (shared, per_sample, _), start = self.run, self._tables, self.wanted[0]
        if not run._state_bytes:
            return [result and xp.zeros(*result[:2]) for result in self.results]
        (grad_values, grad_states), values = cotangents, run.results[0]
        if grad_values is None and run.program.outputs:
            grad_values = xp.zeros(*values[:2])
        inputs += (
            states,
            None if grad_values is None else xp.dense(grad_values, values.dtype),
            None if grad_states is None else xp.dense(grad_states, run.dtype),
        )
        key = xp.machine(run._state_bytes), rows, (states is not None, grad_states is not None)
        if run.program.doubtful and run.wording is None and xp.waits_to_read:
            # A step that checks no rows never waits. Checkpoints are right for any matrix.
            found = self._launch(xp, inputs, key, False)
        elif run.program.doubtful:
            are_unitary = (self._unitarity.execute(xp, [None, *inputs[1:3]], None)[0] <= 1).all()
            found = xp.either(are_unitary, partial(self._launch, xp, inputs, key))
        else:
            found = self._launch(xp, inputs, key, True)
        gradients: list[Any] = [None] * len(self.wanted)
        if start is not None:
            gradients[0] = start._replace(is_per_sample=True).gather(found[0], run.batch)
        shared.unpack(xp, found[1], gradients)
        per_sample.unpack(xp, found[2], gradients)
        return gradients

    def _launch(self, xp: Framework, inputs: Arrays, key: Any, undoes_matrices: bool) -> Arrays:
        if (executable := self._memo.get((key, undoes_matrices))) is None:
            executable = self._compile(xp, undoes_matrices, *key)
            executable.title, self._memo[key, undoes_matrices] = self.run._title, executable
        return xp.execute(executable, inputs, "")[0]

    def _compile(
        self, xp: Framework, undoes_matrices: bool, machine: Any, rows: Any, is_given: Any
    ) -> Executable:
        run, (*tables, sinks), start = self.run, self._tables, self.wanted[0]
        results = [start and Result((*run.batch, start.width), run.dtype)]
        results += [Result(t.shape, real_of(run.dtype)) if t.members else None for t in tables]
        return compiler.backward(
            xp.backend.Writer(machine),
            run.program,
            run._chunk(rows),
            run._tables[2],
            Wanted(sinks, start is not None, undoes_matrices),
            (tables[0].width, tables[1].width),
            is_given,
            results,
        )

    def for_derivatives(self, xp: Framework) -> "Pull":
        return self

    def residual(self, results: Arrays) -> None:
        return None

    def mapped(
        self, xp: Framework, size: int, arrays: Arrays, is_mapped: tuple[bool, ...]
    ) -> tuple["Pull", Arrays]:
        if (key := ("mapped", size, is_mapped)) not in self._memo:
            run, _ = self.run.mapped(xp, size, arrays, is_mapped[:-3])
            self._memo[key] = pull_of(run, tuple(o and o.mapped(size, True) for o in self.wanted))
        cotangents = [
            array if array is None or flag else xp.broadcast_to(array, (size, *array.shape))
            for array, flag in zip(arrays[-2:], is_mapped[-2:], strict=True)
        ]
        # Computing the states again takes no memory, and copies of them would.
        states = arrays[-3] if is_mapped[-3] else None
        return self._memo[key], (*arrays[:-3], states, *cotangents)

    def vjp(
        self, xp: Framework, arrays: Arrays, residual: Any, cotangents: Arrays, needs: Any
    ) -> Arrays:
        """⟨v, Jᵀg⟩ = ⟨Jv, g⟩, and Jv is what the derivative along v gives."""
        run, gradients = self.run, list[Any]([None] * len(needs))
        derivative = _Derivative(run, xp, arrays[:-3], cotangents, self.wanted)
        if any(needs[-2:]):
            pairs = zip(derivative.push(any(needs[:-3])), needs[-2:], strict=True)
            gradients[-2:] = [gradient if need else None for gradient, need in pairs]
        if any(needs[:-3]):
            gradients[:-3] = derivative.pull(arrays[-2:], run._wanted(needs[:-3]))
        if needs[0]:
            gradients[0] = run.start.vjp(xp, arrays[0], gradients[0])
        return gradients

    def jvp(self, xp: Framework, arrays: Arrays, residual: Any, tangents: Arrays) -> Arrays:
        parts = []
        if any(tangent is not None for tangent in tangents[-2:]):
            parts.append(xp.apply(self, (*arrays[:-2], *tangents[-2:])))
        if any(tangent is not None for tangent in tangents[:-3]):
            derivative = self.run._along(xp, arrays[:-3], tangents[:-3])
            parts.append(derivative.pull(arrays[-2:], self.wanted))
        if len(parts) < 2:
            return parts[0] if parts else [r and xp.zeros(*r[:2]) for r in self.results]
        return [None if a is None else a + b for a, b in zip(*parts, strict=True)]


class _Derivative:
    """A Run's derivative at `arrays`, along `directions` that are laid out as `layouts`."""

    def __init__(
        self, run: Run, xp: Framework, arrays: Arrays, directions: Arrays, layouts: Operands
    ) -> None:
        self._xp, self._arrays, self._states = xp, list(arrays), None
        self._size = 1 << run.program.state_qubits
        given = tuple(None if d is None else o for d, o in zip(directions, layouts, strict=True))
        self._run = _derivative_of(run, given)
        self._arrays += [direction for direction in directions[1:] if direction is not None]
        if (layout := given[0]) and (rows := self._run.operands[0]):
            start = padded(xp, run.start.states(xp, arrays[0]), self._size)
            start = xp.broadcast_to(start, (*rows.axes, self._size))
            direction = layout.spread(xp, directions[0], rows.axes)
            self._arrays[0] = xp.concatenate([start, direction], -1)

    def push(self, will_pull: bool) -> Arrays:
        xp, run = self._xp, self._run
        values, states = xp.apply(run.for_derivatives(xp) if will_pull else run, self._arrays)
        self._states = None if states is None else xp.detach(states)
        return values, None if run.program.readout is None else states[..., self._size :]

    def pull(self, cotangents: Arrays, wanted: Operands) -> list[Any]:
        """The gradients, by the first Run's own operands, of the pushed results."""
        xp, run, (grad_values, grad_states), start = self._xp, self._run, cotangents, wanted[0]
        if grad_states is not None:
            grad_states = xp.concatenate([xp.zeros(grad_states.shape, run.dtype), grad_states], -1)
        layouts = [*wanted, *[None] * (len(run.operands) - len(wanted))]
        if start is not None and run.program.preparation is not None:
            layouts[0] = start.with_width(1 << run.program.preparation.qubits)
        arrays = (*self._arrays, self._states, grad_values, grad_states)
        gradients = list(xp.apply(pull_of(run, tuple(layouts)), arrays)[: len(wanted)])
        if start is not None:
            gradients[0] = cut(gradients[0], start.width)
        return gradients


@lru_cache(maxsize=256)
def _derivative_of(run: Run, directions: Operands) -> Run:
    program, operands, numbers = run.program, list(run.operands), {}
    require_wires(program.state_qubits + 1, ", with one for each order of derivative")
    for index, direction in enumerate(directions):
        if index and direction:
            numbers[index] = len(operands)
            operands.append(direction)
    preparation = program.preparation
    if (start := directions[0]) and (rows := operands[0]):
        axes = tuple(b if a == 1 else a for a, b in zip(rows.axes, start.axes, strict=True))
        width = (1 << program.state_qubits) + start.width
        is_per_sample = rows.is_per_sample or start.is_per_sample
        operands[0] = Operand((*axes, width), axes, width, is_per_sample)
        preparation = Preparation(program.state_qubits + 1, 0j, False)
    program = program.derivative(numbers, preparation)
    return run.but(program=program, operands=tuple(operands), wording=None, keeps_states=False)


run_of = lru_cache(maxsize=256)(Run)
pull_of = lru_cache(maxsize=256)(Pull)


def encoded(
    xp: Framework, rows: Any, preparation: Preparation, dtype: np.dtype, wording: Wording | None
) -> Any:
    """The states (..., 2**qubits) of rows (..., features)."""
    batch = tuple(map(int, rows.shape[:-1]))
    operands = (Operand.of(rows.shape, batch, True),)
    run = run_of(encoder_program(preparation), dtype, batch, operands, (*batch, 0), wording)
    return xp.apply(run, [rows])[1]
