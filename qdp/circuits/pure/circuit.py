"""A circuit on state vectors, ready to run."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from qdp.circuits.circuit import Binding, Circuit, Stage
from qdp.circuits.matrix_steps import on_states
from qdp.circuits.pure.lowering import lower
from qdp.circuits.sources import Arguments
from qdp.circuits.starts import prepared_states
from qdp.engine.program import Program
from qdp.engine.results import wire_ordering


class PureCircuit(Circuit):
    has_amplitudes = True

    def __init__(self, binding: Binding, validate: bool, steps: Sequence[Any] = ()) -> None:
        """Without `steps`, they are those of the whole Structure."""
        super().__init__(binding, validate)
        self._starts, self._steps = binding.starts, steps or lower(binding.structure)
        self.values_shape = (self._size, self._steps[-1].outputs)
        has_states = len(self._steps) > 1 or binding.structure.outputs.returns_state
        self.row_bytes = has_states * self.dtype.itemsize << binding.structure.num_wires

    def stages(self, arguments: Arguments, *operands: Any) -> list[Stage]:
        """`operands` are the last arguments of `_running`."""
        batch = () if self.batch_size is None else (self.batch_size,)
        layouts, stages = self._layouts(arguments, batch), self._opening()
        for number, step in enumerate(self._steps):
            if not isinstance(step, Program):
                stages.append(lambda found, _: found[1])
                stages.append(partial(on_states, self.xp, step, self._validate))
                continue
            shape = self.values_shape if step is self._steps[-1] else (self._size, 0)
            stages.append(self._running(step, layouts, batch, shape, not number, *operands))
            if step.readout is not None:
                stages.append(partial(_in_order, wire_ordering(self.xp, step.readout), batch))
        return stages

    def _opening(self) -> list[Stage]:
        """The stage, if any is needed, that gives the first Program its rows."""
        xp, starts, dtype, validate = self.xp, self._starts, self.dtype, self._validate
        if len(starts) > 1:
            return [lambda _, given: prepared_states(xp, starts, given.arrays, dtype, validate)]
        if not starts:
            return []
        ((_, n, embedding),) = starts
        if validate and embedding.checks_norm:
            return [lambda _, given: embedding.checked(xp, given.arrays[n])]
        return [lambda _, given: given.arrays[n]]


def _in_order(ordering: Any, batch: tuple[int, ...], found: Any, _: Arguments) -> Any:
    return found[0], ordering(found[1] if batch else found[1][None])
