"""A quantum convolutional network: shared two-wire filters, then controlled-rotation pooling."""

from typing import Any

import pennylane as qml
import torch

from models.data import digits
from models.task import Classifier, Layer, readout

WIRES, LEVELS = range(8), 3


def convolve(angles: torch.Tensor, a: int, b: int) -> None:
    qml.U3(*angles[0:3], wires=a)
    qml.U3(*angles[3:6], wires=b)
    qml.IsingXX(angles[6], (a, b))
    qml.IsingYY(angles[7], (a, b))
    qml.IsingZZ(angles[8], (a, b))


def pool(angles: torch.Tensor, dropped: int, kept: int) -> None:
    qml.CRZ(angles[0], (dropped, kept))
    qml.X(dropped)
    qml.CRX(angles[1], (dropped, kept))


def circuit(inputs: torch.Tensor, filters: torch.Tensor, pools: torch.Tensor) -> Any:
    qml.AmplitudeEmbedding(inputs, WIRES, pad_with=0.0)
    for level in range(LEVELS):
        live = WIRES[:: 1 << level]
        for i in (*range(0, len(live) - 1, 2), *range(1, len(live) - 1, 2)):
            convolve(filters[level], live[i], live[i + 1])
        for kept, dropped in zip(live[::2], live[1::2], strict=True):
            pool(pools[level], dropped, kept)
    return qml.expval(qml.Z(0))


def build(layer: Layer) -> torch.nn.Module:
    quantum = layer(circuit, len(WIRES), filters=(LEVELS, 9), pools=(LEVELS, 2))
    return torch.nn.Sequential(quantum, readout())


TASK = Classifier(lambda: digits(len(WIRES)).only(3, 6), build)
