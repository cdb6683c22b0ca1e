"""Two other ways to find a short circuit that loads a real state."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from harness.flags import BenchmarkError

_EARLY_SWEEPS = 40


def _by_pair(states: torch.Tensor, wire: int) -> torch.Tensor:
    """Axes: row, the wires above, the pair that starts at `wire`, the wires below."""
    return states.view(len(states), 1 << wire, 4, -1)


def _turned(states: torch.Tensor, matrices: torch.Tensor, wire: int) -> torch.Tensor:
    return matrices.unsqueeze(1).matmul(_by_pair(states, wire)).flatten(1)


class TorchSweeps:
    """The usual method, batched in plain torch. Staircases of real two-qubit rotations take each
    state to |0…0⟩. Each new one undoes the bond-2 part of what is left, and a sweep then gives
    every gate in turn its best value, by an SVD."""

    def __init__(self, targets: torch.Tensor) -> None:
        self.targets = self.rest = targets
        self.wires: list[int] = []
        self.matrices: list[torch.Tensor] = []

    def fit(self, layers: int, sweeps: int) -> torch.Tensor:
        """Each row's fidelity."""
        for left in reversed(range(layers)):
            self._add_layer()
            for _ in range(min(sweeps, _EARLY_SWEEPS) if left else sweeps):
                self._sweep()
        return self.rest[:, 0].square()

    def _add_layer(self) -> None:
        qubits = self.targets.shape[1].bit_length() - 1
        for wire in range(qubits - 2, -1, -1):
            columns = _by_pair(self.rest, wire)[..., 0]
            axes = torch.linalg.eigh(columns.mT.matmul(columns).double()).eigenvectors
            # The two heaviest directions go where the lower wire is 0.
            matrices = axes.mT[:, [3, 1, 2, 0] if wire else [3, 2, 1, 0]].to(columns.dtype)
            matrices[:, -1] *= matrices.det().unsqueeze(1)
            self.wires.append(wire)
            self.matrices.append(matrices)
            self.rest = _turned(self.rest, matrices, wire)

    def _sweep(self) -> None:
        rest, goal = self.targets, torch.eye(1, self.targets.shape[1]).to(self.targets)
        goal = goal.repeat(len(rest), 1)
        for wire, matrices in zip(self.wires[::-1], self.matrices[::-1], strict=True):
            goal = _turned(goal, matrices.mT, wire)
        for index, wire in enumerate(self.wires):
            goal = _turned(goal, self.matrices[index], wire)
            overlap = torch.einsum("rapb,raqb->rpq", _by_pair(goal, wire), _by_pair(rest, wire))
            left, _, right = torch.linalg.svd(overlap)
            left[..., -1] *= left.matmul(right).det().unsqueeze(1)
            self.matrices[index] = left.matmul(right)
            rest = _turned(rest, self.matrices[index], wire)
        self.rest = rest


def low_rank_circuits(rank: int) -> Callable[[torch.Tensor], list[Any]]:
    """qclib's preparation at this Schmidt rank, as Qiskit circuits of CNOTs and one-qubit gates."""
    try:
        from qclib.state_preparation import LowRankInitialize
        from qiskit.transpiler import generate_preset_pass_manager
    except ImportError:
        raise BenchmarkError("the section qclib needs `pip install qclib qiskit-aer`.") from None
    # Level 0 only breaks gates down, which is the least that gives a circuit of CNOTs.
    passes = generate_preset_pass_manager(optimization_level=0, basis_gates=["u", "cx"])

    def circuits(targets: torch.Tensor) -> list[Any]:
        vectors = torch.nn.functional.normalize(targets.double()).cpu().numpy()
        return [
            passes.run(LowRankInitialize(vector, opt_params={"lr": rank}).definition)
            for vector in vectors
        ]

    return circuits


def qiskit_fidelity(circuit: Any, target: torch.Tensor) -> float:
    from qiskit.quantum_info import Statevector

    return float(abs(np.vdot(Statevector(circuit).data, target.cpu().numpy())) ** 2)
