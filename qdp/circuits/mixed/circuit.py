"""A circuit with noise, ready to run. Its `states` are density matrices."""

import math
from collections.abc import Callable, Collection
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from qdp.backends.executable import real_of
from qdp.backends.memory import require_memory
from qdp.circuits.circuit import Binding, Circuit, Stage
from qdp.circuits.dense import group_wires
from qdp.circuits.matrix_steps import conjugated, on_density_matrices
from qdp.circuits.mixed.bounds import BoundsCheck
from qdp.circuits.mixed.density import (
    expectations,
    from_real_form,
    outer_factors,
    reduced,
    to_real_form,
)
from qdp.circuits.mixed.lowering import lower_mixed, programs_for
from qdp.circuits.pure.circuit import PureCircuit
from qdp.circuits.sources import Arguments
from qdp.circuits.structure import Matrix, PauliWord
from qdp.engine.evaluation import Evaluation
from qdp.engine.formulas import add
from qdp.engine.operands import Operand, Shape
from qdp.engine.program import Angle, Program, operands_in
from qdp.engine.results import wire_ordering

# After a head, pulling back must save this many reals times maps to repay its calls; and it holds
# the whole batch's states, which the kernels alone would not.
_LEAST_SAVING, _MOST_HELD_BYTES = 1 << 22, 1 << 27
# Of each state that the framework holds, a training step has about this many copies.
_COPIES = 4
_TRACE = ((1, ()),)


class MixedCircuit(Circuit):
    def __init__(self, binding: Binding, validate: bool) -> None:
        super().__init__(binding, validate)
        self._outputs, self._starts = binding.structure.outputs, binding.starts
        per_sample = frozenset(n for n, flag in enumerate(self._is_per_sample, 1) if flag)
        # The Programs give single words, so that new factors need no new Program.
        sums, places = self._outputs.sums, dict[PauliWord, int]()
        self._sums = [[(f, places.setdefault(w, len(places))) for f, w in terms] for terms in sums]
        words = self._outputs._replace(sums=tuple(((1, word),) for word in places))
        self._mixed = mixed = lower_mixed(binding.structure._replace(outputs=words), per_sample)
        self._real, self._reals = real_of(self.dtype), 4 ** len(mixed.wires)
        self.values_shape = self._size, len(sums)
        # The identity is pulled back to itself.
        pairs = zip(self._sums, sums, strict=True)
        self._observables = [terms for terms, words in pairs if words != _TRACE]
        pulls_back = self._is_worth_pulling_back(len(self._observables))
        self._programs = programs_for(mixed, pulls_back, self._outputs.returns_state)
        self.shares_work = pulls_back and not mixed.head
        self._require_memory(len(self._observables) * pulls_back, binding.structure.num_wires)
        opening = self._programs.opening
        self._opening = PureCircuit(binding, validate, opening) if opening else None
        self._bounds: BoundsCheck | None = None
        self._weights = None
        self._variants, self._varied = 1, frozenset[int]()

    def in_variants(self, count: int, operands: frozenset[int]) -> Circuit:
        other = copy(self)
        other._variants, other._varied, other._stages = count, operands, []
        other.values_shape = count * self._size, len(self._sums)
        return other

    def _is_worth_pulling_back(self, observables: int) -> bool:
        mixed, size = self._mixed, self._size
        if self._outputs.returns_state or not 0 < observables <= size:
            return False
        if not mixed.head:
            return bool(mixed.opening)
        saving = (size - observables) * len(mixed.tail) * self._reals
        fits = size * self._reals * self._real.itemsize <= _MOST_HELD_BYTES
        return saving >= _LEAST_SAVING and (fits or bool(mixed.opening))

    def _require_memory(self, observables: int, pure_wires: int) -> None:
        steps, wires = self._programs.steps, len(self._mixed.wires)
        stays_inside = all(
            isinstance(step, Program) and not (step.preparation or step.readout) for step in steps
        )
        state_bytes = self._reals * self._real.itemsize
        self.row_bytes = 0 if stays_inside else state_bytes
        if self.shares_work:
            # A pure state, its two factors, and for each observable an image and a product.
            pure_bytes = self.dtype.itemsize << pure_wires
            self.row_bytes = (3 + 2 * observables) * pure_bytes
            self.variant_bytes = observables * (state_bytes + 2 * self._size * pure_bytes)
        needed = (self._size * (not stays_inside) + observables) * state_bytes
        what = f"Density matrices of {wires} qubits for {self._size} sample(s)"
        remedy = "Use fewer qubits, a smaller batch or single precision."
        require_memory(_COPIES * needed, self.xp.device, what, remedy)

    def evolve(self, arguments: Arguments) -> tuple[Any, Any]:
        ones = None
        if bounds := self._mixed.bounds:
            # The variants differ only by shifts, which keep a strength within its range.
            first = self._with_varied(arguments, lambda table: table[:1])
            if self._bounds is None:
                layouts = self._layouts(first, (self._size,))
                self._bounds = BoundsCheck(self.xp, self.dtype, bounds, layouts)
            ones = self._bounds(first.angles, self._size, self._validate)
        values, states = super().evolve(arguments)
        if ones is not None:
            values = values.reshape((self._variants, self._size, len(self._sums))) * ones
            states = None if states is None else states * ones[..., None]
        shape = self.values_shape
        return values if values.shape == shape else values.reshape(shape), states

    def _with_varied(self, arguments: Arguments, change: Callable[[Any], Any]) -> Arguments:
        if not self._varied:
            return arguments
        numbered = enumerate(arguments.angles, 1)
        return arguments._replace(
            angles=[change(a) if n in self._varied else a for n, a in numbered]
        )

    def stages(self, arguments: Arguments) -> list[Stage]:
        """Between steps the states are real forms."""
        xp, (opening, steps, to_matrix, pull_back) = self.xp, self._programs
        layouts, stages = self._layouts(arguments, (self._size,)), list[Stage]()
        # An operand that can affect nothing gets its gradient of zeros from some Program.
        idle = set(range(1, len(layouts) + 1)) - _read_by([*opening, *steps, pull_back])
        shared = idle - self._mixed.per_sample if pull_back else set()
        if self._opening is not None:
            stages += self._opening_stages(self._opening, arguments, idle - shared)
        if self._opening is not None and not self.shares_work:
            stages.append(lambda pair, _: self._outer(*pair))
        convert = self._real_stage(to_matrix, layouts, self._size, ())
        for step in steps:
            if isinstance(step, Matrix) or not step.is_real:
                stages.append(partial(self._on_matrices, self._matrix_stage(step, layouts)))
            else:
                others = () if stages else idle - shared
                stages.append(self._real_stage(step, layouts, self._size, others, not stages))
                stages += [convert] * (step is not steps[-1])
        if pull_back is not None:
            count, side = self._variants * len(self._observables), math.isqrt(self._reals)
            shape = (count,) * (count > 1) + (side, side) if self.shares_work else None
            for number in self._varied:
                table = count, arguments.angles[number - 1].shape[-1]
                layouts[number - 1] = Operand.of(table, (count,), True)
            run = self._real_stage(pull_back, layouts, count, shared, shape=shape)
            return [*stages, partial(self._pulled_back, run)]
        if not self._outputs.returns_state:
            return [*stages, lambda picked, _: (self._summed(picked), None)]
        picks = xp.array(np.array(self._mixed.picks, np.int64))
        places = list(map(self._mixed.wires.index, self._outputs.state_wires))

        def with_states(weights: Any, arguments: Arguments) -> Any:
            matrices = from_real_form(xp, convert(weights, arguments))
            return self._summed(xp.pick(weights, picks)), reduced(xp, matrices, places)

        return [*stages, with_states]

    def _opening_stages(self, pure: PureCircuit, arguments: Arguments, idle: set[int]) -> list[Any]:
        """They give the pure states as `outer_factors`."""
        xp, steps, wires = self.xp, self._programs.opening, self._mixed.wires
        followed = _read_by(steps) | idle
        given = followed | steps[0].operands
        stages = pure.stages(arguments, given, given - followed)
        is_real = len(steps) == 1 and not steps[0].gates
        is_real = is_real and all(start.is_real(xp, arguments.arrays) for start in self._starts)
        return [
            *stages,
            lambda found, _: outer_factors(xp, group_wires(xp, found[1], wires), is_real),
        ]

    def _outer(self, left: Any, right: Any) -> Any:
        forms = self.xp.matmul(self.xp.swapaxes(left, -1, -2), right)
        return forms.reshape((self._size, self._reals))

    def _real_stage(
        self,
        program: Program,
        layouts: list[Operand],
        size: int,
        others: Collection[int],
        is_first: bool = False,
        shape: Shape | None = None,
    ) -> Stage:
        """From reals to the Program's picks, or to its reals in this `shape`. It is given the
        operands that it reads, and these `others`."""
        xp, count, given = self.xp, self._reals // 2, program.operands.union(others)
        run = self._running(program, layouts, (size,), (size, program.outputs), is_first, given)

        def stage(rows: Any, arguments: Arguments) -> Any:
            is_real = rows is not None and xp.dtype_of(rows).kind != "c"
            values, states = run(xp.as_complex(rows) if is_real else rows, arguments)
            if program.readout is None:
                return values
            states = states if states.shape[-1] == count else states[:, :count]
            return xp.parts(states).reshape(shape or (size, self._reals))

        return stage

    def _matrix_stage(self, step: Matrix | Program, layouts: list[Operand]) -> Stage:
        if isinstance(step, Matrix):
            return partial(on_density_matrices, self.xp, step, self._validate)
        assert step.readout is not None
        run = self._running(step, layouts, (self._size,), (self._size, 0), False, step.operands)
        in_order = wire_ordering(self.xp, step.readout)
        return lambda matrices, arguments: conjugated(
            self.xp, lambda rows: in_order(run(rows, arguments)[1]), matrices
        )

    def _on_matrices(self, stage: Stage, forms: Any, arguments: Arguments) -> Any:
        return to_real_form(self.xp, stage(from_real_form(self.xp, forms), arguments))

    def _observed(self) -> Any:
        """The observables' weights, as the kernels take them."""
        if self._weights is not None:
            return self._weights
        terms = [
            (row * self._reals + self._mixed.picks[place], factor)
            for row, terms in enumerate(self._observables)
            for factor, place in terms
        ]
        numbers, factors = map(np.array, zip(*terms, strict=True))
        places = np.divmod(numbers // 2, self._reals // 2)
        values = (factors * np.where(numbers % 2, 1j, 1)).astype(self.dtype)
        weights = self.xp.scattered((len(self._observables), self._reals // 2), places, values)
        self._weights = weights if self.xp.is_concrete(weights) else None
        return weights

    def _pulled_back(self, run: Stage, states: Any, arguments: Arguments) -> Any:
        xp, observed, sums = self.xp, self._observed(), self._outputs.sums
        count, variants = len(observed), self._variants
        if self._varied:
            # Each observable in turn, in all the variants.
            arguments = self._with_varied(arguments, partial(xp.repeated, count=count))
            observed = xp.broadcast_to(observed[:, None], (count, variants, self._reals // 2))
            observed = observed.reshape((count * variants, self._reals // 2))
        if self.shares_work:
            values = expectations(xp, run(observed, arguments), *states)
        else:
            values = xp.matmul(states, xp.swapaxes(run(observed, arguments), 0, 1))
        if self._varied:
            values = xp.swapaxes(values.reshape((self._size, count, variants)), 1, 2)
            values = xp.swapaxes(values, 0, 1).reshape((variants * self._size, count))
        if _TRACE not in sums:
            return values, None
        if self.shares_work:
            trace = (states[0] * states[1]).sum((1, 2))
        elif getattr(self._programs.steps[-1], "is_real", False):
            trace = states[:, 0]
        else:
            trace = states[:, :: math.isqrt(self._reals) + 1].sum(1)
        trace = xp.repeated(trace, variants) if self._varied else trace
        place, values = sums.index(_TRACE), values.reshape((variants * self._size, count))
        return xp.concatenate([values[:, :place], trace[:, None], values[:, place:]], -1), None

    @cached_property
    def _summed(self) -> Callable[[Any], Any]:
        """From the picks to the outputs."""
        count, sums = len(self._mixed.picks), self._sums
        if sums == [[(1, place)] for place in range(count)]:
            return lambda picked: picked
        angles = (add(*(Angle(0.0, factor, place, 1) for factor, place in terms)) for terms in sums)
        layout = Operand.of((self._size, count), (self._size,), True)
        evaluation = Evaluation(self.xp, self.dtype, tuple(angles), [layout])
        return lambda picked: evaluation([picked])


def _read_by(steps: list[Any]) -> frozenset[int]:
    """The operands that their gates read."""
    programs = (step for step in steps if isinstance(step, Program))
    return operands_in(a for program in programs for gate in program.gates for a in gate.angles)
