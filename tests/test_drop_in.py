"""Code that works on PennyLane's simulators must survive the change of the device's name."""

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import X, Z

import qdp
from qdp.backends.memory import format_bytes


@pytest.mark.parametrize("level", [0, 1, 2, 3, 4, "top", "user", "gradient", "device"])
@pytest.mark.parametrize("has_transform", [False, True], ids=["plain", "transformed"])
def test_noise_at_a_level_sees_the_gates_that_default_mixed_has_there(level, has_transform):
    def circuit(weights):
        qml.AngleEmbedding(weights[0, 0], range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(Z(0))

    def noisy(name):
        qnode = qml.QNode(circuit, qml.device(name, wires=3))
        qnode = qml.transforms.cancel_inverses(qnode) if has_transform else qnode
        channel = qml.noise.partial_wires(qml.DepolarizingChannel, 0.1)
        model = qml.NoiseModel({qml.noise.op_in([qml.CNOT, qml.RX]): channel})
        return qml.add_noise(qnode, model, level=level)

    weights = np.linspace(0.1, 1, 9).reshape(1, 3, 3)
    expected = noisy("default.mixed")(weights)
    assert noisy("qdp.mixed")(weights) == pytest.approx(expected, abs=1e-10)
    traced = qdp.jit(noisy("qdp.mixed"))
    for _ in range(3):
        assert traced(torch.tensor(weights)).item() == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("array", [qml.numpy.array, torch.tensor])
def test_quantum_fisher_needs_no_spare_wire(array):
    @qml.qnode(qml.device("qdp.qubit", wires=1))
    def circuit(angles):
        qml.RY(angles[0], 0)
        qml.RZ(angles[1], 0)
        return qml.expval(Z(0))

    found = qml.gradients.quantum_fisher(circuit)(array([1.0, 0.4], requires_grad=True))
    np.testing.assert_allclose(qml.math.unwrap([found])[0], np.diag([1, 0.7081]), atol=1e-4)


@pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
def test_another_simulators_options_are_taken_or_refused_with_the_remedy(name):
    assert qml.device(name, max_workers=None, mcmc=False, batch_obs=False).name == name
    with pytest.raises(TypeError, match=r"does not take c_dtype.*float32"):
        qml.device(name, c_dtype=np.complex64)
    with pytest.raises(TypeError, match=r"does not take max_workers.*set_num_threads"):
        qml.device(name, max_workers=2)
    with pytest.raises(TypeError, match="has no option colour"):
        qml.device(name, colour="red")


@pytest.mark.parametrize(
    "name", ["qdp.qubit", "qdp.mixed", "default.qubit", "default.mixed", "lightning.qubit"]
)
def test_our_templates_under_the_decomposition_graph(name):
    angles = qdp.synthesize(np.array([[1.0, 2, 2, 4]]), layers=1)[0][0]

    @qml.qnode(qml.device(name, wires=4))
    def circuit(features):
        qdp.AmplitudeEmbedding(features, [0, 1], pad_with=0.0)
        qdp.ShallowEmbedding(np.asarray(angles), [2, 3])
        return qml.probs([0, 1]), qml.probs([2, 3])

    qml.decomposition.enable_graph()
    try:
        padded, loaded = circuit(np.array([1.0, 2, 2]))
    finally:
        qml.decomposition.disable_graph()
    np.testing.assert_allclose(padded, np.array([1, 4, 4, 0]) / 9, atol=1e-10)
    np.testing.assert_allclose(loaded, np.array([1, 4, 4, 16]) / 25, atol=1e-5)


@pytest.mark.parametrize("name", ["qdp.qubit", "default.qubit"])
@pytest.mark.parametrize("array", [np.array, qml.numpy.array, torch.tensor])
def test_the_embedding_holds_the_features_that_it_was_given(array, name):
    @qml.qnode(qml.device(name))
    def circuit(features):
        qdp.AmplitudeEmbedding(features, 0, normalize=True)
        features += 1
        return qml.expval(Z(0))

    assert float(circuit(array([0.3, 0.4]))) == pytest.approx(-0.28, abs=1e-6)


def test_a_layer_holds_them_too():
    @qml.qnode(qml.device("qdp.qubit"))
    def circuit(inputs):
        features = inputs.clone()
        qdp.AmplitudeEmbedding(features, 0, normalize=True)
        features += 1
        return qml.expval(Z(0))

    layer = qdp.nn.QuantumLayer(circuit, {})
    found = [layer(torch.tensor([0.3, 0.4])).item() for _ in range(21)]
    assert found == pytest.approx([-0.28] * 21, abs=1e-6)


MEASUREMENTS = {
    "probs": (20, None, qml.probs),
    "probs in a basis": (20, None, lambda: qml.probs(op=qml.prod(*map(X, range(20))))),
    "marginal": (14, None, qml.probs),
    "state": (20, None, qml.state),
    "density matrix": (12, None, lambda: qml.density_matrix(range(12))),
    "sampled probs": (20, 10, qml.probs),
    "samples": (4, 10**7, qml.sample),
}


@pytest.mark.parametrize("array", [np.zeros, torch.zeros])
@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_results_that_cannot_fit_are_refused_before_any_work(kind, array, kernel_runs):
    wires, shots, measure = MEASUREMENTS[kind]

    @qml.qnode(qml.device("qdp.qubit", wires=wires), shots=shots)
    def circuit(x):
        for wire in range(wires):
            qml.RY(x, wire)
        return measure()

    rows = array(10_000_000 if wires == 14 else 100_000)
    with pytest.raises(MemoryError, match=r"needs? [\d.]{1,6} [GTP]iB"):
        circuit(rows)
    assert not kernel_runs


def test_sizes_are_readable():
    sizes = [format_bytes(count) for count in (1023, 3 << 29, 1 << 55, 1 << 200)]
    assert sizes == ["1023 bytes", "1.5 GiB", "32.0 PiB", "over 1,000 EiB"]
