"""The benchmarks' circuit as a Program, built with no PennyLane, and the work that it takes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from qdp.backends import plan as layout
from qdp.backends.executable import Executable
from qdp.backends.plan import Preparation
from qdp.engine.builder import Builder
from qdp.engine.operands import Operand
from qdp.engine.operations import Run
from qdp.engine.planning.plans import plan_for
from qdp.engine.planning.tables import Wanted
from qdp.engine.program import Angle, Program
from qdp.frameworks.torch.adapter import Torch


def stock_program(qubits: int, layers: int, measured: int = 1) -> Program:
    """AmplitudeEmbedding, StronglyEntanglingLayers, and ⟨Z⟩ on the first `measured` wires."""
    builder = Builder(qubits, range(qubits))
    for layer in range(layers):
        for slot in range(3 * qubits):
            angle = Angle(0, 1, 3 * qubits * layer + slot, 1)
            builder.pauli_rotation(angle, {slot // 3: "ZYZ"[slot % 3]})
        for wire in range(qubits if qubits > 1 else 0):
            builder.x((wire + layer % (qubits - 1) + 1) % qubits, ((wire, 1),))
    return builder.program(Preparation(qubits, 0j, True), [{wire: "Z"} for wire in range(measured)])


class _Listening(Torch):
    """Keeps each Executable that it runs, with its tensors."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.calls: list[tuple[Executable, Any, Any]] = []

    def execute(self, executable: Executable, inputs: Any, message: str) -> Any:
        results, row = super().execute(executable, inputs, message)
        self.calls.append((executable, inputs, results))
        return results, row


class Kernels:
    """The backend's share of a training step on the stock circuit, in complex64."""

    def __init__(
        self, qubits: int, layers: int, size: int, device: torch.device, measured: int = 1
    ) -> None:
        generator = torch.Generator().manual_seed(0)
        program = stock_program(qubits, layers, measured)
        self.rows = torch.rand(size, 1 << qubits, generator=generator).to(device)
        self.weights = 6 * torch.rand(3 * qubits * layers, generator=generator).to(device)
        self._xp = xp = _Listening(self.rows.device)
        arrays, dtype = (self.rows, self.weights), np.dtype(np.complex64)
        operands = tuple(Operand.of(array.shape, (size,), array is self.rows) for array in arrays)
        self.run = Run(program, dtype, (size,), operands, (size, measured), keeps_states=True)
        self.values, self.states = self.run.compute(xp, arrays)
        self.cotangent = torch.ones_like(self.values)
        cotangents = self.cotangent, None
        _, self.gradient = self.run.vjp(xp, arrays, self.states, cotangents, (False, True))
        self.forward, self.backward = (executable for executable, *_ in xp.calls)

        geometry = xp.backend.Writer(xp.machine(self.states.nbytes)).geometry(size, dtype)
        places = (layout.NO_TABLE, 0), (layout.SHARED, 0)
        self.forward_plan = plan_for(program, geometry, places)
        self.backward_plan = plan_for(program, geometry, places, Wanted(places, False))

    def runner(self, executable: Executable, is_backward: bool) -> Callable[[], Any]:
        """Runs `forward` or `backward`, or a variant of it, on the same tensors every time."""
        _, *tensors = self._xp.calls[is_backward]
        inputs, results = ([0 if t is None else t.data_ptr() for t in group] for group in tensors)
        return partial(self._xp.backend.run, executable, self._xp.device, inputs, results, False)

    @cached_property
    def step(self) -> Callable[[], Any]:
        forward, backward = self.runner(self.forward, False), self.runner(self.backward, True)
        return lambda: (forward(), backward())

    def amplitude_rotations(self) -> int:
        """The rotations that fusion has kept, times the amplitudes that each acts on."""
        steps = np.concatenate([current.steps for current in self.forward_plan.passes])
        return int(steps["length"][steps["kind"] == layout.ROTATE].sum()) * self.states.numel()

    def multiply_adds(self) -> int:
        """Those that the step's gates do; a lone multiplication counts as one.

        An amplitude takes 4 in a rotation or a diagonal, but on a CPU only 2 in a rotation that is
        not the last of its trip. A trip of three may leave even the last one's to another, so
        those are not counted. Backward that is done to the state and its cotangent, and each
        gradient takes 2 more. A CPU does not undo the circuit's first diagonal.
        """
        saving, total = 2 * (self.rows.device.type == "cpu"), 0
        for plan, states, gradient in ((self.forward_plan, 1, 0), (self.backward_plan, 2, 2)):
            for current in plan.passes:
                for kind, count in current.steps[["kind", "length"]].tolist():
                    if kind in (layout.ROTATE, layout.PHASE):
                        gates = count if kind == layout.ROTATE else 1
                        saved = saving * (gates - (gates != 3))
                        total += states * (4 * gates - saved) + gradient * gates
        if saving and self.backward_plan.passes[-1].steps[-1]["kind"] == layout.PHASE:
            total -= 8
        return total * self.states.numel()
