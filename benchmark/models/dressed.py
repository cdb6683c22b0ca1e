"""A dressed circuit: linear layers before and after, so gradients flow through its inputs."""

from typing import Any

import pennylane as qml
import torch

from models.data import breast_cancer
from models.task import Classifier, Layer

WIRES = range(4)


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    for wire in WIRES:
        qml.Hadamard(wire)
    qml.AngleEmbedding(inputs * (torch.pi / 2), WIRES, rotation="Y")
    qml.BasicEntanglerLayers(weights, WIRES, rotation=qml.RY)
    return [qml.expval(qml.Z(wire)) for wire in WIRES]


def build(layer: Layer) -> torch.nn.Module:
    n = len(WIRES)
    return torch.nn.Sequential(
        torch.nn.Linear(30, n),
        torch.nn.Tanh(),
        layer(circuit, n, weights=(6, n)),
        torch.nn.Linear(n, 2),
    )


TASK = Classifier(breast_cancer, build, steps=200, learning_rate=0.01)
