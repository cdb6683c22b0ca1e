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


def noisy(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.AmplitudeDamping(0.1, 1)
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.DepolarizingChannel(0.05, 0)
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def assorted(inputs, weights):
    """Every kind of record that a pure Program can hold."""
    qdp.AmplitudeEmbedding(inputs, range(2), pad_with=0.5j)
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.CRY(inputs[..., 0], [0, 2])
    qml.Toffoli([0, 1, 2])
    qml.SpecialUnitary(weights[0, 0], 1)
    return [qml.expval(qml.X(0) @ qml.Y(2)), qml.probs([2, 1]), qml.purity(0)]


def single_layer(circuit, device, **settings):
    qnode = qml.QNode(circuit, qml.device(device, wires=3, **settings))
    return qdp.nn.QuantumLayer(qnode, {"weights": (2, 3, 3)})


def with_gradients(function, inputs, *weights):
    """Its outputs, then their squares' gradient by the inputs and by the weights."""
    inputs = inputs.clone().requires_grad_()
    outputs = function(inputs, *weights)
    outputs = torch.stack(outputs) if isinstance(outputs, list) else outputs
    leaves = [inputs, *(weights or function.parameters())]
    return [outputs.detach(), *torch.autograd.grad(outputs.square().sum(), leaves)]
