"""NaN is never hidden, huge gradients stay finite, and the documented precision holds."""

import math

import pennylane as qml
import pytest
import torch
from circuits import layer_pair, rand

from qdp.nn import QuantumLayer

# Each leaves ⟨Z₀⟩ as it is, for any finite angle.
UNSEEN = {
    "another wire": lambda angle: qml.RY(angle, 1),
    "a phase": lambda angle: qml.RZ(angle, 0),
    "a global phase": qml.GlobalPhase,
    "a controlled gate": lambda angle: qml.CRX(angle, [0, 2]),
    "a gate and its inverse": lambda angle: (qml.RZ(angle, 0), qml.adjoint(qml.RZ(angle, 0))),
    "a wide state": lambda angle: [qml.RY(angle, wire) for wire in range(1, 14)],
}


def unseen_layer(name, angle, device, **settings):
    def circuit(inputs, w):
        qml.RY(inputs[:, 0], 0)
        UNSEEN[name](angle(inputs, w))
        return qml.expval(qml.Z(0))

    layer = QuantumLayer(qml.QNode(circuit, qml.device("qdp.qubit")), {"w": 1}, **settings)
    return layer.to(device)


@pytest.mark.parametrize("trace", [True, False])
@pytest.mark.parametrize("name", UNSEEN)
class TestOutsideTheLightCone:
    @pytest.mark.parametrize("value", [math.nan, math.inf])
    def test_a_weight_that_is_not_finite_gives_nan(self, name, trace, value, device):
        layer = unseen_layer(name, lambda _, w: w, device, trace=trace)
        inputs = rand(3, 2).to(device)
        torch.testing.assert_close(layer(inputs), inputs[:, 0].cos())
        layer.w.data.fill_(value)
        assert layer(inputs).isnan().all()

    def test_a_constant_that_is_nan_gives_nan(self, name, trace, device):
        layer = unseen_layer(name, lambda *_: math.nan, device, trace=trace)
        assert layer(rand(3, 2).to(device)).isnan().all()

    def test_an_input_that_is_nan_names_its_row(self, name, trace, device):
        inputs = rand(3, 2).to(device)
        inputs[1, 1] = math.nan
        checked, unchecked = (
            unseen_layer(name, lambda x, _: x[:, 1], device, trace=trace, validate=validate)
            for validate in (True, False)
        )
        with pytest.raises(ValueError, match="row 1 gives a gate an angle that is NaN"):
            checked(inputs)
        if trace:
            assert unchecked(inputs).isnan().tolist() == [False, True, False]


def ladder(inputs, weights):
    qml.AngleEmbedding(inputs, range(4), rotation="Y")
    qml.StronglyEntanglingLayers(weights, range(4))
    return [qml.expval(qml.Z(wire)) for wire in range(4)]


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1e25), (torch.float32, 1e36), (torch.float64, 1e300)]
)
def test_a_huge_loss_with_angles_at_pi_has_finite_gradients(dtype, scale, device):
    ours, theirs = layer_pair(ladder, {"weights": (3, 4, 3)}, dtype=dtype, device=device)
    for layer in (ours, theirs):
        layer.weights.data[1:] = torch.tensor(math.pi).item()
    inputs = rand(5, 4)
    (scale * ours(inputs.to(device, dtype)).sum()).backward()
    theirs(inputs).sum().backward()
    actual = ours.weights.grad.cpu().double() / scale
    torch.testing.assert_close(actual, theirs.weights.grad, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("layers", "tolerance"), [(50, 1e-5), (1000, 2e-4)])
def test_single_precision_drifts_with_depth_as_the_manual_says(layers, tolerance):
    qnode, weights = qml.QNode(ladder, qml.device("qdp.qubit")), rand(1, 4, 3).repeat(layers, 1, 1)
    single, double = (
        torch.stack(qnode(rand(8, 4).to(dtype), weights.to(dtype)))
        for dtype in (torch.float32, torch.float64)
    )
    assert (single - double).abs().max() < tolerance


@pytest.mark.parametrize(
    ("dtype", "angle", "tolerance"), [(torch.float32, 1e9, 1e-5), (torch.float64, 1e5, 1e-10)]
)
def test_the_largest_angles_for_which_the_tolerances_hold(dtype, angle, tolerance, device):
    angles = (angle * rand(64, 1).tanh()).to(device, dtype)
    actual = unseen_layer("a phase", lambda *_: 0.0, device)(angles)
    assert (actual - angles[:, 0].double().cos()).abs().max() < tolerance
