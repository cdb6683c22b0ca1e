"""The circuits of benchmark_wide.py, and qdp's ways to run them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch

import qdp
from peers.contenders import Step, jitted_step

LADDER, QCNN = "ladder", "QCNN"
LAYERS = 2
RESERVOIR_WIRES, READ_WIRES = 4, 2


class WideProblem(NamedTuple):
    circuit: str
    wires: int
    batch: int

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Inputs, weights and targets. A product of many cosines is far from 0 only if its angles
        are small, and near 0 any two libraries would agree."""
        shape = (LAYERS, self.wires) if self.circuit == LADDER else (self.wires.bit_length() - 1, 3)
        normal, spread = np.random.default_rng(0).normal, self.wires**-0.5
        arrays = normal(0, spread, (self.batch, self.wires)), normal(0, spread, shape)
        inputs, weights, targets = (a.astype(np.float32) for a in (*arrays, -np.ones(self.batch)))
        return inputs, weights, targets

    def pennylane(self, inputs: Any, weights: Any) -> Any:
        (ladder if self.circuit == LADDER else qcnn)(inputs, weights)
        return qml.expval(qml.Z(self.wires - 1))


def ladder(inputs: Any, weights: Any, noise: float = 0.0) -> None:
    layers, wires = weights.shape
    qml.AngleEmbedding(inputs, range(wires), "Y")
    for layer in range(layers):
        for wire in range(wires):
            qml.RX(weights[layer, wire], wire)
        for wire in range(wires - 1):
            qml.CNOT([wire, wire + 1])
            if noise:
                qml.DepolarizingChannel(noise, wire + 1)


def ladder_with_every_z(inputs: Any, weights: Any) -> Any:
    ladder(inputs, weights)
    return [qml.expval(qml.Z(wire)) for wire in range(weights.shape[1])]


def ladder_reused_by_hand(inputs: Any, weights: Any) -> Any:
    """For qdp.mixed. Each layer runs one wire behind the layer before it."""
    layers, wires = weights.shape
    slots = layers + 1
    for front in range(wires + layers):
        if slots <= front < wires:
            qml.measure(front % slots, reset=True)
        if front < wires:
            qml.RY(inputs[..., front], front % slots)
        for layer in range(max(0, front - wires + 1), min(layers, front + 1)):
            qml.RX(weights[layer, wire := front - layer], wire % slots)
            if wire:
                qml.CNOT([(wire - 1) % slots, wire % slots])
    return qml.expval(qml.Z((wires - 1) % slots))


def block(weights: Any, wires: Any) -> None:
    qml.RY(weights[0], wires[0])
    qml.RX(weights[1], wires[1])
    qml.CNOT(wires)


def qcnn_levels(wires: int) -> list[tuple[list[Any], list[Any]]]:
    """Each level's pairs of wires: two rows of bricks, and then every other wire is pooled."""
    left, levels = list(range(wires)), []
    while len(left) > 1:
        even, odd = (list(zip(left[n::2], left[n + 1 :: 2], strict=False)) for n in (0, 1))
        levels.append((even + odd, even))
        left = left[1::2]
    return levels


def qcnn(inputs: Any, weights: Any) -> None:
    qml.AngleEmbedding(inputs, range(wires := 1 << len(weights)), "Y")
    for own, (bricks, pools) in zip(weights, qcnn_levels(wires), strict=True):
        for pair in bricks:
            block(own, pair)
        for pair in pools:
            qml.CRY(own[2], pair)


def torch_step(problem: WideProblem, predict: Callable[[Any, Any], Any]) -> Step:
    weights = torch.from_numpy(problem.arrays()[1]).requires_grad_()
    return _step(problem, lambda inputs: predict(inputs, weights), weights)


def layer_step(problem: WideProblem, function: Any = None, device: str = "qdp.qubit") -> Step:
    weights = torch.from_numpy(problem.arrays()[1])
    qnode = qml.QNode(function or problem.pennylane, qml.device(device))
    layer = qdp.nn.QuantumLayer(qnode, {"weights": weights.shape}, {"weights": weights})
    return _step(problem, layer, *layer.parameters())


def _step(problem: WideProblem, predict: Callable[[Any], Any], weights: Any) -> Step:
    """Where there are many outputs, the loss is that of the last."""
    inputs, _, targets = map(torch.from_numpy, problem.arrays())

    def step() -> tuple[Any, Any]:
        outputs = predict(inputs)
        last = outputs[:, -1] if outputs.ndim > 1 else outputs
        loss = torch.nn.functional.mse_loss(last, targets)
        return loss.detach(), torch.autograd.grad(loss, weights)[0]

    return step


def jax_step(problem: WideProblem) -> Step:
    return jitted_step(problem, qml.QNode(problem.pennylane, qml.device("qdp.qubit")))


def feature_map(wires: int) -> Any:
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector

    circuit, x = QuantumCircuit(wires), ParameterVector("x", wires)
    for wire in range(wires):
        circuit.h(wire)
        circuit.rz(x[wire], wire)
        circuit.ry(x[wire], wire)
    circuit.cx(range(wires - 1), range(1, wires))
    for wire in range(wires):
        circuit.rz(x[wire], wire)
    return circuit


def mixer() -> None:
    """What the reservoir does between one input and its outcomes."""
    weights = np.random.default_rng(0).uniform(0, 2 * np.pi, (1, RESERVOIR_WIRES, 3))
    qml.StronglyEntanglingLayers(weights, range(RESERVOIR_WIRES))


def reservoir(series: Any) -> Any:
    outcomes = []
    for step in range(series.shape[-1]):
        for wire in range(READ_WIRES):
            qml.RY(series[..., step], wire)
        mixer()
        outcomes += [qml.measure(wire, reset=True) for wire in range(READ_WIRES)]
    return [qml.expval(outcome) for outcome in outcomes]


def mixer_matrix() -> np.ndarray:
    return qml.matrix(mixer, wire_order=range(RESERVOIR_WIRES))()
