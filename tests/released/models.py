"""The circuits of the stored models. A saved model names them, so they must stay here."""

import pennylane as qml
import torch

import qdp


def amplitudes(inputs, weights):
    qdp.AmplitudeEmbedding(inputs, range(3), pad_with=0.0)
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def angles(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.BasicEntanglerLayers(weights, range(3))
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def build():
    """A traced layer, one that calls its QNode, and an unchecked one on another device."""

    def layer(circuit, device, shape, **settings):
        qnode = qml.QNode(circuit, qml.device(device, wires=3))
        return qdp.nn.QuantumLayer(qnode, {"weights": shape}, **settings)

    return torch.nn.Sequential(
        torch.nn.Linear(4, 6),
        layer(amplitudes, "qdp.qubit", (2, 3, 3)),
        layer(amplitudes, "qdp.qubit", (1, 3, 3), trace=False),
        layer(angles, "default.qubit", (2, 3), validate=False),
    )
