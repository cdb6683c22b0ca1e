"""Quanvolution: a four-wire circuit turns each 2×2 patch into four channels."""

from typing import Any

import pennylane as qml
import torch

from models.data import digits
from models.task import Classifier, Layer

WIRES, PATCHES = range(4), 14 * 14


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    qml.AngleEmbedding(torch.pi * inputs, WIRES, rotation="Y")
    qml.RandomLayers(weights, WIRES, seed=0)
    return [qml.expval(qml.Z(wire)) for wire in WIRES]


class Quanvolution(torch.nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.filter = layer(circuit, len(WIRES), weights=(2, len(WIRES)))
        self.head = torch.nn.Linear(PATCHES * len(WIRES), 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # All patches of all images are one batch.
        patches = images.view(-1, 14, 2, 14, 2).transpose(2, 3).reshape(-1, 4)
        return self.head(self.filter(patches).reshape(len(images), -1))


TASK = Classifier(
    digits, Quanvolution, learning_rate=0.005, batch_size=32, lightning_samples=1, target=5
)
