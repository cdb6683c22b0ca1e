"""Seeded random circuits, forced down each route, against default.qubit and default.mixed."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import (
    REAL_DTYPES,
    assert_device_matches,
    assert_layer_matches,
    double_default,
    rand,
    with_gradients,
)
from pennylane import X, Y, Z
from scipy.stats import unitary_group
from wide import ROUTES, feature_map, force, tree

import qdp
from peers.wide_circuits import ladder, qcnn
from qdp.circuits.wide import routes
from qdp.circuits.wide.parts import Cone, Network, Overlap, Sweep

ONE = [qml.RX, qml.RY, qml.RZ, qml.PhaseShift, qml.Hadamard, qml.S, qml.SX, X, Y, qml.Rot]
TWO = [qml.CNOT, qml.CNOT, qml.CZ, qml.CY, qml.CRX, qml.CRZ, qml.IsingXX, qml.IsingZZ, qml.SWAP]
TWO += [qml.IsingXY, qml.CH, qml.SingleExcitation, qml.ControlledPhaseShift, qml.PSWAP]
THREE = [qml.Toffoli, qml.CSWAP, qml.CCZ]
NOISE = [qml.DepolarizingChannel, qml.AmplitudeDamping, qml.PhaseFlip, qml.BitFlip]
GENERAL = pytest.mark.parametrize("route", ["cones", "apart", "sweep", "network"])


def random_gates(seed, wires, is_noisy=False, count=None):
    """Mostly on neighbours. The angles are the batch's, the weights, numbers and constants."""

    def gates(x, w):
        rng = np.random.default_rng(seed)
        qml.AngleEmbedding(x[:, :wires], range(wires), "Y")
        for _ in range(count or 3 * wires):
            kinds = [ONE, ONE, TWO, TWO, TWO, THREE, NOISE][rng.integers(6 + is_noisy)]
            kind = kinds[rng.integers(len(kinds))]
            size = {id(TWO): 2, id(THREE): 3}.get(id(kinds), 1)
            on = (rng.integers(wires - size + 1) + rng.permutation(size)).tolist()
            if kinds is NOISE:
                kind(w[0].sigmoid() if rng.random() < 0.3 else 0.2, on[0])
                continue
            choices = [x[:, rng.integers(wires)], w[rng.integers(len(w))], rng.normal()]
            angles = [choices[rng.integers(3)]] * kind.num_params
            (qml.adjoint(kind) if rng.random() < 0.2 else kind)(*angles, wires=on)

    return gates


def random_word(rng, wires):
    on = rng.permutation(wires)[: rng.integers(1, 5)].tolist()
    return qml.prod(*([X, Y, Z][rng.integers(3)](wire) for wire in on))


def random_measurements(seed, wires):
    rng = np.random.default_rng(seed)
    words = [random_word(rng, wires) for _ in range(9)]
    on = rng.permutation(wires)[:3].tolist()
    return (
        *(qml.expval(Z(wire)) for wire in range(wires)),
        *map(qml.expval, words[:3]),
        qml.var(words[3]),
        qml.expval(qml.dot(rng.normal(size=3), words[4:7]) + 0.5 * qml.I(0)),
        qml.probs(on),
        qml.probs(op=X(on[0]) @ Y(on[1])),
        qml.expval(qml.Projector([1, 0], on[1:])),
    )


@GENERAL
@pytest.mark.parametrize("seed", range(6))
def test_pure_circuits(route, seed, monkeypatch, seen):
    force(monkeypatch, route)
    wires = 5 + seed
    gates = random_gates(seed, wires, count=2 * wires)

    def circuit(x, w):
        gates(x, w)
        return random_measurements(seed, wires)

    assert_device_matches(circuit, rand(3, wires), rand(7))
    assert seen.kinds == {ROUTES[route]}


@GENERAL
@pytest.mark.parametrize("seed", range(4))
def test_noisy_circuits(route, seed, monkeypatch, seen):
    force(monkeypatch, route)
    wires = 4 + seed
    gates = random_gates(10 + seed, wires, True)

    def circuit(x, w):
        gates(x, w)
        return random_measurements(seed, wires)

    assert_device_matches(circuit, rand(2, wires), rand(7), kind="mixed", split=True)
    assert seen.kinds == {ROUTES[route]}


@REAL_DTYPES
@GENERAL
def test_on_every_backend(route, dtype, device, monkeypatch, seen):
    force(monkeypatch, route)

    def circuit(x, w):
        ladder(x, w)
        qml.CRY(w[0, 0], [4, 3])
        return qml.expval(Z(0)), qml.expval(X(1) @ Z(2)), qml.expval(Y(4)), qml.probs([3, 1])

    assert_device_matches(circuit, rand(5, 5), rand(2, 5), dtype=dtype, device=device)
    assert seen.kinds == {ROUTES[route]}


def check_overlap(seed, wires, device="cpu"):
    gates = random_gates(20 + seed, wires, count=wires // 2)

    def circuit(x, y, w):
        for forward, rows in (lambda f: f, x), (qml.adjoint, y):
            forward(lambda rows=rows: (feature_map(rows, wires), gates(rows, w)))()
        return qml.expval(qml.Projector([seed % 2, *[0] * (wires - 1)], range(wires)))

    x = rand(3, wires)
    assert_device_matches(circuit, x, x + rand(3, wires, seed=1) / 9, rand(7), device=device)


@pytest.mark.parametrize("seed", range(4))
def test_overlaps_on_amplitudes(seed, device, monkeypatch, seen):
    force(monkeypatch, "overlap")
    check_overlap(seed, 10, device)
    assert seen.kinds == {Overlap}
    assert seen.has_cuts


@pytest.mark.parametrize("route", ["network", "cones"])
@pytest.mark.parametrize("seed", range(2))
def test_overlaps_by_other_routes(route, seed, monkeypatch, seen):
    force(monkeypatch, route)
    check_overlap(seed, 5)
    assert seen.kinds == {ROUTES[route]}


def check_variance(gates, words, kind, device="cpu"):
    """PennyLane's variance goes by eigenvectors, so the oracle is made from its density matrix."""
    x, w = rand(2, 6), rand(7).requires_grad_()

    def factors(w):
        return [w[n % 7] if n % 2 else 0.5 for n in range(len(words))]

    @qml.qnode(qml.device(f"qdp.{kind}"))
    def ours(x, w):
        gates(x, w)
        return qml.var(qml.sum(*map(qml.s_prod, factors(w), words)))

    @qml.qnode(qml.device(f"default.{kind}"))
    def state(x, w):
        gates(x, w)
        return qml.density_matrix(range(6))

    matrices = [torch.tensor(qml.matrix(word, range(6)) + 0j) for word in words]
    total = sum(factor * matrix for factor, matrix in zip(factors(w), matrices, strict=True))
    with double_default():
        rho = state(x, w)
    mean, square = (torch.einsum("nab,ba->n", rho, each).real for each in (total, total @ total))
    actual, expected = ours(x.to(device), w.to(device)), square - mean**2
    torch.testing.assert_close(with_gradients(actual, [w]), with_gradients(expected, [w]))


@pytest.mark.parametrize("kind", ["qubit", "mixed"])
@pytest.mark.parametrize("seed", range(4))
def test_the_variance_of_a_sum(kind, seed, device, monkeypatch, seen):
    force(monkeypatch, "sweep")
    first, second = [(Z, Z), (X, Y), (Y, Z), (X, X)][seed]
    pairs = [first(wire) @ second(wire + 1) for wire in range(5)]
    words = [*pairs, *map(X, range(6)), qml.I(2), Y(0) @ Z(3) @ X(5)][: 10 + seed]
    check_variance(random_gates(30 + seed, 6, kind == "mixed", 12), words, kind, device)
    assert any(part.register.size > 3 and not part.is_causal for part in seen)


def test_a_variance_word_by_word(monkeypatch, seen):
    force(monkeypatch, "apart")
    monkeypatch.setattr(routes.Router, "square", lambda *_: routes.NO_ROUTE)
    check_variance(random_gates(0, 6), [X(0), Y(0), Z(1) @ Z(2), X(2), Y(3), Z(5)], "qubit")
    assert seen.kinds == {Cone}


@GENERAL
@pytest.mark.parametrize("normalize", [True, False])
def test_products_of_embeddings(route, normalize, device, monkeypatch, seen):
    force(monkeypatch, route)

    def circuit(x, w):
        qml.StatePrep(x[:, 3:11] / 8, [2, 3, 4], normalize=normalize)
        qml.AmplitudeEmbedding(x[:, :3] ** 2, [1, 0], pad_with=0.25)
        qdp.AmplitudeEmbedding(w[:2] + 1j * w[2:4], [5], normalize=True)
        qml.AmplitudeEmbedding(x[:, 11:], [7, 8], normalize=True)  # It can affect nothing.
        qml.CRY(w[4], [2, 3])
        for wire in range(6):
            qml.CRX(w[wire], [wire, wire + 1])
        return qml.expval(Z(6)), qml.expval(Y(2) @ X(5)), qml.expval(X(0))

    assert_device_matches(circuit, rand(3, 15), rand(6), device=device)
    assert ROUTES[route] in seen.kinds


@pytest.mark.parametrize("route", ["cones", "sweep"])
def test_patches_of_one_shape_are_one_batch(route, monkeypatch, seen):
    force(monkeypatch, route)

    def circuit(inputs, weights):
        for patch in range(4):
            wires = [2 * patch, 2 * patch + 1]
            features = inputs[:, 4 * patch : 4 * patch + (3 if patch == 3 else 4)]
            qml.AmplitudeEmbedding(features, wires, pad_with=0.5)
            qml.CRY(weights[patch] * inputs[:, 0], wires)
        return [qml.expval(o) for o in (*map(Z, range(1, 8, 2)), X(1) @ X(3) @ X(5) @ X(7))]

    assert_layer_matches(circuit, {"weights": 4}, rand(3, 16))
    assert len({part.shape for part in seen if type(part) is Cone}) == 1


@GENERAL
@pytest.mark.parametrize("is_trained", [False, True])
def test_matrices(route, is_trained, monkeypatch, seen):
    """A matrix that is an array may be anything, so that it counts wherever it is."""
    force(monkeypatch, route)
    one, two = (unitary_group.rvs(side, random_state=side) for side in (2, 4))

    def circuit(x, w, small, large):
        ladder(x, w)
        small, large = (small, large) if is_trained else (one, two)
        qml.QubitUnitary(large, [2, 1])
        qml.ctrl(qml.QubitUnitary(small, 3), 2, control_values=0)
        qml.adjoint(qml.QubitUnitary(large, [3, 4]))
        qml.SpecialUnitary(w[0, :3], 0)
        return qml.expval(X(0)), qml.expval(Y(2) @ Z(3)), qml.expval(Z(1))

    matrices = torch.tensor(one * 1.1), torch.tensor(two) + rand(4, 4) / 50
    assert_device_matches(circuit, rand(2, 5), rand(1, 5), *matrices)
    assert seen.kinds == {ROUTES[route]}


def test_a_wider_matrix_runs_in_a_cone(monkeypatch, seen):
    force(monkeypatch, "apart")

    def circuit(x, w):
        ladder(x, w)
        qml.DiagonalQubitUnitary(np.exp(1j * np.arange(8)), [0, 1, 2])
        return qml.expval(X(1)), qml.expval(Z(5))

    assert_device_matches(circuit, rand(2, 6), rand(1, 6))
    assert seen.kinds == {Cone}


@GENERAL
@pytest.mark.parametrize("kind", ["qubit", "mixed"])
@pytest.mark.parametrize("postselect", [None, 1])
def test_mid_circuit_measurements(route, kind, postselect, monkeypatch, seen):
    force(monkeypatch, route)

    def circuit(x, w):
        outcomes = []
        for step in range(3):
            qml.RY(x[step], 0)
            qml.CRX(w[step], [0, 1])
            outcomes.append(qml.measure(0, step != 1, postselect if step == 1 else None))
            qml.cond(outcomes[-1], qml.RY)(w[3], 1)
        qml.cond(outcomes[0] & ~outcomes[2], qml.Hadamard)(1)
        return (
            *map(qml.expval, outcomes),
            qml.var(outcomes[0] + 2 * outcomes[2]),
            qml.probs(op=outcomes[::2]),
            qml.expval(X(1)),
        )

    x, w = rand(3).requires_grad_(), rand(4, seed=1).requires_grad_()

    def results(name):
        found = torch.hstack(qml.QNode(circuit, qml.device(name))(x, w))
        return found, torch.autograd.grad(found @ rand(len(found)), (x, w))

    with double_default():
        expected = results("default.qubit")
    torch.testing.assert_close(results(f"qdp.{kind}"), expected)
    assert seen.kinds == {ROUTES[route]}


@pytest.mark.parametrize("route", ["cones", "sweep"])
def test_measurements_of_small_states(route, monkeypatch, seen):
    force(monkeypatch, route)
    matrix = (matrix := unitary_group.rvs(16, random_state=0)) + matrix.conj().T

    def circuit(x, w):
        ladder(x, w)
        return (
            qml.density_matrix([4, 1]),
            qml.purity([2]),
            qml.vn_entropy([3]),
            qml.expval(qml.Hermitian(matrix, [5, 2, 3, 1])),
            qml.var(qml.Projector(np.array([0.6, 0.8j]), 3)),
            qml.probs(op=qml.Hadamard(2)),
            qml.expval(qml.Projector([1], 4) @ qml.Projector([0, 1], [2, 0])),
        )

    assert_device_matches(circuit, rand(2, 6), rand(2, 6), split=True)
    assert seen.kinds == {ROUTES[route]}


@pytest.mark.parametrize("route", ["cones", "sweep"])
def test_readout_error(route, monkeypatch, seen):
    def circuit(x, w):
        ladder(x, w, 0.1)
        words = Z(0), X(1) @ Z(4), qml.Projector([1, 0], [2, 3])
        return *map(qml.expval, words), qml.probs([1, 3]), qml.var(Z(0) + X(2))

    node = qml.QNode(circuit, qml.device("qdp.mixed", readout_prob=0.1))
    expected = node(rand(2, 5), rand(2, 5))
    force(monkeypatch, route)
    torch.testing.assert_close(node(rand(2, 5), rand(2, 5)), expected)
    assert seen.kinds == {ROUTES[route]}


def test_words_that_need_too_many_entries_take_several_sweeps(monkeypatch, seen):
    force(monkeypatch, "sweep")
    monkeypatch.setattr(routes, "_MAX_ENTRIES", 4)

    def circuit(x, w):
        ladder(x, w)
        return qml.probs([5, 0, 2, 3]), *(qml.expval(X(wire) @ Z(5)) for wire in range(5))

    assert_device_matches(circuit, rand(2, 6), rand(2, 6))
    assert len(seen) > 2
    assert max(part.register.size for part in seen) <= 4


@GENERAL
def test_second_and_third_derivatives(route, device, monkeypatch, seen):
    def circuit(x, w):
        qml.AmplitudeEmbedding(x + 1, [4, 5], normalize=True)
        ladder(x, w)
        qml.CNOT([3, 4])
        return qml.expval(Z(1)), qml.expval(X(2) @ Y(3)), qml.expval(Z(4))

    def derivatives(name, place):
        inputs = [t.to(place).requires_grad_() for t in (rand(2, 4), rand(2, 4, seed=1))]
        loss, found = sum(qml.QNode(circuit, qml.device(name))(*inputs)).sin().sum(), []
        for _ in range(3):
            found += (gradients := torch.autograd.grad(loss, inputs, create_graph=True))
            loss = sum(gradient.square().sum() for gradient in gradients) / 10
        return [gradient.cpu() for gradient in found]

    with double_default():
        expected = derivatives("default.qubit", "cpu")
    force(monkeypatch, route)
    torch.testing.assert_close(derivatives("qdp.qubit", device), expected)
    assert ROUTES[route] in seen.kinds


@pytest.mark.parametrize(
    ("gates", "shape", "kind", "live"),
    [(ladder, (2, 16), Sweep, 3), (tree, (15, 2), Sweep, 3), (qcnn, (4, 3), Network, 0)],
    ids=["ladder", "tree", "QCNN"],
)
def test_below_the_limit_the_cheaper_route_is_taken(gates, shape, kind, live, seen):
    def circuit(inputs, weights):
        gates(inputs, weights)
        return qml.expval(Z(15))

    assert_layer_matches(circuit, {"weights": shape}, rand(2, 16))
    assert seen.kinds == {kind}
    assert kind is Network or seen.live <= live
    assert seen.has_branches == (gates is tree)


def test_an_entangled_circuit_runs_whole(seen):
    def circuit(x, w):
        qml.AngleEmbedding(x, range(13))
        qml.StronglyEntanglingLayers(w, range(13))
        return qml.expval(Z(0))

    assert_device_matches(circuit, rand(2, 13), rand(3, 13, 3))
    assert not seen


@pytest.mark.parametrize("is_variance", [False, True])
@pytest.mark.parametrize("measured", [1, 4, 6])
def test_amplitudes_on_every_wire_run_whole(measured, is_variance, seen):
    """A sweep could start from a few wires' Pauli weights, but those need the whole state too."""

    def circuit(x, w):
        qml.AmplitudeEmbedding(x, range(13), normalize=True)
        qml.StronglyEntanglingLayers(w, range(13))
        return [(qml.var if is_variance else qml.expval)(Z(wire)) for wire in range(measured)]

    assert_device_matches(circuit, rand(2, 1 << 13), rand(2, 13, 3))
    assert not seen


@pytest.mark.parametrize("is_deep", [False, True])
def test_a_long_projector_beside_the_state(is_deep, seen):
    def circuit(x, w):
        ladder(x, w)
        if is_deep:
            qml.StronglyEntanglingLayers(w.reshape(1, 16, 1).expand(4, 16, 3) / 20, range(16))
        outcome = qml.expval(qml.Projector([0] * (16 - is_deep), range(16 - is_deep)))
        return outcome, qml.state()

    assert_device_matches(circuit, rand(16) / 20, rand(1, 16) / 20)
    assert seen.kinds == {Cone if is_deep else Overlap}
