"""All ten MNIST digits: wire k's ⟨Z⟩ is the evidence for digit k."""

from typing import Any

import pennylane as qml
import torch

from models.data import digits
from models.task import Classifier, Layer

WIRES = range(10)


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    qml.AmplitudeEmbedding(inputs, WIRES, pad_with=0.0)
    qml.StronglyEntanglingLayers(weights, WIRES)
    return [qml.expval(qml.Z(wire)) for wire in WIRES]


class Sharpen(torch.nn.Module):
    """The expectations stay near 0, which a softmax cannot tell apart."""

    def forward(self, expectations: torch.Tensor) -> torch.Tensor:
        return 30 * expectations


def build(layer: Layer) -> torch.nn.Module:
    return torch.nn.Sequential(layer(circuit, len(WIRES), weights=(6, len(WIRES), 3)), Sharpen())


TASK = Classifier(digits, build, steps=1500)
