"""Every kind of measurement has default.qubit's values, gradients and shapes."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import assert_device_matches, assert_layer_matches, rand
from pennylane import X, Y, Z
from scipy.stats import unitary_group

UNITARIES = {wires: unitary_group.rvs(1 << wires, random_state=wires) for wires in (1, 2, 4)}


def hermitian(wires):
    return UNITARIES[wires] + UNITARIES[wires].conj().T


def symmetric(c):
    return c.view(2, 2) + c.view(2, 2).T


OBSERVABLES = {
    "word": lambda c: X(0) @ Y(3) @ Z(1),
    "two Ys": lambda c: Y(0) @ Y(2),
    "identity": lambda c: qml.Identity(1),
    "Hadamard": lambda c: qml.Hadamard(2) @ Z(0),
    "scaled": lambda c: -2.5 * Y(1),
    "sum": lambda c: X(0) @ Z(1) + 0.5 * Y(0) - 2 * Z(3) + qml.Identity(0),
    "Hermitian": lambda c: qml.Hermitian(hermitian(2), [3, 1]),
    "wide Hermitian": lambda c: qml.Hermitian(hermitian(4), [3, 1, 0, 2]),
    "Hermitian in a product": lambda c: qml.Hermitian(hermitian(1), 2) @ X(0),
    "basis projector": lambda c: qml.Projector([1, 0], [2, 0]),
    "state projector": lambda c: qml.Projector(np.arange(16) * 1j / 1240**0.5, [2, 0, 3, 1]),
    "projector in a sum": lambda c: qml.Projector([1, 0, 0, 1], [2, 0, 1, 3]) + 0.5 * X(0),
}
TRAINABLE = {
    "Hamiltonian": lambda c: qml.Hamiltonian(c, [Z(0), X(1) @ X(2), Y(3), Z(0) @ Z(2)]),
    "dot": lambda c: qml.dot(c[:2] ** 2, [Z(0) @ Y(1), X(1)]),
    "nested scalars": lambda c: qml.s_prod(c[0], qml.s_prod(c[1], Z(0)) + X(2)),
    "Hermitian": lambda c: qml.Hermitian(symmetric(c), 2),
}
OTHERS = {
    "probs": lambda c: qml.probs([3, 0, 2]),
    "all probs": lambda c: qml.probs(),
    "probs in a basis": lambda c: qml.probs(op=X(0) @ Y(2)),
    "state": lambda c: qml.state(),
    "density matrix": lambda c: qml.density_matrix([2, 0]),
    "purity": lambda c: qml.purity([1, 2]),
    "entropy": lambda c: qml.vn_entropy([0, 3], log_base=2),
    "mutual information": lambda c: qml.mutual_info([0], [2]),
    "several": lambda c: [qml.probs([1]), qml.expval(X(1)), qml.var(Z(1)), qml.probs([0, 2])],
}
MEASUREMENTS = {
    **{f"expval {k}": lambda c, o=o: qml.expval(o(c)) for k, o in OBSERVABLES.items()},
    **{f"var {k}": lambda c, o=o: qml.var(o(c)) for k, o in OBSERVABLES.items()},
    **{f"trainable {k}": lambda c, o=o: qml.expval(o(c)) for k, o in TRAINABLE.items()},
    **OTHERS,
}


def circuit_for(measure):
    def circuit(inputs, weights, c):
        qml.AngleEmbedding(inputs, range(4))
        qml.StronglyEntanglingLayers(weights, range(4))
        qml.X(2)
        return measure(c)

    return circuit


@pytest.mark.parametrize("batch", [(), (1,), (16,)], ids=str)
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_on_the_device(name, batch):
    values = rand(*batch, 4), rand(2, 4, 3, seed=1), rand(4, seed=2)
    assert_device_matches(circuit_for(MEASUREMENTS[name]), *values, wires=4)


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_in_a_layer(name, device):
    shapes = {"weights": (2, 4, 3), "c": 4}
    traces = name != "trainable dot"  # qml.dot compares each coefficient with 1.
    assert_layer_matches(
        circuit_for(MEASUREMENTS[name]), shapes, rand(3, 4), 4, device=device, traces=traces
    )


@pytest.mark.parametrize("name", ["expval sum", "var Hermitian", "several", "entropy", "state"])
def test_single_precision_stays_single(name, device):
    values = rand(3, 4), rand(2, 4, 3, seed=1), rand(4, seed=2)
    circuit = circuit_for(MEASUREMENTS[name])
    assert_device_matches(circuit, *values, wires=4, dtype=torch.float32, device=device)


@pytest.mark.parametrize("name", TRAINABLE)
def test_variance_of_a_trainable_observable(name):
    """default.qubit diagonalises it in NumPy, and has no gradient to compare."""

    def variance(c, device="qdp.qubit"):
        circuit = circuit_for(lambda c: qml.var(TRAINABLE[name](c)))
        return qml.QNode(circuit, qml.device(device, wires=4))(rand(2, 4), rand(2, 4, 3), c)

    state = qml.QNode(circuit_for(lambda c: qml.state()), qml.device("default.qubit", wires=4))
    psi, c = state(rand(2, 4), rand(2, 4, 3), None), rand(4, seed=2)
    image = psi @ torch.as_tensor(qml.matrix(TRAINABLE[name](c), range(4))).to(psi).T
    expected = image.abs().square().sum(1) - (psi.conj() * image).real.sum(1) ** 2
    torch.testing.assert_close(variance(c), expected)
    assert torch.autograd.gradcheck(variance, [c.requires_grad_()])


def test_sparse_hamiltonian():
    dense = OBSERVABLES["sum"](None)
    sparse = qml.SparseHamiltonian(dense.sparse_matrix([3, 1, 0]), [3, 1, 0])
    circuit = circuit_for(lambda c: (qml.expval(sparse), qml.expval(dense)))
    weights = rand(2, 4, 3).requires_grad_()
    results = qml.QNode(circuit, qml.device("qdp.qubit"))(rand(3, 4), weights, None)
    torch.testing.assert_close(*results)
    gradients = [torch.autograd.grad(r.sum(), weights, retain_graph=True) for r in results]
    torch.testing.assert_close(*gradients)


def test_probabilities_of_many_wires():
    def circuit(inputs):
        qml.AngleEmbedding(inputs, range(15))
        qml.CNOT([14, 2])
        return qml.probs([*range(3, 15), 1, 0, 2]), qml.probs(range(13, 0, -1))

    assert_device_matches(circuit, rand(2, 15), wires=15)


def sampled(measure, seed=1, shots=4000, angle=1.0, **settings):
    @qml.set_shots(shots)
    @qml.qnode(qml.device("qdp.qubit", wires=["a", "b"], seed=seed), **settings)
    def circuit(angle):
        qml.RX(angle, "b")
        qml.CNOT(["b", "a"])
        return measure()

    return circuit(angle)


def test_samples_are_seeded_and_follow_the_state():
    samples = sampled(qml.sample)
    assert samples.shape == (4000, 2)
    assert np.array_equal(samples, sampled(qml.sample))
    assert not np.array_equal(samples, sampled(qml.sample, seed=2))
    assert np.array_equal(samples[:, 0], samples[:, 1])
    assert samples.mean() == pytest.approx(np.sin(0.5) ** 2, abs=0.03)


def test_counts_batches_and_shot_vectors():
    counts = sampled(qml.counts)
    assert set(counts) == {"00", "11"} and sum(counts.values()) == 4000
    batched = sampled(lambda: qml.expval(Z("a")), angle=torch.tensor([0.0, np.pi]))
    assert batched.tolist() == [1, -1]
    parts = sampled(lambda: (qml.sample(Y("a") @ X("b")), qml.probs("a")), shots=[5, 7])
    assert [(s.shape, p.shape) for s, p in parts] == [((5,), (2,)), ((7,), (2,))]


def test_shots_have_a_gradient():
    angle = torch.tensor(1.0, requires_grad=True)
    sampled(lambda: qml.expval(Z("a")), angle=angle).backward()
    assert angle.grad.item() == pytest.approx(-np.sin(1.0), abs=0.05)


def test_postselection_discards_shots_unless_they_are_filled():
    def measure():
        qml.measure("a", postselect=1)
        return qml.sample(wires="b")

    kept = sampled(measure)
    assert kept.all() and len(kept) == pytest.approx(4000 * np.sin(0.5) ** 2, abs=120)
    assert len(sampled(measure, postselect_mode="fill-shots")) == 4000
