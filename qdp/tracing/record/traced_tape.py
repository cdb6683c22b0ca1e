"""One tape of a trace: its operands made from the trace's arrays, and its circuit run."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from autograd.tracer import getval, isbox

from qdp.backends.executable import real_of
from qdp.circuits.circuit import Binding
from qdp.circuits.readings import Selection
from qdp.circuits.sources import Arguments, as_angles
from qdp.circuits.structure import Node
from qdp.engine.evaluation import Evaluation
from qdp.engine.operands import Operand
from qdp.engine.program import Angle
from qdp.frameworks.placement import is_tensor, loaded_torch
from qdp.tracing.record.angles import FoundAngles
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.saving import has_hooks, saving_copies


class TracedTape:
    """Its methods take the trace's arrays by slot, and read those in `roots`."""

    def __init__(self, binding: Binding, recorder: Recorder, validate: bool) -> None:
        sources, size = binding.sources, binding.batch_size
        self._xp, self._real, self._error = sources.xp, real_of(sources.dtype), sources.error
        real = self._real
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
        self._arrays = [recorder.uncopied(recorder.slot_of(array)) for array in sources.arrays]
        self.roots = {*self._arrays, *(slot for slot, _ in found.roots + factors.roots)}
        self.batch_size, self._has_shots = size, bool(binding.sampling)

    def __call__(self, slots: Sequence[Any]) -> list[Any]:
        """One result for each measurement."""
        return self._circuit(self._arguments(slots))

    def selection(
        self, arrange: Callable[[Any], Any], output: Any, recorded: Sequence[Any]
    ) -> Callable[[Sequence[Any]], Any] | None:
        """A quicker `arrange(self(slots))`, which once gave `output`, if the readings only pick
        values. Otherwise None."""
        circuit, xp, is_torch = self._circuit, self._xp, is_tensor(output)
        if self._has_shots or not all(isinstance(r, Selection) for r in circuit.readings):
            return None
        places = np.arange(math.prod(circuit.values_shape)).reshape(circuit.values_shape)
        given = xp.library.from_numpy(places) if is_torch else places
        picked = np.asarray(arrange(circuit.read(given, None, Arguments([], None, []))))
        shape, indices, dtype = picked.shape, xp.array(picked.ravel()), output.dtype
        if is_in_order := np.array_equal(picked.ravel(), places.ravel()):
            circuit = circuit.reshaped(shape, self._arguments(recorded))
        is_scalar = not (shape or is_torch or isbox(output))

        def run(slots: Sequence[Any]) -> Any:
            values = circuit.evolve(self._arguments(slots))[0]
            if not is_in_order:
                with saving_copies(has_hooks()):
                    values = xp.pick(values.flatten(), indices).reshape(shape)
            if is_torch:
                return values if values.dtype is dtype else values.to(dtype)
            return values[()] if is_scalar else values

        return run

    def _is_ready(self, operand: Any) -> bool:
        xp = self._xp
        if xp.library is loaded_torch():
            is_there = is_tensor(operand) and operand.device == xp.device
            return is_there and operand.dtype is getattr(xp.library, self._real.name)
        return isinstance(value := getval(operand), np.ndarray) and value.dtype == self._real

    def _arguments(self, slots: Sequence[Any]) -> Arguments:
        operands, coefficients = [getter(slots) for getter in self._getters], None
        if self._unready is None:
            self._unready = [n for n, operand in enumerate(operands) if not self._is_ready(operand)]
        for index in self._unready:
            operands[index] = as_angles(self._xp, operands[index], self._real, self._error)
        if self._factors:
            operands, own = operands[: self._angles], operands[self._angles :]
            if self._coefficients is None:
                layouts = [Operand.of(array.shape, (1,), False) for array in own]
                dtype = self._circuit.dtype
                self._coefficients = Evaluation(self._xp, dtype, self._factors, layouts)
            coefficients = self._coefficients(own)[0]
        return Arguments(operands, coefficients, [slots[slot] for slot in self._arrays])
