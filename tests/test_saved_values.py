"""The backward pass uses the forward pass's values, whatever has become of the buffers since."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import rand
from pennylane import numpy as pnp

import qdp
from qdp.nn import QuantumLayer


def angles(inputs, w):
    qml.RY(w[0], 0)
    qml.RX(inputs[:, 0], 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("on", ["layer", "device"])
def test_a_refilled_numpy_buffer(on):
    buffer, qnode = np.zeros((1, 1)), qml.QNode(angles, qml.device("qdp.qubit"))
    layer = QuantumLayer(qnode, {"w": (1,)}, torch.nn.init.ones_).double()
    for _ in range(3):
        buffer.fill(0)
        inputs = torch.from_numpy(buffer)
        output = layer(inputs) if on == "layer" else qnode(inputs, layer.w)
        buffer.fill(2)
        assert torch.autograd.grad(output, layer.w)[0].item() == pytest.approx(-0.8415, abs=1e-4)


def amplitudes(inputs, w):
    qdp.AmplitudeEmbedding(inputs, range(2), normalize=True)
    qml.BasicEntanglerLayers(w.view(2, 2), range(2), rotation=qml.RY)
    return qml.expval(qml.Z(0))


def matrices(inputs, w):
    qml.RX(w[0], 0)
    qml.QubitUnitary(inputs.view(-1, 2, 2), 0)
    return qml.expval(qml.Z(0))


def observables(inputs, w):
    qml.RY(w[0], 0)
    qml.RY(w[1], 1)
    return qml.expval(qml.Projector(inputs[0], [0, 1])), qml.expval(qml.s_prod(w[2], qml.Z(0)))


def through(kind, circuit):
    qnode = qml.QNode(circuit, qml.device("qdp.qubit"))
    if kind == "device":
        return lambda x, w: torch.stack(list(qnode(x, w)))
    layer = QuantumLayer(qnode, {"w": 4})
    return lambda x, w: torch.func.functional_call(layer, {"w": w}, x)


FUNCTIONS = {
    **{
        f"{kind} {circuit.__name__}": lambda kind=kind, circuit=circuit: through(kind, circuit)
        for kind in ("layer", "device")
        for circuit in (angles, amplitudes)
    },
    "device matrices": lambda: through("device", matrices),
    "device observables": lambda: through("device", observables),
    "encode": lambda: lambda x, w: qdp.encode(x).real @ w.clone(),
    "encode angles": lambda: lambda x, w: qdp.encode(x, method="angle").imag[:, :4] @ w.clone(),
    "fidelity": lambda: lambda x, w: qdp.fidelity(x, w[None]),
}
REFILLS = {
    "numpy": lambda tensor: tensor.detach().numpy().fill(2),
    "data": lambda tensor: tensor.data.add_(1),
    "copy_": lambda tensor: tensor.detach().copy_(torch.tensor(2.0)),
}


@pytest.mark.parametrize("create_graph", [False, True], ids=["first order", "create_graph"])
@pytest.mark.parametrize("trains_inputs", [False, True], ids=["data", "trained inputs"])
@pytest.mark.parametrize("refill", REFILLS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_buffer_refilled_in_any_way(name, refill, trains_inputs, create_graph):
    function = FUNCTIONS[name]()

    def gradients(change):
        x, w = rand(3, 4).requires_grad_(trains_inputs), rand(4, seed=1).requires_grad_()
        loss = (function(x, w) + 0).square().sum()
        change(x), change(w)
        return torch.autograd.grad(loss, [w, x][: 1 + trains_inputs], create_graph=create_graph)

    expected = gradients(lambda _: None)
    torch.testing.assert_close(gradients(REFILLS[refill]), expected)


def test_a_batch_too_large_to_keep_its_states():
    @qml.qnode(qml.device("qdp.qubit"))
    def circuit(inputs, w):
        qdp.AmplitudeEmbedding(inputs, range(16), pad_with=0.0)
        qml.RY(w, 15)
        return qml.expval(qml.Z(15))

    inputs, w = rand(200, 2), torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    a, b = torch.nn.functional.normalize(inputs).T
    expected = (-(a**2 - b**2) * np.sin(0.3) - 2 * a * b * np.cos(0.3)).sum()
    loss = circuit(inputs, w).sum()
    inputs.numpy().fill(1)
    torch.testing.assert_close(torch.autograd.grad(loss, w)[0], expected)


def test_autograd_and_jax_keep_the_numpy_values_that_they_were_given():
    jax = pytest.importorskip("jax")
    qnode = qml.QNode(angles, qml.device("qdp.qubit"))

    def cost(w):
        buffer = np.zeros((1, 1))
        result = qnode(buffer, w)[0]
        buffer.fill(2)
        return result

    assert qml.grad(cost)(pnp.ones(1))[0] == pytest.approx(-np.sin(1))
    assert jax.grad(cost)(jax.numpy.ones(1))[0] == pytest.approx(-np.sin(1), abs=1e-6)
