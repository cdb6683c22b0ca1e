"""The benchmarks' circuit as a Program, built with no PennyLane, and the work that it takes."""

import torch

from qdp.backends import backend_for
from qdp.backends import plan as layout
from qdp.backends.plan import Batch, Preparation, Wanted
from qdp.engine.builder import Builder
from qdp.engine.program import Angle, Program
from qdp.engine.tables import plan_for


def stock_program(qubits: int, layers: int) -> Program:
    """AmplitudeEmbedding, StronglyEntanglingLayers and ⟨Z₀⟩."""
    builder = Builder(qubits, range(qubits))
    for layer in range(layers):
        for slot in range(3 * qubits):
            angle = Angle(0, 1, 3 * qubits * layer + slot, layout.SHARED)
            builder.pauli_rotation(angle, {slot // 3: "ZYZ"[slot % 3]})
        for wire in range(qubits if qubits > 1 else 0):
            builder.x((wire + layer % (qubits - 1) + 1) % qubits, ((wire, 1),))
    return builder.program(Preparation(qubits, 0j, True), [{0: "Z"}])


class Kernels:
    """The backend's share of a training step on the stock circuit, in complex64."""

    def __init__(self, qubits: int, layers: int, size: int, device: torch.device) -> None:
        self.program, self._backend = stock_program(qubits, layers), backend_for(device)
        generator = torch.Generator().manual_seed(0)
        rows = torch.rand(size, 1 << qubits, generator=generator).to(device)
        weights = 6 * torch.rand(3 * qubits * layers, generator=generator).to(device)
        self.batch = Batch(size, torch.complex64, rows.device, rows, weights, None)
        geometry = self._backend.geometry(self.batch)
        self._wanted = Wanted(start=False, shared=True, per_sample=False)
        self.forward_plan = plan_for(self.program, geometry)
        self.backward_plan = plan_for(self.program, geometry, self._wanted)
        self.states = self.batch.new_states(self.program.num_qubits)
        self.values, self._seeds = rows.new_ones((2, size, 1))

    def forward(self) -> None:
        self._backend.run_forward(self.forward_plan, self.batch, self.values, self.states, False)

    def backward(self) -> None:
        plan, wanted = self.backward_plan, self._wanted
        self._backend.run_backward(plan, self.batch, self.states, self._seeds, None, wanted)

    def step(self) -> None:
        self.forward()
        self.backward()

    def multiply_adds(self) -> int:
        """Those that the step's gates do; a lone multiplication counts as one.

        An amplitude takes 4 in a rotation or a diagonal, but on a CPU only 2 in a rotation that is
        not the last of its trip. Backward that is done to the state and its cotangent, and each
        gradient takes 2 more.
        """
        saving, total = 2 * (self.batch.device.type == "cpu"), 0
        for plan, states, gradient in ((self.forward_plan, 1, 0), (self.backward_plan, 2, 2)):
            for current in plan.passes:
                for kind, count in current.steps[["kind", "count"]].tolist():
                    if kind in (layout.ROTATE, layout.PHASE):
                        gates = count if kind == layout.ROTATE else 1
                        total += states * (4 * gates - saving * (gates - 1)) + gradient * gates
        return total * self.batch.size << self.program.num_qubits
