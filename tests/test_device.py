"""qdp.qubit and qdp.AmplitudeEmbedding, as a PennyLane user meets them."""

import re

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_device_matches, rand
from pennylane import numpy as pnp
from pennylane.devices.tests import get_device_tests
from processes import run_python

import qdp

EMBEDDINGS = pytest.mark.parametrize(
    "embedding", [qml.AmplitudeEmbedding, qdp.AmplitudeEmbedding], ids=["stock", "qdp"]
)


def measure_z(embedding, wires, on="qdp.qubit", **settings):
    @qml.qnode(qml.device(on, wires=3))
    def circuit(features):
        embedding(features, wires, **{"normalize": True, **settings})
        return qml.expval(qml.Z(wires[0]))

    return circuit


@EMBEDDINGS
@pytest.mark.parametrize(
    ("features", "wires", "value", "gradient"),
    [
        ([[3, 4], [4, 3]], [0], [-0.28, 0.28], None),
        ([[1, 2, 2, 4]], [0, 1], [-0.6], None),
        ([1, 2, 2, 4], [1, 2], -0.6, [0.128, 0.256, -0.064, -0.128]),
        ([0.2, 0.4, 0.4, 0.8], [0, 1], -0.6, [0.64, 1.28, -0.32, -0.64]),
    ],
)
def test_known_values_and_gradients(features, wires, value, gradient, embedding, device):
    features = torch.tensor(features, dtype=torch.float32, device=device, requires_grad=True)
    result = measure_z(embedding, wires)(features)
    torch.testing.assert_close(result, torch.tensor(value, device=device))
    if gradient:
        result.backward()
        torch.testing.assert_close(features.grad, torch.tensor(gradient, device=device))


GATES = [qml.RX, qml.RY, qml.RZ, qml.Rot, qml.Hadamard, qml.T, qml.U3, qml.Y]
PAIR_GATES = [qml.CNOT, qml.CNOT, qml.CZ, qml.SWAP, qml.CRX, qml.CRot, qml.IsingXX, qml.IsingZZ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
@pytest.mark.parametrize(
    ("wires", "batch"),
    [(wires, (17, 65, 1, 3)[wires % 4]) for wires in range(1, 13)]
    + [(13, 3), (14, 3), (15, 1), (16, 1)],
)
def test_random_circuits(wires, batch, dtype, device):
    def circuit(features, angles, weights):
        rng = np.random.default_rng(wires)
        qml.AmplitudeEmbedding(features, rng.permutation(wires).tolist(), pad_with=0.25)
        for _ in range(30):
            gate = rng.choice(GATES + PAIR_GATES * (wires > 1))
            table = angles if rng.random() < 0.3 else weights
            parameters = [table[..., rng.integers(9)] for _ in range(gate.num_params)]
            gate(*parameters, wires=rng.permutation(wires)[: gate.num_wires].tolist())
        word = qml.prod(*(rng.choice([qml.X, qml.Y, qml.Z])(w) for w in range(0, wires, 3)))
        return qml.expval(word), qml.expval(qml.Z(wires - 1)), qml.probs(range(0, wires, 5))

    values = rand(batch, 2**wires - wires // 2), rand(batch, 9, seed=1), rand(9, seed=2)
    assert_device_matches(circuit, *values, wires=wires, dtype=dtype, device=device)


def entangled(features, weights):
    qml.AmplitudeEmbedding(features, range(3), normalize=True)
    qml.StronglyEntanglingLayers(weights, range(3))
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    "settings",
    [
        {"diff_method": "backprop"},
        {"diff_method": "adjoint"},
        {"diff_method": "adjoint", "device_vjp": True},
        {"diff_method": "parameter-shift"},
        {"diff_method": "best", "max_diff": 2},
    ],
    ids=str,
)
def test_every_diff_method_gives_the_same_gradient(settings):
    def gradient(name, **settings):
        weights = rand(1, 3, 3).requires_grad_()
        qml.QNode(entangled, qml.device(name, wires=3), **settings)(rand(8), weights).backward()
        return weights.grad

    torch.testing.assert_close(gradient("qdp.qubit", **settings), gradient("default.qubit"))


def test_a_batch_is_one_execution():
    device = qml.device("qdp.qubit", wires=3)
    with qml.Tracker(device) as tracker:
        qml.QNode(entangled, device, diff_method="adjoint")(rand(9, 8), rand(2, 3, 3))
    assert tracker.totals["simulations"] == 1


@pytest.mark.parametrize(
    ("features", "weights", "result"),
    [
        (torch.float32, torch.float32, torch.float32),
        (torch.float32, torch.float64, torch.float64),
        (torch.complex128, torch.float32, torch.float64),
        (torch.float16, torch.float16, torch.float32),
    ],
)
def test_the_widest_precision_wins(features, weights, result):
    circuit = qml.QNode(entangled, qml.device("qdp.qubit"))
    assert circuit(rand(8).to(features), rand(1, 3, 3).to(weights)).dtype is result


def test_numpy_in_gives_doubles_out():
    arguments = rand(2, 8).numpy(), rand(1, 3, 3).numpy()
    results = [
        qml.QNode(entangled, qml.device(n))(*arguments) for n in ("qdp.qubit", "default.qubit")
    ]
    assert type(results[0]) is np.ndarray and results[0].dtype == np.float64
    np.testing.assert_allclose(*results, atol=1e-12)


def test_the_autograd_interface_to_second_order():
    def circuit(x, c):
        qml.RX(x[0], 0)
        qml.CRY(x[1] * x[0], [0, 1])
        return qml.expval(qml.Hamiltonian(c, [qml.Z(1), qml.Y(0)])), qml.state()

    def derivatives(name):
        def cost(x, c):
            energy, state = qml.QNode(circuit, qml.device(name, wires=2))(x, c)
            return energy + pnp.imag(state[3] * (1 + 2j)) ** 2

        x, c = pnp.array([0.4, 1.1]), pnp.array([0.3, -2.0])
        hessian = qml.jacobian(qml.grad(lambda x: cost(x, c.numpy())))(x)
        return np.concatenate([*qml.grad(cost)(x, c), hessian.flatten()])

    np.testing.assert_allclose(derivatives("qdp.qubit"), derivatives("default.qubit"), atol=1e-10)


def test_a_hessian_in_torch():
    def hessian(name):
        circuit = qml.QNode(entangled, qml.device(name))
        return torch.autograd.functional.hessian(circuit, (rand(8), rand(1, 3, 3)))

    torch.testing.assert_close(hessian("qdp.qubit"), hessian("default.qubit"))


def test_jax_gets_gradients_under_jit():
    jax = pytest.importorskip("jax")

    def gradients(name):
        circuit = qml.QNode(entangled, qml.device(name, wires=3))
        arrays = (jax.numpy.asarray(t.float().numpy()) for t in (rand(2, 8), rand(1, 3, 3)))
        return jax.jit(jax.grad(lambda *a: circuit(*a).sum(), (0, 1)))(*arrays)

    for ours, theirs in zip(gradients("qdp.qubit"), gradients("default.qubit"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_clear_errors_for_devices_batches_and_wires():
    circuit = qml.QNode(entangled, qml.device("qdp.qubit"))
    with pytest.raises(ValueError, match="different devices: cpu and meta"):
        circuit(rand(8).requires_grad_(), torch.ones(1, 3, 3, device="meta"))
    with pytest.raises(ValueError, match="batch sizes 2 and 5"):
        circuit(rand(2, 8), rand(5, 1, 3, 3))
    with pytest.raises(ValueError, match=r"uses 31 wires, all of whose state .* is 30"):
        qml.QNode(qml.state, qml.device("qdp.qubit", wires=31))()


def test_idle_wires_cost_nothing():
    @qml.qnode(qml.device("qdp.qubit", wires=100))
    def circuit():
        qml.X(99)
        return qml.expval(qml.Z(99))

    assert circuit() == -1


@pytest.mark.parametrize("on", ["qdp.qubit", "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("kind", [torch.tensor, np.array, list])
def test_qdps_embedding_means_the_same_on_any_device(kind, on):
    features = kind([[1.0, 2.0, 2.0], [2.0, 3.0, 6.0]])
    actual = measure_z(qdp.AmplitudeEmbedding, [2, 0], on, pad_with=0.5)(features)
    expected = measure_z(qml.AmplitudeEmbedding, [2, 0], "default.qubit", pad_with=0.5)(features)
    assert type(actual) is type(expected)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("on", ["qdp.qubit", "lightning.qubit"])
@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ([[3.0, 4.0], [0.0, 0.0]], {}, "row 1 is all zeros"),
        ([3.0, 4.0], {"normalize": False}, "row 0 has norm 5"),
        ([1.0], {}, "pad_with=0.0"),
        ([1.0, 2.0, 3.0], {}, "3 features need 2 wires"),
        ([[[1.0, 2.0]]], {}, "Flatten"),
    ],
)
def test_qdps_embedding_refuses_bad_features(features, settings, message, on):
    with pytest.raises(ValueError, match=message):
        measure_z(qdp.AmplitudeEmbedding, [0], on, **settings)(torch.tensor(features))


def test_nan_input_gradients_on_another_device_point_to_qdp_qubit():
    features = torch.tensor([1.0, 2.0], dtype=torch.float64, requires_grad=True)
    result = measure_z(qdp.AmplitudeEmbedding, [0, 1, 2], "lightning.qubit", pad_with=0.0)(features)
    with pytest.raises(ValueError, match=r"NaN.*qdp\.qubit"):
        result.backward()


@pytest.mark.parametrize("shots", ["None", "20000"])
@pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
@pytest.mark.slow
def test_pennylanes_own_device_suite(name, shots, tmp_path, monkeypatch, request):
    """As `pl-device-test` runs it."""
    if (name, shots) == ("qdp.qubit", "None"):
        request.getfixturevalue("default_xla")
    monkeypatch.chdir(tmp_path)
    suite = [get_device_tests(), f"--device={name}", f"--shots={shots}", "--no-flaky-report"]
    output = run_python("-m", "pytest", *suite, "-q", "-p", "no:cacheprovider").stdout
    summary = output.strip().splitlines()[-1]
    assert not re.search(r"\d (failed|error)", summary), output[-5000:]
    assert int(re.search(r"(\d+) passed", summary)[1]) > (400 if shots == "None" else 370)
