"""qdp.mixed against default.mixed, and against values worked out by hand."""

import math
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import REAL_DTYPES, assert_device_matches, double_default, rand
from pennylane import X, Y, Z
from pennylane.exceptions import DeviceError
from programs import random_unitary

import qdp
from qdp.circuits.mixed.circuit import MixedCircuit
from qdp.engine.errors import BadRowError

matches = partial(assert_device_matches, kind="mixed")


def on_mixed(circuit, *args, **settings):
    return qml.QNode(circuit, qml.device("qdp.mixed", **settings))(*args)


def chances(*values):
    return torch.tensor(values, dtype=torch.float32).double()


def scramble(weights, wires=3):
    qml.StronglyEntanglingLayers(weights, range(wires))


def kraus_matrices(seed, wires, count=3):
    side = 1 << wires
    tall = rand(count * side, side, seed=seed) + 1j * rand(count * side, side)
    return list(np.linalg.qr(tall)[0].reshape(count, side, side))


@pytest.fixture
def circuits_run(monkeypatch):
    found, usual = [], MixedCircuit.evolve
    monkeypatch.setattr(
        MixedCircuit, "evolve", lambda self, a: found.append(self) or usual(self, a)
    )
    return found


CHANNELS = {
    "depolarizing": lambda s: qml.DepolarizingChannel(s[0], 1),
    "bit flip": lambda s: qml.BitFlip(s[0], 1),
    "phase flip": lambda s: qml.PhaseFlip(s[0], 1),
    "amplitude damping": lambda s: qml.AmplitudeDamping(s[0], 1),
    "phase damping": lambda s: qml.PhaseDamping(s[0], 1),
    "generalized damping": lambda s: qml.GeneralizedAmplitudeDamping(s[0], s[1], 1),
    "reset error": lambda s: qml.ResetError(s[0], s[1], 1),
    "pauli error": lambda s: qml.PauliError("YI", s[0], [2, 0]),
    "wide pauli error": lambda s: qml.PauliError("XZY", s[0], [2, 0, 1]),
}


def around(channel):
    def circuit(weights, strengths):
        scramble(weights[:1])
        channel(strengths)
        scramble(weights[1:])
        return qml.expval(X(0) @ Y(1)), qml.expval(Z(2))

    return circuit


@REAL_DTYPES
@pytest.mark.parametrize("name", CHANNELS)
def test_each_channel_with_trained_strengths(name, dtype, device):
    matches(around(CHANNELS[name]), rand(2, 3, 3), chances(0.3, 0.2), dtype=dtype, device=device)


@pytest.mark.parametrize("name", CHANNELS)
def test_each_channel_with_plain_strengths(name):
    matches(partial(around(CHANNELS[name]), strengths=[0.3, 0.2]), rand(2, 3, 3))


@pytest.mark.parametrize("t2", [0.7, 2.1], ids=["t2 below t1", "t2 above t1"])
def test_thermal_relaxation(t2):
    """default.mixed cannot train its strengths under torch, so differences stand in."""
    circuit, weights = around(lambda s: qml.ThermalRelaxationError(*s, 1)), rand(2, 3, 3).numpy()
    theirs, point = qml.QNode(circuit, qml.device("default.mixed")), np.array([0.2, 1.3, t2, 0.4])
    strengths = torch.tensor(point, requires_grad=True)
    found = on_mixed(circuit, weights, strengths)[0]
    steps = 1e-5 * np.eye(4)
    slopes = [(theirs(weights, point + h)[0] - theirs(weights, point - h)[0]) / 2e-5 for h in steps]
    assert found.item() == pytest.approx(theirs(weights, point)[0], abs=1e-10)
    np.testing.assert_allclose(torch.autograd.grad(found, strengths)[0], slopes, atol=1e-8)


@pytest.mark.parametrize("wires", [[1], [2, 0], [1, 2, 0]])
def test_kraus_matrices_as_numbers_and_as_tensors(wires, device):
    given = kraus_matrices(1, len(wires))
    matches(partial(around(lambda _: qml.QubitChannel(given, wires)), strengths=0), rand(2, 3, 3))

    def circuit(weights, matrices):
        return around(lambda _: qml.QubitChannel(list(matrices), wires))(weights, 0)

    found = on_mixed(circuit, rand(2, 3, 3).to(device), torch.tensor(np.array(given)))
    expected = qml.QNode(circuit, qml.device("default.mixed"))(rand(2, 3, 3).numpy(), given)
    np.testing.assert_allclose(torch.stack(found).cpu(), expected, atol=1e-10)


def test_a_channel_of_the_users_own():
    class Leak(qml.operation.Channel):
        num_params = num_wires = 1

        @staticmethod
        def compute_kraus_matrices(p):
            return qml.AmplitudeDamping.compute_kraus_matrices(p)

    found, expected = (
        on_mixed(around(lambda s, kind=kind: kind(s, 1)), rand(2, 3, 3), 0.3)
        for kind in (Leak, qml.AmplitudeDamping)
    )
    torch.testing.assert_close(found, expected)


_MATRIX = random_unitary(np.random.default_rng(0), 2)
GATES = [
    *(qml.X, qml.Y, qml.Z, qml.S, qml.T, qml.SX, qml.Hadamard, qml.RX, qml.RY, qml.RZ, qml.Rot),
    *(qml.PhaseShift, qml.U2, qml.U3, qml.CNOT, qml.CZ, qml.CY, qml.CH, qml.SWAP, qml.ISWAP),
    *(qml.ECR, qml.CRX, qml.CRY, qml.CRot, qml.IsingXX, qml.IsingXY, qml.IsingZZ, qml.PSWAP),
    *(qml.ControlledPhaseShift, qml.SingleExcitationPlus, qml.FermionicSWAP, qml.Toffoli),
    *(qml.CSWAP, qml.CCZ, qml.DoubleExcitation, qml.OrbitalRotation),
]
OTHERS = [
    lambda a, w: qml.PauliRot(a[0], "XYZY", w[:4]),
    lambda a, w: qml.MultiRZ(a[0], w[:3]),
    lambda a, w: qml.QubitUnitary(_MATRIX, w[:2]),
    lambda a, w: qml.QubitUnitary(qml.Rot.compute_matrix(*a), w[0]),
    lambda a, w: qml.adjoint(qml.QubitUnitary(qml.IsingXY.compute_matrix(a[0]), w[:2])),
    lambda a, w: qml.QubitUnitary(random_unitary(np.random.default_rng(1), 3), w[:3]),
    lambda a, w: qml.ControlledQubitUnitary(qml.SX.compute_matrix(), w[:2]),
    lambda a, w: qml.ControlledQubitUnitary(_MATRIX, w[:3], control_values=[0]),
    lambda a, w: qml.SpecialUnitary(a, w[0]),
    lambda a, w: qml.DiagonalQubitUnitary(np.exp(1j * np.arange(8)), w[:3]),
    lambda a, w: qml.MultiControlledX(w, control_values=[1, 0, 1, 1]),
    lambda a, w: qml.adjoint(qml.ctrl(qml.RY(a[0], w[0]), w[1:3], control_values=[0, 1])),
    lambda a, w: qml.QFT(w[:3]),
]


@pytest.mark.parametrize("number", range(len(GATES) + len(OTHERS)))
def test_each_gate_after_noise(number):
    def circuit(weights, angles):
        scramble(weights, 5)
        for wire in range(5):
            qml.AmplitudeDamping(0.1, wire)
        wires = [3, 0, 4, 1, 2]
        if number < len(GATES):
            gate = GATES[number]
            gate(*angles[: gate.num_params], wires=wires[: gate.num_wires])
        else:
            OTHERS[number - len(GATES)](angles, wires)
        return qml.state()

    matches(circuit, rand(1, 5, 3), rand(3, seed=1), wires=5)


def random_circuit(seed, wires, length, embedding, measure):
    def circuit(inputs, weights, strengths):
        rng = np.random.default_rng(seed)
        if embedding == "amplitudes":
            qml.AmplitudeEmbedding(inputs, range(wires), pad_with=0.0)
        elif embedding != "none":
            qml.AngleEmbedding(inputs, range(wires))
        fitting = [gate for gate in GATES if gate.num_wires <= min(wires, 3)]
        for _ in range(length):
            gate, order = fitting[rng.integers(len(fitting))], rng.permutation(wires).tolist()
            angles = [weights[n] for n in rng.integers(len(weights), size=gate.num_params)]
            if angles and embedding == "again" and rng.random() < 0.5:
                angles[0] = inputs[:, order[0]]
            gate(*angles, wires=order[: gate.num_wires])
            strength = strengths[0] if rng.random() < 0.3 else rng.random() / 5
            kinds = qml.DepolarizingChannel, qml.AmplitudeDamping, qml.PhaseDamping, qml.BitFlip
            kinds[rng.integers(4)](strength, order[rng.integers(gate.num_wires)])
        return measure(wires)

    return circuit


MEASURES = {
    "one word": lambda n: qml.expval(Z(0)),
    "many": lambda n: [qml.probs(range(n)[::-1]), qml.var(X(0)), qml.expval(Y(n - 1) + 2 * Z(0))],
}


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("embedding", ["none", "amplitudes", "angles", "again"])
@pytest.mark.parametrize(
    ("wires", "dtype"), [(1, torch.float64), (3, torch.float32), (5, torch.float64)]
)
def test_random_circuits(wires, dtype, embedding, measure, device):
    circuit = random_circuit(
        [wires, len(embedding), len(measure)], wires, 14, embedding, MEASURES[measure]
    )
    values = rand(3, wires + 1)[:, : wires + (embedding == "amplitudes")], rand(7), chances(0.1)
    matches(circuit, *values, wires=wires, dtype=dtype, device=device, split=True)


_HERMITIAN = _MATRIX + _MATRIX.conj().T
MEASUREMENTS = {
    "state": lambda: qml.state(),
    "density matrix": lambda: qml.density_matrix([3, 1]),
    "purity": lambda: qml.purity([0, 2]),
    "entropy": lambda: qml.vn_entropy([1], log_base=2),
    "mutual information": lambda: qml.mutual_info([2], [0]),
    "all probabilities": lambda: qml.probs(),
    "probabilities in a basis": lambda: qml.probs(op=X(2) @ Y(0)),
    "identity": lambda: [qml.expval(qml.Identity(0)), qml.expval(Z(1))],
    "hamiltonian": lambda: qml.expval(qml.Hamiltonian([0.5, -2, 1], [X(0) @ Y(3), Z(1), qml.I(2)])),
    "variance of a sum": lambda: qml.var(X(0) + 0.3 * Z(0) @ Y(1)),
    "hadamard": lambda: qml.var(qml.Hadamard(1)),
    "hermitian": lambda: [qml.expval(h := qml.Hermitian(_HERMITIAN, [2, 0])), qml.var(h)],
    "wide hermitian": lambda: [
        measure(qml.Hermitian(np.kron(_HERMITIAN, _HERMITIAN), [2, 0, 3, 1]))
        for measure in (qml.expval, qml.var)
    ],
    "basis projector": lambda: qml.var(qml.Projector([1, 0], [3, 1])),
    "several": lambda: [qml.purity(3), qml.expval(X(1)), qml.density_matrix([0, 3]), qml.probs(2)],
}


def measured(measure):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(4), "Y")
        for wire in range(4):
            qml.DepolarizingChannel(0.1, wire)
        scramble(weights, 4)
        qml.AmplitudeDamping(0.2, 1)
        return measure()

    return circuit


@pytest.mark.parametrize("batch", [(), (5,)], ids=["one", "batch"])
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurements(name, batch):
    matches(measured(MEASUREMENTS[name]), rand(*batch, 4), rand(1, 4, 3), wires=4, split=True)


def test_sparse_and_trained_observables():
    sparse = (X(0) @ Y(2) + 2 * Z(1)).sparse_matrix(wire_order=range(3))
    found, expected = (
        on_mixed(measured(lambda obs=obs: qml.expval(obs)), rand(2, 4), rand(1, 4, 3))
        for obs in (qml.SparseHamiltonian(sparse, range(3)), X(0) @ Y(2) + 2 * Z(1))
    )
    torch.testing.assert_close(found, expected)

    def circuit(inputs, weights, c):
        return measured(lambda: qml.expval(qml.Hamiltonian(c, [X(0), Z(1) @ Z(2)])))(
            inputs, weights
        )

    matches(circuit, rand(4), rand(1, 4, 3), rand(2))


@pytest.mark.parametrize("wires", [[0, 1, 2], [2, 0]])
@pytest.mark.parametrize("is_first", [True, False], ids=["first", "later"])
def test_density_matrices(wires, is_first):
    def circuit(parts, weights):
        if not is_first:
            scramble(weights)
        square = parts @ parts.mH
        qml.QubitDensityMatrix(square / square.trace(), wires)
        scramble(weights)
        return qml.expval(Y(0) @ X(1))

    side = 1 << len(wires)
    matches(circuit, rand(side, side) + 1j * rand(side, side, seed=1), rand(1, 3, 3), wires=3)


def test_a_batch_of_density_matrices():
    def circuit(matrices):
        qml.QubitDensityMatrix(matrices, 1)
        qml.CNOT([1, 0])
        return qml.expval(Z(0)), qml.expval(qml.Identity(0))

    matrices = torch.tensor([[[0.25, 0.1j], [-0.1j, 0.75]], [[1, 0], [0, 0]], [[0.5, 0], [0, 0.5]]])
    np.testing.assert_allclose(on_mixed(circuit, matrices), [[-0.5, 1, 0], [1, 1, 1]], atol=1e-6)


def turned(channel, measure):
    def circuit(strength):
        qml.RY(1.0, 0)
        channel(strength, 0)
        return measure()

    return circuit


def test_strengths_are_trained_and_differ_by_sample(device):
    strengths = torch.tensor([0.3, 0.0, 1.0], dtype=torch.float64, device=device).requires_grad_()
    found = on_mixed(turned(qml.DepolarizingChannel, lambda: qml.expval(Z(0))), strengths)
    np.testing.assert_allclose(found.detach().cpu(), np.array([0.6, 1, -1 / 3]) * math.cos(1))
    slopes = torch.autograd.grad(found.sum(), strengths)[0]
    np.testing.assert_allclose(slopes.cpu(), -4 / 3 * math.cos(1))


@pytest.mark.parametrize("gamma", [0.3, 0.0, 1.0])
def test_damping_at_the_ends_of_its_range(gamma):
    circuit = turned(qml.AmplitudeDamping, lambda: [qml.expval(Z(0)), qml.expval(X(0))])
    expected = [gamma + (1 - gamma) * math.cos(1), math.sqrt(1 - gamma) * math.sin(1)]
    assert on_mixed(circuit, gamma) == pytest.approx(expected, abs=1e-12)
    strength = torch.tensor(gamma, dtype=torch.float64, requires_grad=True)
    z, x = on_mixed(circuit, strength)
    assert [z.item(), x.item()] == pytest.approx(expected, abs=1e-12)
    assert torch.autograd.grad(z, strength)[0].item() == pytest.approx(1 - math.cos(1))


def test_a_dephased_bell_pair():
    def circuit():
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        qml.PhaseFlip(0.2, 1)
        return qml.expval(X(0) @ X(1)), qml.purity([0, 1])

    assert on_mixed(circuit) == pytest.approx((0.6, 0.68))


@pytest.mark.parametrize("as_given", [float, torch.tensor], ids=["number", "tensor"])
@pytest.mark.parametrize(
    ("channel", "values", "message"),
    [
        (qml.DepolarizingChannel, [1.5], "p of DepolarizingChannel on wire 'a' is 1.5"),
        (qml.AmplitudeDamping, [-0.25], "gamma of AmplitudeDamping on wire 'a' is -0.25"),
        (qml.BitFlip, [math.nan], "p of BitFlip on wire 'a' is nan"),
        (qml.ResetError, [0.75, 0.5], r"p0 \+ p1 of ResetError on wire 'a' is 1.25"),
        (
            qml.ThermalRelaxationError,
            [0.1, 0.0, 1.0, 1.0],
            "t1 of Thermal.* is 0. It must be above",
        ),
        (qml.ThermalRelaxationError, [0.1, 1.0, 2.5, 1.0], "t2 may be twice t1 at most"),
    ],
)
def test_a_strength_out_of_range_is_named_even_where_it_could_not_matter(
    channel, values, message, as_given
):
    def circuit():
        channel(*map(as_given, values), "a")
        return qml.expval(Z("b"))

    with pytest.raises(ValueError, match=message):
        on_mixed(circuit)


def test_a_samples_own_strength_names_its_row_or_gives_nan():
    circuit, strengths = turned(qml.BitFlip, lambda: qml.expval(Z(0))), torch.tensor([0.5, 2, 0])
    with pytest.raises(BadRowError, match=r"row 1 .*p of BitFlip on wire 0 is 2"):
        on_mixed(circuit, strengths)
    assert on_mixed(circuit, strengths, validate=False).isnan().tolist() == [False, True, False]
    with pytest.raises(ValueError, match="p of BitFlip on wire 0"):
        torch.func.vmap(partial(on_mixed, circuit))(strengths)


def test_nan_is_never_hidden():
    def circuit(angle):
        qml.BitFlip(0.1, 0)
        qml.RZ(angle, 0)
        return qml.expval(Z(0))

    assert math.isnan(on_mixed(circuit, math.nan))
    with pytest.raises(BadRowError, match="row 2 "):
        on_mixed(circuit, torch.tensor([0, 1, math.inf]))


def test_what_can_affect_nothing_has_a_gradient_of_zeros():
    def circuit(angle, strength):
        qml.BitFlip(strength, 1)
        qml.RX(angle, 1)
        return qml.expval(Z(0))

    values = [value.requires_grad_() for value in (rand(3), chances(0.1)[0])]
    gradients = torch.autograd.grad(on_mixed(circuit, *values).sum(), values)
    assert not any(gradient.any() for gradient in gradients)


def test_a_matrix_that_loses_trace_is_not_dropped():
    def circuit(matrix):
        qml.BitFlip(0.25, 0)
        qml.QubitUnitary(matrix, 0)
        return qml.expval(Z(1))

    matches(circuit, rand(2, 2) + 0j)


def test_resets_and_unread_measurements_take_no_wire(circuits_run):
    def circuit(weights, measure):
        for number, layer in enumerate(weights):
            scramble(layer[None], 2)
            measure(number % 2, reset=number % 3 == 0)
        return qml.probs([0, 1])

    def as_channel(wire, reset):
        moved = np.array([[0, 1], [0, 0]] if reset else [[0, 0], [0, 1]])
        qml.QubitChannel([np.diag([1, 0]), moved], wire)

    weights = rand(20, 2, 3).numpy()
    expected = qml.QNode(circuit, qml.device("default.mixed"))(weights, as_channel)
    np.testing.assert_allclose(on_mixed(circuit, weights, qml.measure, wires=2), expected)
    assert circuits_run[0]._mixed.wires == (0, 1)


def test_measurements_that_are_read():
    def circuit(weights):
        scramble(weights, 2)
        qml.AmplitudeDamping(0.2, 0)
        outcome = qml.measure(0, reset=True)
        qml.cond(outcome, qml.RX)(weights[0, 0, 0], 1)
        return qml.expval(Y(1)), qml.expval(outcome), qml.expval(Z(0))

    # default.mixed's gradient is NaN here.
    weights = rand(1, 2, 3)
    expected = qml.QNode(circuit, qml.device("default.mixed"))(weights)
    torch.testing.assert_close(on_mixed(circuit, weights), expected)
    assert torch.autograd.gradcheck(partial(on_mixed, circuit), weights.requires_grad_())


def test_postselection():
    def circuit():
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        qml.BitFlip(0.1, 0)
        qml.measure(0, postselect=1)
        return qml.expval(Z(1))

    assert on_mixed(circuit) == pytest.approx(-0.8)


READOUTS = {
    "word": lambda: qml.expval(X(0) @ Y(1)),
    "variance": lambda: qml.var(Z(2) @ X(0)),
    "probabilities": lambda: qml.probs([2, 0]),
    "other basis": lambda: qml.probs(op=Y(1)),
    "hermitian": lambda: qml.expval(qml.Hermitian(_HERMITIAN, [2, 0])),
    "projector": lambda: qml.expval(qml.Projector([1, 0], [3, 1])),
    "variance of a sum": lambda: qml.var(X(0) + 0.3 * Z(0) @ Y(1)),
}


def misread(measure, p=0.07):
    """The oracle for readout error: flips between the change of basis and the measurement."""
    with qml.QueuingManager.stop_recording():
        process = measure()
        gates, numbers = process.diagonalizing_gates(), process.eigvals()
    for gate in gates:
        qml.apply(gate)
    for wire in process.wires:
        qml.BitFlip(p, wire)
    if isinstance(process, qml.measurements.ProbabilityMP):
        return qml.probs(process.wires)
    diagonal = qml.Hermitian(np.diag(numbers), process.wires)
    return (
        qml.var(diagonal)
        if isinstance(process, qml.measurements.VarianceMP)
        else qml.expval(diagonal)
    )


@pytest.mark.parametrize("name", READOUTS)
def test_readout_error(name):
    values = rand(4).numpy(), rand(1, 4, 3).numpy()
    oracle = qml.QNode(measured(partial(misread, READOUTS[name])), qml.device("default.mixed"))
    found = on_mixed(measured(READOUTS[name]), *values, readout_prob=0.07)
    np.testing.assert_allclose(found, oracle(*values), atol=1e-10)


def test_readout_error_acts_on_each_term_of_a_sum_and_on_no_state():
    run = partial(on_mixed, readout_prob=0.07)
    values, matrix = (rand(4), rand(1, 4, 3)), qml.Hermitian(_HERMITIAN, [2, 0])
    parts = run(measured(lambda: [qml.expval(matrix), qml.expval(X(0) @ Y(1))]), *values)
    whole = run(measured(lambda: qml.expval(2 * matrix - X(0) @ Y(1) + qml.I(0))), *values)
    torch.testing.assert_close(whole, 2 * parts[0] - parts[1] + 1)
    with pytest.warns(UserWarning, match="not affected by readout error"):
        state = run(measured(qml.state), *values)
    torch.testing.assert_close(state, on_mixed(measured(qml.state), *values))
    with pytest.raises(ValueError, match=r"readout_prob is 1\.5"):
        qml.device("qdp.mixed", readout_prob=1.5)


def test_the_observable_is_pulled_back_once_for_the_batch(kernel_runs):
    def circuit(inputs, weights):
        qdp.AmplitudeEmbedding(inputs, range(4), normalize=True)
        for wire in range(4):
            qml.AmplitudeDamping(0.1, wire)
        scramble(weights, 4)
        return qml.expval(Z(0) + Z(1) + X(2))

    on_mixed(circuit, rand(50, 16), rand(1, 4, 3))
    shapes = [run.results[1].shape for run in kernel_runs if run.results[1]]
    assert shapes == [(50, 16), (1, 4**4 // 2)]


def test_new_factors_need_no_new_program(kernel_runs):
    def circuit(factor, angles):
        qml.RY(angles, 0)
        qml.BitFlip(0.1, 0)
        return qml.expval(factor * Z(0) + X(0))

    angles = rand(5)
    for factor in (0.5, 2.0, -3.0):
        found = qml.QNode(circuit, qml.device("qdp.mixed"))(factor, angles)
        torch.testing.assert_close(found, factor * 0.8 * angles.cos() + angles.sin())
    assert len(set(kernel_runs)) == len(kernel_runs) // 3


@pytest.mark.parametrize("last", ["maps", "a matrix"])
def test_the_shared_end_of_a_circuit_is_pulled_back(last, monkeypatch, circuits_run, device):
    monkeypatch.setattr("qdp.circuits.mixed.circuit._LEAST_SAVING", 0)

    def circuit(inputs, weights):
        for layer in weights:
            qml.AngleEmbedding(inputs, range(3))
            for wire in range(3):
                qml.AmplitudeDamping(0.1, wire)
            if last == "a matrix":
                qml.QubitUnitary(random_unitary(np.random.default_rng(1), 3), range(3))
            scramble(layer[None])
        return qml.probs(0), qml.expval(X(1))

    matches(circuit, rand(4, 3), rand(2, 3, 3), device=device, split=True)
    assert circuits_run[0]._programs.pull_back is not None
    assert not circuits_run[0].shares_work


def test_any_number_of_wires_where_few_can_matter():
    def circuit(wires):
        for wire in range(wires):
            qml.RY(1.0, wire)
            qml.DepolarizingChannel(0.3, wire)
        return qml.expval(Z(3) @ Z(7))

    for wires in 14, 15:
        assert on_mixed(circuit, wires) == pytest.approx((0.6 * math.cos(1)) ** 2)


def test_a_batch_that_cannot_fit_is_refused():
    def circuit(strengths):
        qml.BitFlip(strengths, 0)
        return qml.state()

    with pytest.raises(MemoryError, match=r"14 qubits for 4096 sample.* would need 16\.0 TiB"):
        on_mixed(circuit, torch.zeros(4096), wires=14)


def test_noise_is_refused_where_it_has_no_meaning():
    circuit = turned(qml.BitFlip, lambda: qml.expval(Z(0)))
    with pytest.raises(DeviceError, match=r'BitFlip .* qml\.device\("qdp\.mixed"\)'):
        qml.QNode(circuit, qml.device("qdp.qubit"))(0.1)
    with pytest.raises(DeviceError, match=r"BitFlip is noise, .* nor within a control"):
        on_mixed(turned(lambda *a: qml.ctrl(qml.BitFlip(*a), 1), lambda: qml.expval(Z(0))), 0.1)


def test_lower_precision_settings_do_not_reach_the_results():
    circuit, values = measured(lambda: qml.probs(0)), (rand(40, 4).float(), rand(1, 4, 3).float())
    with double_default():
        expected = on_mixed(circuit, *values)
    with torch.autocast("cpu"):
        torch.testing.assert_close(on_mixed(circuit, *values), expected)
