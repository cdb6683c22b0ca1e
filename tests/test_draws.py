"""Which calls with shots draw afresh, which chances can be drawn, and batches of every kind."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import X, Z
from scipy.sparse import csr_matrix

import qdp

DEVICES = pytest.mark.parametrize("name", ["qdp.qubit", "qdp.mixed"])
MANY = 10**10


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def turned(name="qdp.qubit", seed=0, shots=100, measure=lambda: qml.expval(Z(0)), **settings):
    def circuit(angle):
        qml.RY(angle, 0)
        return measure()

    return qml.QNode(circuit, qml.device(name, seed=seed), shots=shots, **settings)


def scanned(jax, function, rounds=200):
    return lambda x: jax.lax.scan(lambda carry, _: (carry, function(x)), 0, length=rounds)[1]


def looped(jax, function, rounds=200):
    def body(x):
        start = jax.numpy.zeros(rounds)
        return jax.lax.fori_loop(0, rounds, lambda n, found: found.at[n].set(function(x)), start)

    return body


LOOPS = {
    "scan": scanned,
    "jitted scan": lambda jax, f: jax.jit(scanned(jax, f)),
    "fori_loop": lambda jax, f: jax.jit(looped(jax, f)),
    "a plain number": lambda jax, f: scanned(jax, lambda _: f(1.3)),
    "differentiated scan": lambda jax, f: lambda x: jax.vjp(scanned(jax, f), x)[0],
    "differentiated jit": lambda jax, f: lambda x: jax.vjp(jax.jit(scanned(jax, f)), x)[0],
    "jit within": lambda jax, f: lambda x: jax.vjp(scanned(jax, jax.jit(f)), x)[0],
    "checkpoint": lambda jax, f: lambda x: jax.vjp(scanned(jax, jax.checkpoint(f)), x)[0],
    "scan under vmap": lambda jax, f: lambda x: jax.vmap(scanned(jax, f))(x[None])[0],
    "vmap": lambda jax, f: lambda x: jax.vmap(f)(jax.numpy.full(200, x)),
}


@pytest.mark.parametrize("loop", LOOPS)
def test_with_no_key_every_round_draws(jax, loop):
    found = LOOPS[loop](jax, turned())(jax.numpy.array(1.3))
    assert np.std(found) == pytest.approx(math.sin(1.3) / 10, rel=0.25)


@pytest.mark.parametrize("method", ["best", "finite-diff", None])
def test_equal_calls_in_one_program_draw_apart(jax, method):
    circuit = turned(shots=10**6, diff_method=method)
    pair = jax.jit(lambda x: jax.numpy.stack([circuit(x), circuit(x)]))
    assert len(np.unique([pair(1.3), pair(1.3)])) == 4


def test_every_round_of_a_gradient_or_a_shadow_draws(jax):
    slopes = scanned(jax, jax.grad(turned()))(1.3)
    assert np.std(slopes) == pytest.approx(math.cos(1.3) / 200**0.5, rel=0.25)
    shadows = scanned(jax, turned(measure=lambda: qml.shadow_expval(Z(0))), 10)(1.3)
    assert len(np.unique(shadows)) > 3


@DEVICES
@pytest.mark.parametrize("measure", [qml.expval, qml.sample, qml.shadow_expval])
def test_one_key_under_vmap_gives_what_a_loop_gives(jax, name, measure):
    bases = {"seed": 1} if measure is qml.shadow_expval else {}  # PennyLane draws those itself.
    circuit = turned(name, jax.random.key(3), measure=lambda: measure(Z(0), **bases))
    angles = jax.numpy.array([1.3, 0.4, 1.3])
    for function in (circuit, jax.grad(circuit))[: 1 + (measure is qml.expval)]:
        expected = [function(angle) for angle in angles]
        np.testing.assert_allclose(jax.jit(jax.vmap(function))(angles), expected, atol=1e-6)


def test_mapped_keys_give_what_a_loop_gives(jax):
    def function(key):
        return turned(seed=key)(jax.numpy.array(1.3))

    keys = jax.random.split(jax.random.key(0), 4)
    np.testing.assert_allclose(jax.vmap(function)(keys), list(map(function, keys)), atol=1e-6)


@DEVICES
@pytest.mark.parametrize("library", ["torch", "traced", "jax"])
@pytest.mark.parametrize("measure", ["probs", "expval", "other basis"])
def test_a_small_chance_is_drawn_in_single_precision(measure, library, name):
    def circuit(angle):
        qml.RY(angle, 0)
        if measure == "other basis":
            qml.Hadamard(0)
            return qml.probs(op=X(0))
        return qml.probs(0) if measure == "probs" else qml.expval(Z(0))

    function = qml.QNode(circuit, qml.device(name, seed=0), shots=10**9)
    angle = np.float32(2 * math.asin(3e-7**0.5))
    if library == "jax":
        found = function(pytest.importorskip("jax").numpy.array(angle))
    else:
        function = qdp.jit(function) if library == "traced" else function
        found = [function(torch.tensor(angle)) for _ in range(3)][-1]
    chance = (1 - float(found)) / 2 if measure == "expval" else float(found[1])
    assert chance * 1e9 == pytest.approx(300, abs=100)


@DEVICES
@pytest.mark.parametrize("method", ["best", "parameter-shift"])
def test_pswap_with_a_batched_angle(name, method):
    def circuit(angles):
        qml.Hadamard(0)
        qml.PSWAP(angles, [0, 1])
        return qml.expval(X(1))

    angles = torch.tensor([0.3, 1.2], requires_grad=True)
    qnode = qml.QNode(circuit, qml.device(name, seed=0), shots=MANY, diff_method=method)
    (slopes,) = torch.autograd.grad(qnode(angles).sum(), angles)
    torch.testing.assert_close(slopes, -angles.sin(), atol=1e-4, rtol=0)


@DEVICES
def test_shadows_under_vmap(jax, name):
    @qml.qnode(qml.device(name, seed=0), shots=4000)
    def circuit(angle):
        qml.RX(angle, 0)
        return qml.shadow_expval(Z(0)), qml.shadow_expval([Z(0), X(0)]), qml.classical_shadow([0])

    angles = jax.numpy.array([0.3, 2.0])
    one, two, shadows = jax.vmap(circuit)(angles)
    np.testing.assert_allclose(one, np.cos(angles), atol=5 * (3 / 4000) ** 0.5)
    np.testing.assert_allclose(two.T, [np.cos(angles), [0, 0]], atol=5 * (3 / 4000) ** 0.5)
    assert shadows.shape == (2, 2, 4000, 1)


def _turned_then_flipped(shared, own):
    """⟨Z⟩ = −cos(shared + own). The sparse matrix is no array to JAX."""
    qml.RY(shared, 0)
    qml.RY(own, 0)
    qml.QubitUnitary(csr_matrix(np.kron([[0.0, 1], [1, 0]], np.eye(2))), [0, 1])
    return qml.expval(qml.Z(0))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("library", ["torch", "jax", "jax.jit"])
@pytest.mark.parametrize("mode", ["jacrev", "jacfwd"])
def test_derivatives_around_two_vmaps(library, mode, request):
    xp = torch if library == "torch" else request.getfixturevalue("jax").numpy
    transforms = torch.func if library == "torch" else request.getfixturevalue("jax")
    circuit = qml.QNode(_turned_then_flipped, qml.device("qdp.qubit", seed=0), shots=10**9)
    table = transforms.vmap(transforms.vmap(circuit, (None, 0)), (0, None))
    slopes = getattr(transforms, mode)(lambda a, b: table(a, b).sum(), (0, 1))
    slopes = transforms.jit(slopes) if library == "jax.jit" else slopes
    rows, columns = np.array([0.1, 0.7]), np.array([0.2, 0.5, 0.9])
    expected = np.sin(rows[:, None] + columns)
    by_rows, by_columns = slopes(xp.asarray(rows), xp.asarray(columns))
    np.testing.assert_allclose(by_rows, expected.sum(1), atol=5e-4)
    np.testing.assert_allclose(by_columns, expected.sum(0), atol=5e-4)


@DEVICES
def test_a_jitted_step_has_no_python_in_it_and_follows_its_seed(jax, name):
    def runs(seed):
        step = jax.jit(jax.value_and_grad(turned(name, seed, 10**6)))
        return step, np.array([step(1.3) for _ in range(3)])

    (step, first), (_, again), (_, other) = runs(1), runs(1), runs(2)
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 12
    assert "callback" not in step.lower(1.3).as_text()
