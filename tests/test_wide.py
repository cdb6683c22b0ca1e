"""Circuits past the limits, against closed forms and outside tensor-network simulators."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import rand, replays
from frameworks import enable_x64
from pennylane import X, Y, Z
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.primitives import EstimatorV2
from wide import brickwork, feature_map, tree

import qdp
from peers.wide_circuits import block, ladder, qcnn
from qdp.circuits.wide import orders, routes
from qdp.circuits.wide.parts import Cone, Network, Overlap, Sweep
from qdp.engine.builder import TooManyWiresError
from qdp.nn import QuantumLayer


def on(kind, circuit, **options):
    return qml.QNode(circuit, qml.device(f"qdp.{kind}", seed=0), **options)


def chain(x, noise=0.0):
    """Wire n ends as the parity of the first n + 1, so its Z is the product of their cosines."""
    wires = x.shape[-1]
    qml.AngleEmbedding(x, range(wires), "Y")
    for wire in range(wires - 1):
        qml.CNOT([wire, wire + 1])
        if noise:
            qml.BitFlip(noise, wire + 1)


def every_z(x, noise=0.0):
    chain(x, noise)
    return [qml.expval(Z(wire)) for wire in range(x.shape[-1])]


def small(*shape, seed=0):
    return (rand(*shape, seed=seed) / 20).requires_grad_()


def assert_same_with_slopes(actual, expected, x, order=1, **tolerances):
    for _ in range(order):
        torch.testing.assert_close(actual, expected, **tolerances)
        actual, expected = (
            torch.autograd.grad((y * rand(*y.shape).to(y)).sum(), x, create_graph=True)[0]
            for y in (actual, expected)
        )
    torch.testing.assert_close(actual, expected, **tolerances)


@pytest.mark.parametrize("noise", [0.0, 0.002])
def test_z_on_every_wire_is_one_sweep(noise, device, seen):
    x = small(3, 60).to(device)
    actual = torch.stack(on("mixed" if noise else "qubit", every_z)(x, noise), -1)
    kept = (1 - 2 * noise) ** torch.arange(x.shape[1]).to(x)
    assert_same_with_slopes(actual, x.cos().cumprod(1) * kept, x, order=2)
    assert [type(part) for part in seen] == [Sweep]
    assert seen.live == 2


def test_a_thousand_wires_in_a_layer(seen):
    def circuit(inputs, weights):
        return every_z(inputs * weights)

    layer = QuantumLayer(on("qubit", circuit), {"weights": 1000}, {"weights": torch.ones(1000)})
    for seed in range(2):
        x = small(2, 1000, seed=seed).float()
        assert_same_with_slopes(layer(x), x.cos().cumprod(1), x, atol=2e-4, rtol=1e-4)
    assert replays(layer) == 1
    assert seen.live == 2


def test_the_variance_of_the_magnetisation(seen):
    def circuit(x):
        chain(x)
        return qml.var(qml.sum(*map(Z, range(80))))

    # For i < j, Z_i Z_j is the product of the cosines after i, up to j.
    products = (x := small(2, 80)).cos().cumprod(1)
    pairs = (products[:, None, :] / products[:, :, None]).triu(1).sum((1, 2))
    assert_same_with_slopes(on("qubit", circuit)(x), 80 + 2 * pairs - products.sum(1) ** 2, x)
    assert len(seen) == 2


def test_probabilities_and_projectors(seen):
    def circuit(x):
        chain(x)
        return qml.probs([49, 9]), qml.expval(qml.Projector([0] * 20, range(20)))

    chances, zeros = on("qubit", circuit)(x := small(2, 50))
    near, between = x[:, :10].cos().prod(1), x[:, 10:].cos().prod(1)
    rows = [(1 + a * near) * (1 + a * b * between) / 4 for b in (1, -1) for a in (1, -1)]
    assert_same_with_slopes(chances, torch.stack(rows, 1), x)
    assert_same_with_slopes(zeros, (x[:, :20] / 2).cos().square().prod(1), x)


def in_qiskit(tape):
    circuit = QuantumCircuit(len(tape.wires))
    (tape,), _ = qml.transforms.decompose(tape, gate_set={"RX", "RY", "RZ", "CNOT", "Hadamard"})
    for op in tape.operations:
        name = {"CNOT": "cx", "Hadamard": "h"}.get(op.name, op.name.lower())
        getattr(circuit, name)(*map(float, op.data), *op.wires)
    return circuit


def mps(inputs, weights):
    qml.AngleEmbedding(inputs, range(len(inputs)), "Y")
    qml.MPS(range(len(inputs)), 2, block, 2, weights)


def mera(inputs, weights):
    qml.AngleEmbedding(inputs, range(len(inputs)), "Y")
    qml.MERA(range(len(inputs)), 2, block, 2, weights)


def grid(inputs, weights):
    """Rows of four wires, whose CZs commute."""
    qml.AngleEmbedding(inputs, range(wires := len(inputs)), "Y")
    for wire in range(wires):
        for other in [wire + 1] * (wire % 4 < 3) + [wire + 4] * (wire + 4 < wires):
            qml.CZ([wire, other])
    qml.AngleEmbedding(weights, range(wires), "X")


def ring(inputs, weights):
    qml.AngleEmbedding(inputs, range(len(inputs)), "Y")
    qml.BasicEntanglerLayers(weights, range(len(inputs)))


SHAPES = {
    "ladder": (ladder, 64, (3, 64), {Sweep}, [Z(63), X(0), Y(30) @ Z(31), Z(2) @ X(40)]),
    "brickwork": (brickwork, 64, (3, 64), {Cone}, [*map(Z, range(0, 64, 3))]),
    "grid": (grid, 40, (40,), {Cone}, [*map(Y, range(40))]),
    "qml.MPS": (mps, 64, (63, 2), {Sweep}, [Z(63), Z(20)]),
    "qml.TTN": (tree, 64, (63, 2), {Sweep}, [Z(63), Y(63)]),
    "qml.MERA": (mera, 32, (61, 2), {Network}, [Z(1), Z(0) @ Y(1)]),
    "QCNN": (qcnn, 32, (5, 3), {Network}, [Z(31), X(31)]),
    "ring": (ring, 40, (2, 40), {Network}, [Z(39)]),
}


def shaped(name):
    gates, wires, shape, kinds, words = SHAPES[name]

    def circuit(inputs, weights):
        gates(inputs, weights)
        return list(map(qml.expval, words))

    inputs = small(wires).detach().numpy(), small(*shape, seed=1).detach().numpy()
    return circuit, inputs, kinds, [dict(*word.pauli_rep) for word in words]


# Aer takes minutes over the others.
@pytest.mark.parametrize("name", ["ladder", "brickwork", "qml.MPS", "qml.TTN", "QCNN", "ring"])
def test_against_aers_matrix_product_states(name, seen):
    circuit, inputs, kinds, words = shaped(name)
    theirs = in_qiskit(qml.tape.make_qscript(circuit)(*inputs))
    terms = [[("".join(word.values()), list(word), 1)] for word in words]
    observables = [SparsePauliOp.from_sparse_list(each, theirs.num_qubits) for each in terms]
    options = {"method": "matrix_product_state", "matrix_product_state_truncation_threshold": 1e-24}
    expected = EstimatorV2(options={"backend_options": options}).run([(theirs, observables)])
    actual = np.array(on("qubit", circuit)(*inputs))
    np.testing.assert_allclose(actual, expected.result()[0].data.evs, atol=1e-8)
    assert abs(actual).max() > 0.01
    assert seen.kinds == kinds


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.slow
def test_against_quimb(name, seen):
    tensors = pytest.importorskip("quimb.tensor")
    circuit, inputs, kinds, words = shaped(name)
    listed = in_qiskit(qml.tape.make_qscript(circuit)(*inputs))
    theirs = tensors.Circuit(listed.num_qubits)
    for each in listed.data:
        theirs.apply_gate(each.name, *each.params, *(listed.find_bit(q).index for q in each.qubits))
    matrices = [qml.matrix(qml.pauli.PauliWord(word).operation(), list(word)) for word in words]
    expected = [
        theirs.local_expectation(matrix + 0j, tuple(word), optimize="greedy").real
        for matrix, word in zip(matrices, words, strict=True)
    ]
    np.testing.assert_allclose(on("qubit", circuit)(*inputs), expected, atol=1e-8)
    assert kinds <= seen.kinds


def overlap(x, y):
    feature_map(x, wires := x.shape[-1])
    qml.adjoint(feature_map)(y, wires)
    return qml.expval(qml.Projector([0] * wires, range(wires)))


def transfer_fidelity(x, y):
    """Basis state s has the amplitude of wire n's own state at s[n] ^ s[n − 1], times a phase."""

    def tensors(angles):
        low, high = torch.exp(-0.5j * angles), torch.exp(0.5j * angles)
        cos, sin = (angles / 2).cos(), (angles / 2).sin()
        a, b = (cos * low - sin * high) / 2**0.5, (sin * low + cos * high) / 2**0.5
        return torch.stack([a * low, b * high, b * low, a * high], -1).unflatten(-1, (2, 2))

    matrices, vector = tensors(x) * tensors(y).conj(), torch.tensor([[1 + 0j, 0]]).to(torch.cdouble)
    for wire in range(x.shape[-1]):
        vector = vector @ matrices[:, wire]
    return vector.sum((1, 2)).abs().square()


def test_a_tiny_fidelity_keeps_its_digits(seen):
    x, y = (rand(2, 400, seed=seed).requires_grad_() for seed in range(2))
    actual, expected = on("qubit", overlap)(x, y), transfer_fidelity(x, y)
    assert 0 < expected.max() < 1e-100
    assert_same_with_slopes(actual.log(), expected.log(), x, atol=1e-9, rtol=1e-9)
    assert seen.kinds == {Overlap}


def test_a_product_of_patches(seen):
    def circuit(inputs, weights):
        for patch in range(16):
            features = inputs[:, 14 * patch : 14 * patch + 14]
            qml.AmplitudeEmbedding(features, range(4 * patch, 4 * patch + 4), pad_with=0.0)
            qml.RY(weights[patch], 4 * patch + 3)
            if patch:
                qml.CNOT([4 * patch - 1, 4 * patch + 3])
        return qml.expval(Z(63))

    layer = QuantumLayer(on("qubit", circuit), {"weights": 16}, {"weights": small(16).detach()})
    x = small(3, 16, 14) + torch.tensor([1.0, 0] * 7)
    even, odd = torch.nn.functional.normalize(x, dim=-1).unflatten(-1, (7, 2)).unbind(-1)
    angles = layer.double().weights
    means = (even**2 - odd**2).sum(-1) * angles.cos() - 2 * (even * odd).sum(-1) * angles.sin()
    assert_same_with_slopes(layer(x.flatten(1)), means.prod(1), x)
    assert len({part.shape for part in seen if type(part) is Cone}) == 1
    with pytest.raises(ValueError, match="row 2 is all zeros"):
        layer(
            x.detach()
            .flatten(1)
            .index_put((torch.tensor(2), torch.arange(28, 42)), x.new(1).zero_())
        )


@pytest.mark.parametrize("patch", [5, 6])
def test_larger_patches_that_hand_on_all_their_wires(patch, seen):
    def circuit(x):
        for first in range(0, 7 * patch, patch):
            qml.AmplitudeEmbedding(
                x[:, first // patch], range(first, first + patch), normalize=True
            )
        for wire in range(7 * patch - 1):
            qml.CNOT([wire, wire + 1])
        return qml.expval(Z(7 * patch - 1))

    x = small(2, 7, 1 << patch) + torch.eye(1 << patch)[0] * 4
    signs = torch.tensor([(-1) ** n.bit_count() for n in range(1 << patch)])
    expected = ((x**2 * signs).sum(-1) / (x**2).sum(-1)).prod(1)
    assert_same_with_slopes(on("qubit", circuit)(x), expected, x)


def reservoir(x, reset=True):
    """Each outcome is the one before, flipped by chance. Without a reset it is flipped again."""
    outcomes = []
    for step in range(x.shape[-1]):
        qml.RY(x[..., step], 0)
        qml.CNOT([1, 0])
        outcomes.append(qml.measure(0, reset=reset))
        qml.measure(1, reset=True)
        qml.cond(outcomes[-1], X)(1)
        if not reset:
            qml.cond(outcomes[-1], X)(0)
    return list(map(qml.expval, outcomes))


@pytest.mark.parametrize("kind", ["qubit", "mixed"])
@pytest.mark.parametrize(("steps", "reset"), [(9, True), (60, True), (60, False)])
def test_any_number_of_measurements(kind, steps, reset, seen):
    actual = torch.stack(on(kind, reservoir)(x := small(3, steps), reset), -1)
    assert_same_with_slopes(actual, (1 - x.cos().cumprod(1)) / 2, x)
    assert seen.kinds == {Sweep}
    assert seen.live <= 4


def test_postselection():
    def circuit(x):
        chain(x)
        qml.measure(9, postselect=1)
        return qml.expval(Z(39))

    node, x = on("qubit", circuit), small(2, 40)
    assert_same_with_slopes(node(x), -x[:, 10:].cos().prod(1), x)
    with pytest.raises(ValueError, match="row 0 postselects outcomes whose chance is zero"):
        node(torch.zeros(2, 40))


def last_z(x):
    chain(x)
    return qml.expval(Z(x.shape[-1] - 1))


def two_layers(x):
    ring(x, 0 * qml.math.stack([x, x]))
    return qml.expval(Z(len(x) - 1))


def shallow(x):
    brickwork(x, qml.math.stack([x, x, x]))
    return qml.expval(qml.sum(*map(Z, range(len(x)))))


CIRCUITS = {"sweep": last_z, "network": two_layers, "cones": shallow}
CIRCUITS["overlap"] = lambda x: overlap(x, x * x)


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.parametrize("wrap", [lambda node: node, qdp.jit], ids=["QNode", "qdp.jit"])
def test_numpy_and_jax_agree_with_torch(name, wrap):
    node, x = wrap(on("qubit", CIRCUITS[name])), small(2, 34)
    expected = [torch.func.vmap(f)(x).detach() for f in (node, torch.func.grad(node))]
    rows = qml.numpy.array(x.detach().numpy())
    for function, wanted in zip((node, qml.grad(node)), expected, strict=True):
        np.testing.assert_allclose(list(map(function, rows)), wanted, atol=1e-12)
    with enable_x64():
        actual = jax.jit(jax.vmap(jax.value_and_grad(node)))(jnp.array(rows.unwrap()))
        forward = jax.jvp(node, [jnp.array(rows[0].unwrap())], [jnp.ones(34)])[1]
    torch.testing.assert_close([torch.tensor(np.array(each)) for each in actual], expected)
    assert forward == pytest.approx(expected[1][0].sum().item())


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.slow
def test_an_exported_program_runs_in_parts(name, tmp_path):
    def circuit(inputs, weights):
        return CIRCUITS[name](inputs * weights)

    layer, x = QuantumLayer(on("qubit", circuit), {"weights": 34}), small(34).detach().float() / 6
    torch.export.save(torch.export.export(layer, (x,)), tmp_path / "wide.pt2")
    torch.testing.assert_close(
        torch.export.load(tmp_path / "wide.pt2").module()(x / 2), layer(x / 2)
    )


def test_an_empty_batch():
    assert on("qubit", last_z)(torch.zeros(0, 40)).shape == (0,)
    assert on("qubit", overlap)(*torch.zeros(2, 0, 40)).shape == (0,)


def test_shots_where_the_outcomes_fit():
    def circuit(x):
        chain(x)
        return qml.expval(Z(39)), qml.sample(wires=[20, 21])

    x, shots = small(40), 20_000
    mean, bits = qml.set_shots(on("qubit", circuit), shots)(x)
    exact, spread = x.cos().prod(), 4 / math.sqrt(shots)
    assert mean != exact and abs(mean - exact) < spread
    assert abs((bits[:, 0] == bits[:, 1]).double().mean() - (1 + x[21].cos()) / 2) < spread
    slopes = (torch.autograd.grad(y, x)[0] for y in (mean, exact))
    torch.testing.assert_close(*slopes, atol=spread, rtol=0)


def test_shots_of_an_overlap_and_of_patches():
    x, y = small(1, 40), small(1, 40, seed=1)
    actual, exact = qml.set_shots(on("qubit", overlap), 10_000)(x, y), transfer_fidelity(x, y)
    assert 0 < abs(actual - exact) < 0.02

    def patches(x):
        for wire, features in enumerate(x):
            qml.AmplitudeEmbedding(features, [wire], normalize=True)
        return qml.expval(qml.prod(*map(Z, range(40))))

    x = small(40, 2) / 3 + torch.tensor([1.0, 0])
    actual = qml.set_shots(on("qubit", patches), 100_000)(x)
    exact = ((x[:, 0] ** 2 - x[:, 1] ** 2) / (x**2).sum(1)).prod()
    assert_same_with_slopes(actual, exact, x, atol=0.15, rtol=0)


def test_what_cannot_matter_is_still_checked_and_has_a_gradient():
    def circuit(x, far, features, strength):
        chain(x)
        qdp.AmplitudeEmbedding(features, [50], normalize=True)
        qml.RX(far, 39)
        qml.BitFlip(strength, 39)
        return qml.expval(Z(3))

    node, good = on("mixed", circuit), [small(2, 40), small(2), small(2, 2), small(1)[0].abs()]
    assert not any(each.any() for each in torch.autograd.grad(node(*good).sum(), good[1:]))
    faults = {
        "row 1 gives a gate an angle that is NaN": (1, torch.tensor([0, math.nan])),
        "row 1 is all zeros": (2, torch.tensor([[1.0, 0], [0, 0]])),
        "p of BitFlip on wire 39 is 1.5": (3, torch.tensor(1.5)),
    }
    for message, (place, bad) in faults.items():
        with pytest.raises(ValueError, match=message):
            node(*good[:place], bad, *good[place + 1 :])
    assert node(good[0], torch.tensor(math.nan), *good[2:]).isnan().all()


def refusal(gates, *measurements, kind="qubit", shots=None):
    def circuit():
        gates()
        return [qml.apply(each) for each in measurements]

    with pytest.raises(TooManyWiresError) as error:
        qml.set_shots(on(kind, circuit), shots)()
    return str(error.value)


def test_a_ring_is_refused_for_its_closing_gate():
    names = [f"q{n}" for n in range(100)]
    means = [qml.expval(Z(name)) for name in names]
    message = refusal(lambda: qml.BasicEntanglerLayers(np.ones((2, 100)), names), *means)
    assert "100 would still be live" in message
    assert "the one on wires 'q0' and 'q99'. Without those, 3 would be live" in message


def test_a_deep_circuit_is_refused_for_its_depth():
    message = refusal(lambda: ladder(np.ones(90), np.ones((30, 90))), qml.expval(Z(89)))
    assert "depends on 90 wires" in message
    assert "31 would still be live" in message
    assert "depth" in message


@pytest.mark.parametrize(
    ("extra", "problem"),
    [
        (lambda: qml.QubitUnitary(np.eye(8)[::-1], [0, 1, 2]), "wires 0, 1 and 2 is known only by"),
        (lambda: qml.MultiControlledX(range(9)), "over 6 controls"),
        (lambda: qml.StatePrep(np.ones(128), range(7), normalize=True), "embeddings of up to 6"),
    ],
)
def test_a_step_that_no_sweep_takes_is_named(extra, problem):
    def gates():
        extra()
        for wire in range(39, 0, -1):
            qml.CRX(1.0, [wire, wire - 1])

    assert problem in refusal(gates, qml.expval(Z(0)))


@pytest.mark.parametrize(
    ("measurements", "shots", "problem"),
    [
        ([qml.state()], None, "uses 1000 wires, all of whose state"),
        ([qml.probs()], None, "outcomes of 1000 wires .* the projector"),
        ([qml.density_matrix(range(6))], None, "the state of 6 wires"),
        ([qml.counts()], 10, "outcomes of 1000 wires"),
        ([qml.expval(Z(wire)) for wire in range(20)], 10, "outcomes of 20 wires .* share"),
        ([qml.var(qml.sum(*map(Z, range(40))))], 10, "outcomes of 40 wires"),
        ([qml.sample(qml.prod(*map(X, range(40))))], 10, "outcomes of 40 wires"),
    ],
)
def test_measurements_that_cannot_fit_are_refused(measurements, shots, problem):
    with pytest.raises(TooManyWiresError, match=problem):
        raise TooManyWiresError(refusal(lambda: chain(np.ones(1000)), *measurements, shots=shots))


@pytest.mark.parametrize("gates", [ladder, brickwork])
def test_planning_looks_at_each_step_a_fixed_number_of_times(gates, monkeypatch, seen):
    def looks(wires):
        counts = []
        monkeypatch.setattr(orders.Graph, "__init__", counting(begin, counts, len))
        monkeypatch.setattr(orders._Causal, "_member", counting(member, counts, lambda *_: 1))
        monkeypatch.setattr(routes.Router, "best", counting(best, counts, lambda s, *_: len(s)))

        def circuit():
            gates(np.ones(wires), np.ones((2, wires)))
            return [qml.expval(Z(wire)) for wire in range(wires)]

        on("qubit", circuit)()
        return sum(counts)

    def counting(method, counts, weight):
        return lambda self, *given: counts.append(weight(*given)) or method(self, *given)

    begin, member, best = orders.Graph.__init__, orders._Causal._member, routes.Router.best
    assert 0 < looks(400) < 4.4 * looks(100)
