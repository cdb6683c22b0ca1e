"""An amplitude classifier: the image is the state, and one ⟨Z⟩ decides."""

from typing import Any

import pennylane as qml
import torch

from models.data import digits
from models.task import Classifier, Layer, readout

WIRES = range(10)


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    qml.AmplitudeEmbedding(inputs, WIRES, pad_with=0.0)
    qml.StronglyEntanglingLayers(weights, WIRES)
    return qml.expval(qml.Z(0))


def build(layer: Layer) -> torch.nn.Module:
    return torch.nn.Sequential(layer(circuit, len(WIRES), weights=(2, len(WIRES), 3)), readout())


TASK = Classifier(lambda: digits().only(0, 1), build)
