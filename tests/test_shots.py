"""Finite shots on both devices. Each seed is fixed, and each bound about five standard errors."""

import math
import warnings
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import rand
from pennylane import X, Y, Z
from pennylane.exceptions import DeviceError

import qdp
from qdp.circuits.shots.estimator import Estimator
from qdp.circuits.shots.shift_rules import untied
from qdp.circuits.structure import Angles, Node, Outputs, Structure
from qdp.nn import QuantumLayer
from qdp.pennylane.operations.gates import RULES

DEVICES = pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
MANY = 10**10  # Five standard errors are then 5e-5 a result.
_HERMITIAN = np.array([[1, 2j, 0, 1], [-2j, 0, 1, 0], [0, 1, -1, 0], [1, 0, 0, 2]]) / 3


def qnode(circuit, name="qdp.qubit", shots=1000, seed=0, **settings):
    device = (
        qml.device(name, seed=seed, readout_prob=settings.pop("readout"))
        if "readout" in settings
        else qml.device(name, seed=seed)
    )
    return qml.QNode(circuit, device, shots=shots, **settings)


def model(measure, name="qdp.qubit"):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), "Y")
        if name == "qdp.mixed":
            qml.AmplitudeDamping(0.2, 0)
            qml.DepolarizingChannel(0.1, 2)
        qml.StronglyEntanglingLayers(weights, range(3))
        qml.CRX(weights[0, 0, 0], [2, 0])
        qml.RY(2 * weights[0, 0, 0], 1)
        return measure()

    return circuit


def trained(*values):
    return [value.requires_grad_() for value in values]


def flat(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return torch.cat([part.reshape(-1) for part in parts])


def with_gradients(function, values):
    found = flat(function(*values))
    weights = rand(len(found), seed=5).to(found) / (3 * len(found)) ** 0.5
    return [found, *torch.autograd.grad(found @ weights, values)]


@pytest.fixture
def estimates(monkeypatch):
    """The batch size of each call of the estimator."""
    sizes, usual = [], Estimator.__call__
    monkeypatch.setattr(Estimator, "__call__", lambda e, a: sizes.append(e._size) or usual(e, a))
    return sizes


MEASUREMENTS = {
    "word": lambda: qml.expval(X(0) @ Y(2)),
    "words": lambda: [qml.expval(obs) for obs in (Z(0), X(1) @ Z(0), Y(1), Z(2), qml.I(0))],
    "sum": lambda: qml.expval(0.5 * Z(0) @ Z(1) - X(0) + qml.Hermitian(_HERMITIAN, [2, 1]) + 1),
    "variances": lambda: [qml.var(X(1)), qml.var(Z(0) + 0.5 * X(0) @ X(2)), qml.var(qml.H(1))],
    "probabilities": lambda: [qml.probs([2, 0]), qml.probs(op=Y(1) @ X(0)), qml.probs()],
    "projector": lambda: qml.expval(qml.Projector([1, 0], [2, 0])),
}


@DEVICES
@pytest.mark.parametrize("measure", MEASUREMENTS)
def test_many_shots_give_the_exact_values_and_gradients(measure, name, device, estimates):
    circuit = model(MEASUREMENTS[measure], name)
    values = trained(rand(2, 3).to(device), rand(1, 3, 3).to(device))
    found, expected = (with_gradients(qnode(circuit, name, n), values) for n in (MANY, None))
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
    assert not torch.equal(found[0], expected[0])
    assert len(estimates) > 2


def test_many_wires_in_another_basis():
    def circuit(weights):
        qml.StronglyEntanglingLayers(weights, range(6))
        return [qml.expval(X(wire) if wire % 2 else Y(wire)) for wire in range(6)]

    values = trained(rand(1, 6, 3))
    found, expected = (with_gradients(qnode(circuit, shots=n), values) for n in (MANY, None))
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


def test_readout_error_with_shots():
    circuit = model(lambda: [m() for m in (MEASUREMENTS["word"], MEASUREMENTS["sum"])], "qdp.mixed")
    values = trained(rand(3), rand(1, 3, 3))
    found, expected = (
        with_gradients(qnode(circuit, "qdp.mixed", n, readout=0.1), values) for n in (MANY, None)
    )
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


@pytest.mark.parametrize("is_controlled", [False, True], ids=["plain", "controlled"])
@pytest.mark.parametrize("kind", [k for k in RULES if k.num_params], ids=lambda k: k.__name__)
def test_each_gates_rule_is_right_and_has_as_many_shifts_as_pennylanes(kind, is_controlled):
    wires = tuple(range(kind.num_wires or 2))

    def gate(angles):
        op = kind(*angles, wires=wires)
        return qml.ctrl(op, 4) if is_controlled else op

    def circuit(angles):
        qml.StronglyEntanglingLayers(rand(1, 5, 3).numpy(), range(5))
        gate(angles)
        qml.StronglyEntanglingLayers(rand(1, 5, 3, seed=1).numpy(), range(5))
        return qml.expval(X(0) @ Y(4))

    values = trained(rand(kind.num_params))
    found, expected = (with_gradients(qnode(circuit, shots=n), values) for n in (MANY, None))
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
    is_known = kind not in (qml.GlobalPhase, qml.PSWAP, qml.MultiRZ)
    if is_known and (kind.num_params == 1 or not is_controlled):
        node = Node(
            RULES[kind], wires, ((4, 1),) * is_controlled, (Angles(1, range(kind.num_params)),)
        )
        _, (uses,) = untied(Structure(5, (), None, (node,), Outputs()))
        theirs = gate([0.1] * kind.num_params).parameter_frequencies
        assert [len(rule) for rule in uses.rules] == [2 * len(each) for each in theirs]


@DEVICES
def test_estimates_and_gradients_have_hardwares_mean_and_spread(name):
    """Each sample is one experiment. The angle is used twice, and ⟨Z⟩ is cos 2x."""

    def circuit(x):
        qml.RY(x, 0)
        qml.RY(x, 0)
        qml.RX(x, 1)  # It cannot change the result, but its shifts have noise too.
        return qml.expval(Z(0))

    shots, count, angle = 100, 20_000, 0.4
    (x,) = trained(torch.full((count,), angle))
    values = qnode(circuit, name, shots)(x)
    (slopes,) = torch.autograd.grad(values.sum(), x)
    sin, cos = math.sin(2 * angle), math.cos(2 * angle)
    for found, mean, variance in (values, cos, sin**2), (slopes, -2 * sin, cos**2 + sin**2 / 2):
        assert found.mean().item() == pytest.approx(mean, abs=5 * (variance / shots / count) ** 0.5)
        assert found.var().item() == pytest.approx(variance / shots, rel=5 * (2 / count) ** 0.5)
    assert abs(np.corrcoef(values.detach(), slopes)[0, 1]) < 5 / count**0.5


@pytest.mark.slow
def test_a_weights_gradient_has_the_spread_that_default_qubit_gives():
    def circuit(weights):
        qml.Hadamard(0)
        qml.CRY(weights[0], [0, 1])
        qml.RX(weights[1], 1)
        return qml.expval(Z(1) + X(0))

    (weights,) = trained(torch.tensor([0.9, 0.3]))
    ours, theirs = qdp.jit(qnode(circuit, shots=50)), qnode(circuit, "default.qubit", 50)
    found, expected = (
        torch.stack([torch.autograd.grad(f(weights), weights)[0] for _ in range(count)])
        for f, count in ((ours, 2000), (theirs, 300))
    )
    torch.testing.assert_close(found.std(0), expected.std(0), rtol=5 / 520**0.5, atol=0)
    assert ((found.mean(0) - expected.mean(0)).abs() < 5 * found.std(0) / 260**0.5).all()


@DEVICES
def test_inputs_behind_a_linear_layer(name, estimates):
    def circuit(inputs):
        qml.RY(inputs[:, 0], 0)
        return qml.expval(Z(0))

    layer, x = QuantumLayer(qnode(circuit, name, 40_000), {}), torch.linspace(-3, 3, 9)[:, None]
    linear = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(linear.weight)
    (slopes,) = torch.autograd.grad(layer(linear(x.requires_grad_())).sum(), x)
    torch.testing.assert_close(slopes, -x.sin(), atol=5 / 80_000**0.5, rtol=0)
    assert estimates == [9, 18]


@DEVICES
@pytest.mark.parametrize("kind", ["padded", "pad_with", "complex", "two", "shared"])
def test_amplitudes_have_a_gradient(kind, name):
    def circuit(inputs, weights):
        if kind == "two":
            qml.AmplitudeEmbedding(inputs[:, 1:], [2], normalize=True)
        rows = inputs[0] if kind == "shared" else inputs
        qdp.AmplitudeEmbedding(rows, [1, 0], pad_with=0.5 * (kind == "pad_with"))
        return model(MEASUREMENTS["word"], name)(inputs.real, weights)

    inputs = rand(2, 3) + 1j * rand(2, 3, seed=1) if kind == "complex" else rand(2, 3)
    values = trained(inputs, rand(1, 3, 3))
    found, expected = (with_gradients(qnode(circuit, name, n), values) for n in (MANY, None))
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)


def test_shifts_in_chunks(monkeypatch, estimates):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, range(3), normalize=True)
        return model(MEASUREMENTS["word"])(np.zeros(3), weights)

    monkeypatch.setattr("qdp.circuits.shots.estimator._CHUNK_BYTES", 5000)
    run = [partial(qnode(circuit, shots=n), rand(4, 8)) for n in (MANY, None)]
    found, expected = (with_gradients(f, trained(rand(1, 3, 3))) for f in run)
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
    assert len(estimates) > 3
    assert set(estimates) == {4, 20}


def test_strengths_are_shifted_where_hardware_could_and_refused_elsewhere():
    def circuit(p, channel):
        qml.RY(1.0, 0)
        channel(p, 0)
        return qml.expval(Z(0))

    (p,) = trained(torch.tensor([0.3, 0.1]))
    qnode(circuit, "qdp.mixed", MANY)(p, qml.DepolarizingChannel).sum().backward()
    torch.testing.assert_close(p.grad, torch.full((2,), -4 / 3 * math.cos(1)), atol=1e-4, rtol=0)
    with pytest.raises(DeviceError, match="AmplitudeDamping on wire 0 has no parameter-shift rule"):
        qnode(circuit, "qdp.mixed")(p, qml.AmplitudeDamping).sum().backward()


def test_trained_coefficients_matrices_and_recipes(estimates):
    def circuit(angles, coefficients):
        qml.RX(angles[0], 0)
        qml.SpecialUnitary(angles, 0)
        return qml.expval(coefficients[0] * Z(0) + coefficients[1] * Y(0))

    values = trained(rand(3) / 3, rand(2, seed=1))
    frozen = [partial(qnode(circuit, shots=n), values[0].detach()) for n in (MANY, None)]
    torch.testing.assert_close(*(with_gradients(f, values[1:]) for f in frozen), atol=1e-3, rtol=0)
    found, expected = (
        with_gradients(partial(qnode(circuit, shots=n), coefficients=[1.0, 0.5]), values[:1])
        for n in (MANY, None)
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)

    def doubled(x):
        qml.RY(x, 0).grad_recipe = ([[1, 1, math.pi / 2], [-1, 1, -math.pi / 2]],)
        return qml.expval(Z(0))

    (x,) = trained(torch.tensor(1.0))
    qnode(doubled, shots=MANY)(x).backward()
    assert x.grad.item() == pytest.approx(-2 * math.sin(1), abs=1e-3)


@DEVICES
def test_second_derivatives_and_torch_func(name):
    def circuit(x):
        qml.RY(x, 0)
        qml.RX(x, 0)
        return qml.expval(Z(0))

    function, x = qnode(circuit, name, MANY), torch.tensor([0.3, 1.1], dtype=torch.float64)
    close = partial(torch.testing.assert_close, atol=1e-3, rtol=0)
    hessian = torch.autograd.functional.hessian(lambda x: function(x).sum(), x)
    close(hessian, torch.diag(-2 * (2 * x).cos()))
    close(torch.func.vmap(torch.func.grad(function))(x), -(2 * x).sin())
    close(torch.func.jvp(function, (x,), (torch.ones_like(x),))[1], -(2 * x).sin())


@DEVICES
def test_autograd(name):
    circuit, weights = model(MEASUREMENTS["word"], name), qml.numpy.array(rand(1, 3, 3).numpy())
    inputs = qml.numpy.array(rand(2, 3).numpy())
    found, expected = (qml.jacobian(qnode(circuit, name, n))(inputs, weights) for n in (MANY, None))
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=3e-4)


@DEVICES
def test_autograds_second_derivatives(name):
    circuit, weights = model(MEASUREMENTS["word"], name), rand(1, 3, 3).numpy()
    found, expected = (
        qml.jacobian(qml.grad(partial(qnode(circuit, name, n), weights=weights)))(qml.numpy.ones(3))
        for n in (MANY, None)
    )
    np.testing.assert_allclose(found, expected, atol=3e-4)


def bell(measure):
    def circuit(x):
        qml.RY(x, "a")
        qml.CNOT(["a", "b"])
        qml.X("c")
        return measure()

    return circuit


SINGLE_SHOTS = {
    "bits": lambda: qml.sample(wires=["c", "a"]),
    "all bits": lambda: qml.sample(),
    "one bit": lambda: qml.sample(wires="a"),
    "values": lambda: qml.sample(2 * X("a") @ X("b")),
    "hermitian": lambda: qml.sample(qml.Hermitian(_HERMITIAN, ["a", "c"])),
    "projector": lambda: qml.sample(qml.Projector([1], "a")),
    "typed": lambda: qml.sample(Z("a"), dtype="int8"),
    "mixture": lambda: (qml.expval(Z("a")), qml.sample(wires="b"), qml.probs(["a", "b"])),
}


@DEVICES
@pytest.mark.parametrize("shots", [6, [5, (3, 2)]], ids=["shots", "vector"])
@pytest.mark.parametrize("x", [1.0, [1.0, 2.0]], ids=["one", "batch"])
@pytest.mark.parametrize("measure", SINGLE_SHOTS)
def test_shapes_and_dtypes_are_default_qubits(measure, x, shots, name):
    def described(result):
        if isinstance(result, tuple):
            return tuple(map(described, result))
        return type(result), tuple(result.shape), result.dtype

    circuit = bell(SINGLE_SHOTS[measure])
    for value in (np.array(x), torch.tensor(x, requires_grad=True)):
        expected = described(qnode(circuit, "default.qubit", shots)(value))
        assert described(qnode(circuit, name, shots)(value)) == expected
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        traced = qdp.jit(qnode(circuit, name, shots))
        assert [described(traced(value)) for _ in range(3)] == [expected] * 3


@DEVICES
def test_measurements_that_share_a_basis_share_their_shots(name):
    def measure():
        words = qml.expval(Z("a")), qml.sample(Z("a")), qml.sample(Z("b") @ Z("c"))
        return (
            *words,
            qml.sample(wires=["b", "c"]),
            qml.counts(wires=["a", "b"]),
            qml.sample(X("a")),
        )

    mean, a, b, bits, counts, across = qnode(bell(measure), name, 4000)(1.0)
    assert mean == pytest.approx(a.mean(), abs=1e-12)
    assert mean == pytest.approx(math.cos(1), abs=5 / 4000**0.5)
    assert (a == -b).all()
    assert (bits == np.stack([a < 0, np.ones(4000)], 1)).all()
    assert counts == {"00": (a > 0).sum(), "11": (a < 0).sum()}
    # They come in no order, and are independent of the other basis's.
    for other in (np.roll(a, 1), across):
        assert abs(np.corrcoef(a, other)[0, 1]) < 5 / 4000**0.5


def test_what_cannot_happen_is_never_drawn():
    def circuit(x):
        for sign in (1, -1):
            qml.RX(sign * x, 0)
        return qml.expval(Z(0)), qml.probs(0)

    for name in ("qdp.qubit", "qdp.mixed"):
        mean, chances = qnode(circuit, name, MANY)(rand(200, dtype=torch.float32))
        assert (mean == 1).all()
        assert (chances[:, 1] == 0).all()


@pytest.mark.parametrize(
    "name", ["qdp.qubit", "qdp.mixed", "default.qubit", "default.mixed", "lightning.qubit"]
)
def test_a_layer_is_traced_and_its_seed_gives_the_same_training(name, estimates):
    def history(seed):
        torch.manual_seed(0)
        circuit = qnode(model(lambda: qml.expval(Z(0)), name), name, 100, seed)
        layer, found = QuantumLayer(circuit, {"weights": (1, 3, 3)}), []
        for _ in range(6):
            output = layer(rand(4, 3, dtype=torch.float32))
            found += [output, *torch.autograd.grad(output.sum(), layer.weights)]
        return torch.cat([item.flatten() for item in found]).view(6, -1)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first, again, other = history(1), history(1), history(2)
    assert first.equal(again)
    assert not first.equal(other)
    assert len(first.unique(dim=0)) == 6
    assert len(estimates) == 3 * 6 * 3  # The run, its shifts, and those that are idle.


@pytest.mark.parametrize("x", [1.0, [1.0, 0.0]], ids=["one", "batch"])
def test_counts_are_traced(x):
    calls = []

    def measure():
        return qml.counts(wires=["a", "b"], all_outcomes=True), qml.counts(Z("c"))

    circuit = qnode(bell(measure), shots=500)
    traced, usual = qdp.jit(circuit), qdp.tracing.record.trace.Recording.__init__
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("error")
        patch.setattr(
            "qdp.tracing.record.trace.Recording.__init__", lambda *a: calls.append(1) or usual(*a)
        )
        found = [traced(torch.tensor(x)) for _ in range(4)]
    assert len(calls) <= 2
    pairs, signs = (part if x == 1.0 else part[0] for part in found[-1])
    assert signs == {-1.0: 500}
    assert list(pairs) == ["00", "01", "10", "11"]
    assert pairs["11"] == pytest.approx(500 * math.sin(0.5) ** 2, abs=47)
    assert found[-1] != found[-2]


@DEVICES
def test_classical_shadows_beside_other_measurements(name):
    def measure():
        return qml.expval(Z("c")), qml.shadow_expval(Z("a")), qml.classical_shadow(["a"])

    parts = qnode(bell(measure), name, [2000, 10])(np.array([1.0, 3.0]))
    certain, estimate, shadow = parts[0]
    np.testing.assert_allclose(certain, -1)
    np.testing.assert_allclose(estimate, np.cos([1, 3]), atol=5 * (3 / 2000) ** 0.5)
    assert (shadow.shape, parts[1][2].shape) == ((2, 2, 2000, 1), (2, 2, 10, 1))


def test_bad_states_give_no_samples():
    with pytest.raises(ValueError, match="probabilities that are NaN"):
        qnode(bell(qml.sample))(math.nan)
    assert math.isnan(qnode(bell(lambda: qml.expval(Z("a"))))(math.nan))

    def shrunk():
        qml.QubitUnitary(np.eye(2) / 2, 0)
        return qml.expval(X(0))

    with pytest.raises(ValueError, match=r"do not sum to 1, but to 0\.25"):
        qnode(shrunk)()


def test_a_tracker_counts_every_shifted_circuit():
    circuit, (x,) = qnode(bell(lambda: qml.expval(Z("a"))), shots=10), trained(torch.tensor(1.0))
    with qml.Tracker(circuit.device) as tracker:
        circuit(x).backward()
    assert (tracker.totals["executions"], tracker.totals["shots"]) == (3, 30)


def test_compiling_keeps_the_draws_fresh_and_exporting_is_refused():
    layer = QuantumLayer(qnode(model(lambda: qml.expval(Z(0)))), {"weights": (1, 3, 3)})
    compiled, inputs = torch.compile(layer, backend="aot_eager"), rand(4, 3, dtype=torch.float32)
    assert not compiled(inputs).equal(compiled(inputs))
    with pytest.raises(ValueError, match="shots cannot be exported"):
        torch.export.export(layer, (inputs,))


@DEVICES
@pytest.mark.parametrize("shots", [None, 5])
def test_an_empty_batch(name, shots):
    def measure():
        return qml.probs([0, 1]), qml.expval(X(0)), qml.sample() if shots else qml.density_matrix(0)

    inputs, weights = trained(rand(0, 3), rand(1, 3, 3))
    chances, means, last = qnode(model(measure, name), name, shots)(inputs, weights)
    assert (chances.shape, last.shape) == ((0, 4), (0, 5, 3) if shots else (0, 2, 2))
    assert not torch.autograd.grad(means.sum(), weights)[0].any()


@DEVICES
@pytest.mark.parametrize("extra", [0, 3], ids=["by products", "by a change of basis"])
def test_words_that_share_shots_have_hardwares_covariance(name, extra):
    words = [X(0) @ Y(1), Y(1) @ Z(2) @ X(3), X(0) @ Z(2) @ X(3), Z(2) @ Y(4), X(5) @ Z(6)]
    words += [X(0), Y(4), Z(6)][:extra]
    weights, shots = rand(2, 7, 3).numpy() / 3, 50

    def circuit(angles, observables):
        qml.RY(angles, 0)
        qml.StronglyEntanglingLayers(weights, range(7))
        return list(map(qml.expval, observables))

    exact = partial(qml.QNode(circuit, qml.device("default.qubit")), 1.0)
    means = np.array(exact(words))
    pairs = np.reshape(exact([(a @ b).simplify() for a in words for b in words]), (len(words), -1))
    found = np.array(qnode(circuit, name, shots)(np.ones(20_000), words))
    np.testing.assert_allclose(found.mean(1), means, atol=5e-3)
    np.testing.assert_allclose(np.cov(found) * shots, pairs - np.outer(means, means), atol=0.04)
    assert abs(pairs - np.outer(means, means) - np.eye(len(words))).max() > 0.15


def test_a_long_hamiltonian_needs_no_states(monkeypatch):
    rng = np.random.default_rng(0)
    letters = rng.choice(list("XYZ"), (300, 10)).tolist()
    words = [qml.pauli.PauliWord(dict(enumerate(each))).operation() for each in letters]
    total = qml.Hamiltonian(rng.normal(size=300), words)

    def circuit(weights):
        qml.StronglyEntanglingLayers(weights, range(10))
        return qml.expval(total)

    monkeypatch.delattr("qdp.circuits.pure.readings.PureReadings.probabilities_in")
    values = trained(rand(1, 10, 3))
    actual, exact = (with_gradients(qnode(circuit, shots=n), values) for n in (MANY, None))
    torch.testing.assert_close(actual, exact, atol=1e-3, rtol=0)


@pytest.mark.parametrize("library", ["numpy", "jax"])
def test_counts_of_very_many_shots_are_exact_and_small(library):
    def circuit(angle):
        qml.RY(angle, 0)
        qml.X(1)
        return qml.counts(all_outcomes=True), qml.counts(Z(0) @ Z(1))

    angle = 1.0 if library == "numpy" else pytest.importorskip("jax").numpy.array(1.0)
    outcomes, signs = qnode(circuit, shots=10**12 + 1)(angle)
    assert sum(outcomes.values()) == 10**12 + 1
    assert outcomes == {"00": 0, "01": signs[-1], "10": 0, "11": signs[1]}
    assert signs[1] / 10**12 == pytest.approx(math.sin(0.5) ** 2, abs=1e-5)


@pytest.mark.parametrize("shots", [3, 1000])
def test_counts_of_equal_eigenvalues_are_added(shots):
    def circuit():
        qml.Hadamard(0)
        qml.Hadamard(1)
        return qml.measurements.CountsMP(
            eigvals=np.array([5.0, 5, 5, 7]), wires=qml.wires.Wires([0, 1])
        )

    assert sum(qnode(circuit, shots=shots)().values()) == shots
