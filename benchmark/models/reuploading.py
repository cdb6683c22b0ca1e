"""Data re-uploading: every layer encodes the features again, with trainable scales."""

from typing import Any

import pennylane as qml
import torch

from models.data import breast_cancer
from models.task import Classifier, Layer, readout

WIRES, LAYERS = range(6), 4


def circuit(inputs: torch.Tensor, scales: torch.Tensor, weights: torch.Tensor) -> Any:
    for layer in range(LAYERS):
        qml.AngleEmbedding(inputs * scales[layer] / torch.pi, WIRES, rotation="Y")
        qml.StronglyEntanglingLayers(weights[layer : layer + 1], WIRES, imprimitive=qml.CZ)
    return qml.expval(qml.Z(0))


def build(layer: Layer) -> torch.nn.Module:
    n = len(WIRES)
    quantum = layer(circuit, n, scales=(LAYERS, n), weights=(LAYERS, n, 3))
    return torch.nn.Sequential(quantum, readout())


TASK = Classifier(lambda: breast_cancer(len(WIRES)), build)
