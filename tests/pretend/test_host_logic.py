"""What the host does around tensors that are not on it."""

import copy

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import rand

import qdp


def test_the_device_refuses_mixing_and_counts(elsewhere, traffic):
    there = torch.ones(3).to(elsewhere)
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)
    assert (there * torch.tensor(2.0)).sum().item() == 6
    assert torch.equal(there.cpu(), torch.ones(3))
    assert traffic == {"uploads": 1, "waits": 2}


def layers(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))


def value_and_gradient(place, dtype, shots=None, **options):
    @qml.set_shots(shots)
    @qml.qnode(qml.device("qdp.qubit", wires=3, seed=1), **options)
    def circuit(inputs, weights):
        layers(inputs, weights)
        return qml.expval(qml.Z(0) @ qml.X(1)), qml.probs(2)

    weights = rand(1, 3, 3, dtype=dtype).to(place).requires_grad_()
    value, chances = circuit(rand(3, dtype=dtype).to(place), weights)
    (gradient,) = torch.autograd.grad(value + chances[0], weights)
    return value.cpu(), gradient.cpu()


@pytest.mark.filterwarnings("ignore:Finite differences with float32")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options",
    [
        {"diff_method": "parameter-shift"},
        {"diff_method": "finite-diff", "gradient_kwargs": {"h": 1e-3}},
        {"diff_method": "parameter-shift", "shots": 100},
    ],
    ids=["shift", "differences", "shots"],
)
def test_shifted_circuits_run_where_their_tensors_are(options, dtype, elsewhere, places):
    actual = value_and_gradient(elsewhere, dtype, **options)
    assert places == {elsewhere}
    torch.testing.assert_close(actual, value_and_gradient("cpu", dtype, **options))


def measured(function):
    def finish():
        first, second = qml.measure(0), qml.measure(1)
        qml.cond(first, qml.RX)(0.3, 2)
        return function(first, second)

    return finish


def after(gate):
    return lambda: (gate(), qml.expval(qml.Z(0) @ qml.Y(2)))[1]


CONSTANTS = {
    "observable": lambda: qml.expval(qml.Hermitian(torch.diag(torch.arange(4.0)), [0, 2])),
    "coefficients": lambda: qml.expval(qml.dot(torch.tensor([0.5, 2.0]), [qml.X(0), qml.Z(1)])),
    "projector": lambda: qml.expval(qml.Projector(torch.tensor([0.6, 0.8]), 1)),
    "angle": after(lambda: qml.RX(torch.tensor(0.3), 2)),
    "angles": after(lambda: qml.AngleEmbedding(torch.tensor([0.1, 0.2]), [2, 0])),
    "diagonal": after(lambda: qml.DiagonalQubitUnitary(torch.exp(1j * torch.arange(8)), range(3))),
    "matrix": after(lambda: qml.QubitUnitary(torch.tensor([[0.6, 0.8], [-0.8, 0.6]]), 2)),
}
MEASUREMENTS = {
    "probs": lambda: qml.probs([2, 0]),
    "probs in a basis": lambda: qml.probs(op=qml.X(0) @ qml.Y(2)),
    "probs of a matrix": lambda: qml.probs(op=qml.Hermitian(np.array([[1, 2], [2, 0.5]]), 1)),
    "mid-circuit mean": measured(lambda a, b: qml.expval(a)),
    "mid-circuit variance": measured(lambda a, b: qml.var(2 * a - b)),
    "mid-circuit probs": measured(lambda a, b: qml.probs(op=[b, a])),
    "Hamiltonian": lambda: qml.var(0.5 * qml.X(0) + qml.Z(1) @ qml.Z(2)),
    "several": lambda: [qml.expval(qml.Z(wire)) for wire in (2, 0, 2)],
    "purity": lambda: qml.purity([0, 2]),
}


@pytest.mark.parametrize("name", CONSTANTS | MEASUREMENTS)
def test_a_traced_step_neither_copies_nor_waits(name, elsewhere, places, traffic):
    finish = (CONSTANTS | MEASUREMENTS)[name]

    def circuit(inputs, weights):
        layers(inputs, weights)
        return finish()

    def step(layer, inputs):
        output = layer(inputs)
        return output, *torch.autograd.grad(output.sin().sum(), layer.weights)

    qnode = qml.QNode(circuit, qml.device("default.qubit"))
    oracle = qml.qnn.TorchLayer(qnode, {"weights": (2, 3, 3)})
    layer = qdp.nn.QuantumLayer(copy.copy(qnode), {"weights": (2, 3, 3)}, validate=False)
    layer.load_state_dict(oracle.state_dict())
    layer, inputs = layer.to(elsewhere), rand(5, 3, dtype=torch.float32).to(elsewhere)
    step(layer, inputs)
    traffic.clear()
    actual = step(layer, inputs)
    assert not +traffic
    assert places == {elsewhere}
    torch.testing.assert_close([t.cpu() for t in actual], list(step(oracle, inputs.cpu())))


def test_an_outside_tensor_on_the_host_is_read_afresh(elsewhere):
    matrix = torch.diag(torch.tensor([1.0, -1.0]))

    @qml.qnode(qml.device("qdp.qubit", wires=3))
    def circuit(inputs, weights):
        layers(inputs, weights)
        return qml.expval(qml.Hermitian(matrix, 0))

    layer = qdp.nn.QuantumLayer(circuit, {"weights": (1, 3, 3)}).to(elsewhere)
    inputs = rand(5, 3, dtype=torch.float32).to(elsewhere)
    before = layer(inputs).cpu()
    matrix *= 2
    torch.testing.assert_close(layer(inputs).cpu(), 2 * before)
    matrix.requires_grad_()
    with pytest.raises(ValueError, match=r"cpu and pretend:0.*other tensor that needs a gradient"):
        layer(inputs)


def test_a_step_with_shots_copies_only_its_key_and_never_waits(elsewhere, traffic):
    def circuit(inputs, weights):
        layers(inputs, weights)
        return qml.expval(qml.Z(0) @ qml.X(1)), qml.expval(qml.Y(2))

    qnode = qml.QNode(circuit, qml.device("qdp.qubit"), shots=100)
    layer = qdp.nn.QuantumLayer(qnode, {"weights": (2, 3, 3)}, validate=False).to(elsewhere)
    inputs = rand(5, 3, dtype=torch.float32).to(elsewhere)
    for _ in range(3):
        before = dict(traffic)
        torch.autograd.grad(layer(inputs).sum(), layer.weights)
    assert dict(traffic) == before | {"uploads": before["uploads"] + 1}
