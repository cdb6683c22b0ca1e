"""Gradients with a closed form, which PennyLane's own devices get wrong or cannot take."""

import math
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from parametrized import PREPARATIONS
from pennylane import X, Y, Z
from pennylane.exceptions import DeviceError
from slopes import by_autograd, by_differences, by_jax, by_torch

import qdp

DEVICES = pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
MANY = 10**12


def by_replay(function, values):
    traced = qdp.jit(function)
    return [by_torch(traced, values) for _ in range(4)][-1]


def by_layer(function, values):
    def circuit(inputs, weights):
        return function.func(weights)

    qnode = qml.QNode(circuit, function.device, shots=function.shots, **_settings(function))
    layer = qdp.nn.QuantumLayer(qnode, {"weights": np.shape(values)}).double()
    with torch.no_grad():
        layer.weights.copy_(torch.tensor(values, dtype=torch.float64))
    inputs = torch.zeros(1, dtype=torch.float64)
    return [torch.autograd.grad(layer(inputs), layer.weights)[0] for _ in range(4)][-1].numpy()


def _settings(qnode):
    mode = qnode.execute_kwargs["postselect_mode"]
    return {"diff_method": qnode.diff_method, "postselect_mode": mode}


WAYS = pytest.mark.parametrize("jacobian", [by_torch, by_jax, by_autograd, by_replay, by_layer])


@WAYS
@pytest.mark.parametrize(
    ("weights", "shots", "slope"), [((1, 1), None, -2.7938), ((0.6, 0.8), MANY, -1.6829)]
)
@DEVICES
def test_evolving_under_a_sum(name, weights, shots, slope, jacobian):
    @qml.qnode(qml.device(name, seed=0), shots=shots)
    def circuit(time):
        qml.evolve(weights[0] * X(0) + weights[1] * Y(0), time)
        return qml.expval(Z(0))

    assert jacobian(circuit, 0.5) == pytest.approx(slope, abs=1e-4)


def postselected(angle, measure=lambda: qml.expval(Z(0))):
    qml.RY(angle, 0)
    qml.CH([0, 1])
    qml.measure(1, postselect=0)
    return measure()


@WAYS
@pytest.mark.parametrize(
    ("shots", "method"), [(MANY, "best"), (MANY, "parameter-shift"), (None, "parameter-shift")]
)
@DEVICES
@pytest.mark.filterwarnings("ignore:.*because it has shots, and postselects")
def test_postselection_has_the_slope_of_a_ratio(name, shots, method, jacobian):
    mode = "fill-shots" if jacobian is by_jax else None  # jit needs a fixed number of shots.
    settings = {"shots": shots, "diff_method": method, "postselect_mode": mode}
    circuit = qml.QNode(postselected, qml.device(name, seed=0), **settings)
    assert jacobian(circuit, 1.0) == pytest.approx(-0.5371, abs=1e-4)


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit", "lightning.qubit", "default.mixed"])
@pytest.mark.parametrize("mode", [None, "fill-shots"])
def test_so_it_has_under_jit_whichever_simulator_is_named(name, mode):
    def jitted(shots, measure=lambda: qml.expval(Z(0))):
        device = qml.device(name, wires=2, seed=0)
        circuit = partial(postselected, measure=measure)
        return qdp.jit(qml.QNode(circuit, device, shots=shots, postselect_mode=mode))

    with pytest.warns(UserWarning, match="postselects"):
        assert by_torch(jitted(MANY), 1.0) == pytest.approx(-0.5371, abs=1e-4)
    with pytest.warns(UserWarning, match="postselects"):
        samples = jitted(1000, lambda: qml.sample(Z(0)))(torch.tensor(1.0))
    assert (len(samples) == 1000) == (mode == "fill-shots")


@pytest.mark.parametrize(
    "measure", [lambda: qml.var(Z(0)), lambda: qml.probs(0), lambda: qml.expval(X(0) + 2 * Z(0))]
)
@pytest.mark.parametrize("shots", [None, MANY])
def test_each_postselected_measurement(measure, shots):
    def circuit(name, **settings):
        return qml.QNode(lambda t: postselected(t, measure), qml.device(name, seed=0), **settings)

    found = by_torch(circuit("qdp.qubit", shots=shots, diff_method="parameter-shift"), 1.0)
    np.testing.assert_allclose(found, by_differences(circuit("default.qubit"), 1.0), atol=1e-4)


def test_shifts_that_must_be_pennylanes_are_refused_with_postselection():
    device = qml.device("qdp.qubit")
    circuit = qml.QNode(postselected, device, diff_method="parameter-shift")
    with qml.Tracker(device):
        assert circuit(1.0) == pytest.approx(0.7403, abs=1e-4)
        with pytest.raises(DeviceError, match="because of postselection"):
            by_torch(circuit, 1.0)
    angle = qml.numpy.array(1.0)
    plain = qml.tape.QuantumScript([qml.RY(angle, 0)], [qml.expval(Z(0))])
    with pytest.raises(DeviceError, match="wrong with postselection"):
        tapes = [plain, qml.workflow.construct_tape(circuit)(angle)]
        qml.execute(tapes, device, "parameter-shift")


@pytest.mark.parametrize("jacobian", [by_torch, by_autograd, by_replay])
def test_purity_is_not_shifted(jacobian):
    @qml.qnode(qml.device("qdp.qubit"), diff_method="parameter-shift")
    def circuit(angle):
        qml.RY(angle, 0)
        qml.CNOT([0, 1])
        return qml.purity(0)

    assert jacobian(circuit, 0.7) == pytest.approx(-math.sin(1.4) / 2)


@pytest.mark.parametrize("jacobian", [by_torch, by_autograd])
def test_finite_differences_of_amplitudes_are_right_or_refused(jacobian):
    def circuit(features):
        qml.AmplitudeEmbedding(features, [0, 1], normalize=True)
        return qml.expval(Z(0) @ X(1))

    qnode = qml.QNode(circuit, qml.device("qdp.qubit"), diff_method="finite-diff")
    expected = by_differences(qml.QNode(circuit, qml.device("default.qubit")), [1, 2, -3, 4])
    np.testing.assert_allclose(jacobian(qnode, [1, 2, -3, 4]), expected, atol=1e-5)
    with pytest.raises(DeviceError, match=r"finite_diff .* because of AmplitudeEmbedding"):
        jacobian(qnode, [1, 0, 2, 0])


@pytest.mark.parametrize("jacobian", [by_torch, by_autograd])
def test_an_exponential_as_the_observable(jacobian):
    def circuit(factor):
        return qml.expval(qml.exp(0.6 * X(0) + 0.8 * Z(0), factor))

    exact = qml.QNode(circuit, qml.device("qdp.qubit"))
    assert jacobian(exact, 0.5) == pytest.approx(math.sinh(0.5) + 0.8 * math.cosh(0.5))
    with pytest.raises(DeviceError, match="eigenbasis, which has no gradient"):
        jacobian(qml.set_shots(exact, 100), 0.5)


@pytest.mark.parametrize("shots", [None, MANY])
def test_a_batch_of_times(shots):
    @qml.qnode(qml.device("qdp.qubit", seed=0), shots=shots)
    def circuit(times):
        qml.evolve(0.6 * X(0) + 0.8 * Y(0), times)
        qml.exp(0.6 * X(1) + 0.8 * Y(1), 1j * times)
        return qml.expval(Z(0) + Z(1))

    times = np.array([0.5, 0, -1.1])
    np.testing.assert_allclose(by_torch(circuit, times), np.diag(-4 * np.sin(2 * times)), atol=1e-4)


def padded(x):
    return qml.math.concatenate([x, 0 * x[:1]]) / qml.math.sqrt(qml.math.sum(x * x))


@WAYS
@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: qml.AmplitudeEmbedding(x, [0, 1], pad_with=0.0),
        lambda x: qdp.AmplitudeEmbedding(x, [0, 1], pad_with=0.0),
        lambda x: qml.StatePrep(padded(x), [0, 1]),
        lambda x: qml.MottonenStatePreparation(padded(x), [0, 1]),
    ],
    ids=["AmplitudeEmbedding", "qdp's", "StatePrep", "Mottonen"],
)
@pytest.mark.filterwarnings("ignore:.*because it reads a tensor's value")
def test_an_overlap_with_a_zero_amplitude(prepare, jacobian):
    @qml.qnode(qml.device("qdp.qubit"))
    def overlap(x):
        qml.AmplitudeEmbedding(np.array([2.0, 1, 2]), [0, 1], pad_with=0.0)
        qml.adjoint(prepare)(x)
        return qml.expval(qml.Projector([0, 0], [0, 1]))

    np.testing.assert_allclose(jacobian(overlap, [1.0, 2, 2]), [0.2195, -0.1536, 0.0439], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "jacobian"),
    [(kind, jacobian) for kind in PREPARATIONS for jacobian in (by_torch, by_autograd)]
    + [("complex Mottonen", by_jax), ("AmplitudeEmbedding", by_jax)],
)
@pytest.mark.parametrize("way", ["first", "adjoint", "controlled", "adjoint with shots"])
def test_preparations_at_zero_amplitudes(kind, way, jacobian):
    """Each reads only the state, whose slope is that of the features."""
    prepare, point = PREPARATIONS[kind], np.array([0, 0.4, -0.7, 0, 0.3, 0])
    wires = prepare(point).wires
    other = np.exp(1j * np.arange(1 << len(wires))) / math.sqrt(1 << len(wires))

    def overlap(angles):
        state = np.asarray(prepare(angles).data[0])
        state = np.pad(state, (0, len(other) - len(state))) / np.linalg.norm(state)
        return abs(other.conj() @ state) ** 2 / (2 if way == "controlled" else 1)

    @qml.qnode(qml.device("qdp.qubit", seed=0), shots=MANY if "shots" in way else None)
    def circuit(angles):
        if way == "controlled":
            qml.Hadamard(4)
            qml.ctrl(prepare, 4)(angles)
        else:
            prepare(angles) if way == "first" else qml.StatePrep(other, wires)
        qml.adjoint(prepare)(angles) if "adjoint" in way else qml.adjoint(
            qml.StatePrep(other, wires)
        )
        return qml.expval(qml.Projector([0] * len(wires) + [way == "controlled"], [*wires, 4]))

    np.testing.assert_allclose(jacobian(circuit, point), by_differences(overlap, point), atol=1e-4)


def test_second_derivatives_at_a_zero_amplitude():
    @qml.qnode(qml.device("qdp.qubit"))
    def overlap(x):
        qml.StatePrep(np.full(4, 0.5), [0, 1])
        qml.adjoint(qml.AmplitudeEmbedding)(x, [0, 1], pad_with=0.0)
        return qml.expval(qml.Projector([0, 0], [0, 1]))

    x, hessian = torch.tensor([1.0, 0, 2], dtype=torch.float64), torch.autograd.functional.hessian
    expected = hessian(lambda x: x.sum() ** 2 / (4 * x @ x), x)
    torch.testing.assert_close(hessian(overlap, x), expected)
