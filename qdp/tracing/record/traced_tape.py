"""One tape of a trace: its operands made from the trace's tensors, and its circuit run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from qdp.backends.executable import real_of
from qdp.circuits.circuit import Binding
from qdp.circuits.readings import Selection
from qdp.circuits.sources import Arguments, as_angles
from qdp.circuits.structure import Node
from qdp.engine.evaluation import Evaluation
from qdp.engine.operands import Operand
from qdp.engine.program import Angle
from qdp.frameworks.torch.rows import TORCH_DTYPES
from qdp.tracing.record.angles import FoundAngles
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.saving import has_hooks, saving_copies


class TracedTape:
    """Its methods take the trace's tensors by slot, and read those in `roots`."""

    def __init__(self, binding: Binding, recorder: Recorder, validate: bool) -> None:
        sources, size = binding.sources, binding.batch_size
        self._xp, self._real, self._error = sources.xp, real_of(sources.dtype), sources.error
        self._kind = real, _ = TORCH_DTYPES[self._real], sources.xp.device
        pairs = zip(sources.operands, sources.is_per_sample, strict=True)
        found = FoundAngles(recorder, [(t, size if flag else None) for t, flag in pairs], real)
        factors = FoundAngles(recorder, [(t, None) for t in sources.coefficients], real)

        def traced(angle: Angle) -> Any:
            return found.angles[angle.operand - 1][angle.slot] if angle.operand else angle

        structure = binding.structure.with_nodes(Node, lambda node: node.with_angles(traced))
        flags = [is_per_sample for _, is_per_sample in found.roots]
        self._circuit = binding._replace(structure=structure, is_per_sample=flags).circuit(validate)
        self._getters, self._angles = [*found.getters, *factors.getters], len(flags)
        self._unready: list[int] | None = None  # The operands of another dtype or device.
        self._factors = tuple(angle for (angle,) in factors.angles)
        self._coefficients: Evaluation | None = None
        self._arrays = [recorder.uncloned(recorder.slot_of(tensor)) for tensor in sources.arrays]
        self.roots = {*self._arrays, *(slot for slot, _ in found.roots + factors.roots)}
        self.batch_size, self._has_shots = size, bool(binding.sampling)

    def __call__(self, slots: Sequence[Any]) -> list[torch.Tensor]:
        """One result for each measurement."""
        return self._circuit(self._arguments(slots))

    def selection(
        self, arrange: Callable[[Any], torch.Tensor], dtype: torch.dtype, recorded: Sequence[Any]
    ) -> Callable[[Sequence[Any]], torch.Tensor] | None:
        """A quicker `arrange(self(slots))`, if the readings only pick values. Otherwise None."""
        circuit, xp = self._circuit, self._xp
        if self._has_shots or not all(isinstance(r, Selection) for r in circuit.readings):
            return None
        places = torch.arange(math.prod(circuit.values_shape), device="cpu")
        nothing = Arguments([], None, [])
        picked = arrange(circuit.read(places.view(circuit.values_shape), None, nothing))
        shape, indices = picked.shape, xp.array(picked.flatten())
        if is_in_order := picked.flatten().equal(places):
            circuit = circuit.reshaped(tuple(shape), self._arguments(recorded))

        def run(slots: Sequence[Any]) -> torch.Tensor:
            values: torch.Tensor = circuit.evolve(self._arguments(slots))[0]
            if not is_in_order:
                with saving_copies(has_hooks()):
                    values = xp.pick(values.flatten(), indices).view(shape)
            return values if values.dtype is dtype else values.to(dtype)

        return run

    def _arguments(self, slots: Sequence[Any]) -> Arguments:
        operands, coefficients = [getter(slots) for getter in self._getters], None
        if self._unready is None:
            kinds = [(operand.dtype, operand.device) for operand in operands]
            self._unready = [index for index, kind in enumerate(kinds) if kind != self._kind]
        for index in self._unready:
            operands[index] = as_angles(self._xp, operands[index], self._real, self._error)
        if self._factors:
            operands, own = operands[: self._angles], operands[self._angles :]
            if self._coefficients is None:
                layouts = [Operand.of(tensor.shape, (1,), False) for tensor in own]
                dtype = self._circuit.dtype
                self._coefficients = Evaluation(self._xp, dtype, self._factors, layouts)
            coefficients = self._coefficients(own)[0]
        return Arguments(operands, coefficients, [slots[slot] for slot in self._arrays])
