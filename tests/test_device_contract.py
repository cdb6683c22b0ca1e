"""qdp.qubit keeps PennyLane's contract: transforms, observables, derivatives and the tracker."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_device_matches, rand
from pennylane import X, Y, Z
from pennylane import numpy as pnp
from pennylane.devices import ExecutionConfig
from pennylane.exceptions import DeviceError
from scipy.stats import unitary_group

DEVICES = ("qdp.qubit", "default.qubit")


def noise_after(gate, noise=qml.RY):
    return qml.NoiseModel({qml.noise.op_eq(gate): lambda op, **_: noise(0.3, op.wires[-1])})


BODIES = {
    "StronglyEntanglingLayers": lambda x, w: qml.StronglyEntanglingLayers(w, range(3)),
    "BasicEntanglerLayers": lambda x, w: qml.BasicEntanglerLayers(w[0], range(3)),
    "adjoint template": lambda x, w: qml.adjoint(qml.BasicEntanglerLayers(w[0], range(3))),
    "controlled template": lambda x, w: qml.ctrl(qml.BasicEntanglerLayers(w[0, :, :2], [0, 1]), 2),
    "QFT": lambda x, w: qml.QFT(range(3)),
    "product": lambda x, w: qml.prod(qml.CNOT([0, 1]), qml.RX(0.7, 0)),
    "power": lambda x, w: qml.pow(qml.CNOT([0, 1]), 3),
}
PLACES = {
    "QNode": lambda qnode, model: qml.add_noise(qnode, model, level="device"),
    "device": lambda qnode, model: qml.QNode(qnode.func, qml.add_noise(qnode.device, model)),
    "insert": lambda qnode, _: qml.QNode(qnode.func, qml.noise.insert(qnode.device, qml.RY, 0.3)),
    "device's gate count": lambda qnode, _: qml.QNode(qnode.func, turn_by_the_count(qnode.device)),
}


@qml.transform
def turn_by_the_count(tape):
    operations = [*tape.operations, qml.RX(0.1 * len(tape.operations), 0)]
    return [tape.copy(operations=operations)], lambda results: results[0]


def templated(body):
    def circuit(inputs, w):
        qml.AngleEmbedding(inputs, range(3))
        BODIES[body](inputs, w)
        return qml.probs(range(3))

    return circuit


@pytest.mark.parametrize("gate", [qml.CNOT, qml.RX])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("body", BODIES)
def test_a_transform_sees_the_gates_that_it_would_see_on_default_qubit(body, place, gate):
    qnodes = [qml.QNode(templated(body), qml.device(name, wires=3)) for name in DEVICES]
    results = [PLACES[place](q, noise_after(gate))(rand(4, 3), rand(2, 3, 3)) for q in qnodes]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("place", ["QNode", "device"])
def test_a_channel_inside_a_template_is_refused(place):
    qnode = qml.QNode(templated("StronglyEntanglingLayers"), qml.device("qdp.qubit", wires=3))
    noisy = PLACES[place](qnode, noise_after(qml.CNOT, qml.BitFlip))
    with pytest.raises(DeviceError, match=r"BitFlip.*qdp\.mixed"):
        noisy(rand(4, 3), rand(2, 3, 3))


def test_templates_stay_whole_where_no_transform_follows():
    device = qml.device("qdp.qubit", wires=3)
    with qml.Tracker(device) as tracker:
        qml.QNode(templated("StronglyEntanglingLayers"), device)(rand(4, 3), rand(2, 3, 3))
    assert tracker.latest["resources"].num_gates == 2


def prepared(measure):
    def circuit(inputs, w):
        qml.AngleEmbedding(inputs, range(4))
        qml.StronglyEntanglingLayers(w, range(4))
        return measure()

    return circuit


def measured(measure, name="qdp.qubit"):
    return qml.QNode(prepared(measure), qml.device(name, wires=4))(rand(2, 4), rand(1, 4, 3))


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize("process", [qml.expval, qml.var, lambda obs: qml.probs(op=obs)])
@pytest.mark.parametrize(
    "observable", [lambda: qml.RX(0.4, 0), lambda: qml.S(0), lambda: Z(1) @ qml.T(0)]
)
def test_a_gate_is_no_observable(observable, process, name):
    with pytest.raises((DeviceError, qml.exceptions.QuantumFunctionError)):
        measured(lambda: process(observable()), name)


@pytest.mark.filterwarnings("ignore:Casting complex", "ignore:.*might not be hermitian")
@pytest.mark.parametrize("process", [qml.expval, qml.var])
@pytest.mark.parametrize(
    "observable",
    [lambda: X(0) @ Z(0), lambda: 1j * X(1), lambda: X(0) @ Z(0) @ Y(2), lambda: X(0) @ X(0)],
)
def test_an_operator_that_is_not_hermitian_has_default_qubits_value(observable, process):
    ours, theirs = (measured(lambda: process(observable()), name) for name in DEVICES)
    torch.testing.assert_close(ours, theirs, check_dtype=False)


def test_moments_of_operators_that_default_qubit_cannot_diagonalise():
    unitary = unitary_group.rvs(16, random_state=0)
    wide = qml.Hermitian(unitary + unitary.conj().T, range(4))
    psi = measured(qml.state)
    for obs in (
        qml.SWAP([0, 2]),
        qml.S(0) + qml.adjoint(qml.S(0)),
        wide @ X(0),
        X(0) @ wide @ X(0),
    ):
        matrix = torch.as_tensor(qml.matrix(obs, range(4))).to(psi)
        part = (matrix + matrix.mH) / 2
        mean, square = ((psi.conj() * (psi @ m.T)).sum(1) for m in (matrix, part @ part))
        expected = mean.real if part.allclose(matrix) else mean, square.real - mean.real**2
        actual = measured(lambda obs=obs: (qml.expval(obs), qml.var(obs)))
        torch.testing.assert_close(actual, expected)


def test_a_condition_on_too_many_outcomes_is_named_with_a_remedy():
    @qml.qnode(qml.device("qdp.qubit"))
    def circuit():
        qml.cond(sum(qml.measure(0, reset=True) for _ in range(32)) > 3, qml.X)(1)
        return qml.expval(Z(1))

    with pytest.raises(ValueError, match=r"PauliX reads 32 outcomes.* several conditions"):
        circuit()


def postselecting(inputs):
    qml.RX(inputs[:, 0], 0)
    qml.CRY(inputs[:, 1], [0, 1])
    qml.measure(0, postselect=1)
    return qml.expval(Z(1))


def test_a_batch_that_postselects_stays_whole_and_names_its_row():
    assert_device_matches(postselecting, rand(3, 2), wires=2)
    with pytest.raises(ValueError, match="row 2 postselects"):
        qml.QNode(postselecting, qml.device("qdp.qubit"))(torch.tensor([[1.0, 1], [2, 1], [0, 1]]))


def tape_with(*measurements, trainable=(0, 1, 2)):
    operations = [qml.RX(0.3, 0), qml.CRY(1.1, [0, 1]), qml.RZ(2, 1), qml.Hadamard(1)]
    return qml.tape.QuantumScript(operations, measurements, trainable_params=list(trainable))


@pytest.mark.parametrize("config", [None, ExecutionConfig(gradient_method="adjoint")])
@pytest.mark.parametrize(
    "tape",
    [
        tape_with(qml.expval(Z(1))),
        tape_with(qml.expval(Z(1)), trainable=[1]),
        tape_with(qml.expval(Z(1)), qml.probs([0, 1])),
        tape_with(qml.var(Y(1)), qml.expval(Z(0)), trainable=[2]),
    ],
)
def test_the_derivatives_that_it_claims_can_be_asked_for(tape, config):
    device, oracle = (qml.device(name, wires=2) for name in DEVICES)
    assert device.supports_derivatives(config, tape)
    shifted, combine = qml.gradients.param_shift(tape)
    expected = combine(oracle.execute(shifted))
    (value,), (together,) = device.execute_and_compute_derivatives([tape], config)
    for actual in (device.compute_derivatives(tape, config), together):
        torch.testing.assert_close(
            qml.pytrees.flatten(actual)[0], [*map(np.array, qml.pytrees.flatten(expected)[0])]
        )
        assert qml.pytrees.flatten(actual)[1] == qml.pytrees.flatten(expected)[1]
    torch.testing.assert_close(value, oracle.execute(tape))


def test_the_derivative_of_a_state_and_none_with_shots():
    device = qml.device("qdp.qubit")
    tape = qml.tape.QuantumScript([qml.RX(1.0, 0)], [qml.state()])
    expected = [-np.sin(0.5) / 2, -0.5j * np.cos(0.5)]
    np.testing.assert_allclose(device.compute_derivatives(tape), expected, atol=1e-12)
    assert not device.supports_derivatives(None, tape.copy(shots=10))
    with pytest.raises(DeviceError, match="parameter shift"):
        device.compute_derivatives(tape.copy(shots=10))


@pytest.mark.parametrize("interface", ["torch", "autograd"])
@pytest.mark.parametrize("method", ["adjoint", "backprop", "parameter-shift"])
def test_the_tracker_counts_as_default_qubits_does(method, interface):
    def circuit(x):
        qml.RX(x, 0)
        return qml.expval(Z(0)), qml.expval(Z(1))

    def totals(name):
        qnode = qml.QNode(circuit, qml.device(name), diff_method=method, grad_on_execution=False)
        with qml.Tracker(qnode.device) as tracker:
            if interface == "torch":
                sum(qnode(torch.tensor(0.4, requires_grad=True))).backward()
            else:
                qml.grad(lambda x: sum(qnode(x)))(pnp.array(0.4))
        return {key: count for key, count in tracker.totals.items() if key != "results"}

    ours, theirs = map(totals, DEVICES)
    assert ours == theirs and ("derivatives" in ours) == (method == "adjoint")
