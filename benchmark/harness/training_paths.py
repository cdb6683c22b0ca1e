"""One classifier, written three ways. They differ only in how ⟨Z⟩ is computed."""

import math
from dataclasses import dataclass
from typing import Any

import pennylane as qml
import torch

import qdp
from harness import simulators

# ⟨Z⟩ of a random circuit is near 0, and Adam moves the scale by one learning rate a step.
INITIAL_SCALE = 10.0


@dataclass(frozen=True)
class Setup:
    qubits: int
    layers: int
    dtype: torch.dtype
    seed: int
    simulator: str
    qdp_device: torch.device
    noise: float | None = None
    shots: int | None = None


class Classifier(torch.nn.Module):
    """logit = scale ⟨Z₀⟩ + bias, after an embedding and StronglyEntanglingLayers.

    With noise, each CNOT is followed by a depolarising channel on both of its wires.
    """

    title: str

    def __init__(self, setup: Setup, backend: str) -> None:
        super().__init__()
        self.setup, self.backend, self.wires = setup, backend, range(setup.qubits)
        # Lightning takes its arguments from host memory, even on a GPU.
        self.device = torch.device("cpu") if backend.startswith("lightning") else setup.qdp_device
        self.scale = self._parameter(torch.tensor(INITIAL_SCALE))
        self.bias = self._parameter(torch.tensor(0.0))
        options: dict[str, Any] = {}
        if setup.shots:
            options = {"shots": setup.shots, "diff_method": "parameter-shift", "seed": setup.seed}
        self.qnode = simulators.qnode(self.circuit, backend, setup.qubits, setup.dtype, **options)
        if setup.noise is not None:
            channel = qml.noise.partial_wires(qml.DepolarizingChannel, setup.noise)
            self.qnode = qml.add_noise(
                self.qnode, qml.NoiseModel({qml.noise.op_eq("CNOT"): channel})
            )

    def _parameter(self, value: torch.Tensor) -> torch.nn.Parameter:
        return torch.nn.Parameter(value.to(self.device, self.setup.dtype))

    def _initial_weights(self) -> torch.nn.Parameter:
        generator = torch.Generator().manual_seed(self.setup.seed)
        shape = (self.setup.layers, self.setup.qubits, 3)
        return self._parameter(2 * math.pi * torch.rand(shape, generator=generator))

    def circuit(self, inputs: torch.Tensor, weights: torch.Tensor) -> Any:
        self.embed(inputs)
        qml.StronglyEntanglingLayers(weights, self.wires)
        return qml.expval(qml.Z(0))

    def embed(self, inputs: torch.Tensor) -> None:
        raise NotImplementedError

    def expectation(self, images: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.scale * self.expectation(images).to(self.setup.dtype).reshape(-1) + self.bias


class Native(Classifier):
    title = "PennyLane Native"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, setup.simulator)
        self.weights = self._initial_weights()

    def embed(self, inputs: torch.Tensor) -> None:
        with qdp.stage("pl.embedding"):
            qml.AmplitudeEmbedding(inputs, self.wires, pad_with=0.0, normalize=True)

    def expectation(self, images: torch.Tensor) -> torch.Tensor:
        if images.device != self.device:
            # One copy for the batch, where Lightning would make one for each sample.
            with qdp.stage("pl.input_transfer"):
                images = images.to(self.device)
        with qdp.stage("pl.qnode_forward_total"):
            return self.qnode(images.flatten(1), self.weights)


class Encoded(Classifier):
    title = "QDP Accelerated"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, setup.simulator)
        self.weights = self._initial_weights()

    def embed(self, inputs: torch.Tensor) -> None:
        qml.StatePrep(inputs, self.wires)

    def expectation(self, images: torch.Tensor) -> torch.Tensor:
        with qdp.stage("qdp.flatten"):
            rows = images.flatten(1)
        if rows.is_cuda and self.setup.qdp_device.type == "cpu":
            with qdp.stage("qdp.input_to_cpu"):
                rows = rows.cpu()
        with qdp.stage("qdp.encode+dlpack"):
            states = qdp.encode(rows, self.setup.qubits, device=self.setup.qdp_device)
        with qdp.stage("qdp.state_transfer"):
            states = states.to(self.device)
        with qdp.stage("qdp.qnode_forward_total"):
            return self.qnode(states, self.weights)


class Fused(Classifier):
    title = "QDP Fused"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "qdp.qubit" if setup.noise is None else "qdp.mixed")
        weights = self._initial_weights()
        self.layer = qdp.nn.QuantumLayer(self.qnode, {"weights": tuple(weights.shape)})
        self.layer.to(self.device, setup.dtype).load_state_dict({"weights": weights})

    def embed(self, inputs: torch.Tensor) -> None:
        qml.AmplitudeEmbedding(inputs, self.wires, pad_with=0.0, normalize=True)

    def expectation(self, images: torch.Tensor) -> torch.Tensor:
        if images.device != self.device:
            with qdp.stage("fused.input_transfer"):
                images = images.to(self.device)
        with qdp.stage("fused.layer_forward"):
            return self.layer(images.flatten(1))
