"""qdp.qubit under JAX's transforms, against default.qubit."""

import itertools
import runpy
import subprocess
import sys
import threading

import numpy as np
import pennylane as qml
import pytest
import torch
from frameworks import CIRCUITS, assert_trees_close, enable_x64, normal
from processes import run_python

import qdp

jax = pytest.importorskip("jax")
jnp = jax.numpy

DEVICES = "qdp.qubit", "default.qubit"


@pytest.fixture(autouse=True)
def double_precision():
    with enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        yield


def qnodes(circuit, wires=3, **options):
    return [qml.QNode(circuit, qml.device(name, wires=wires), **options) for name in DEVICES]


def loss_of(function):
    def loss(*args):
        leaves = jax.tree.leaves(function(*args))
        return sum(jnp.sin(leaf.real + 2 * leaf.imag + 1).sum() for leaf in leaves)

    return loss


def model(x, weights):
    qdp.AmplitudeEmbedding(x, range(3), pad_with=0.1)
    qml.AngleEmbedding(x[..., :3], range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    qml.CRX(weights[0, 0, 0] * x[..., 0], [0, 2])
    return qml.expval(qml.Z(0) @ qml.Y(1)), qml.probs([2, 0])


def arguments(*leading, dtype=None):
    return jnp.array(normal(*leading, 5), dtype), jnp.array(normal(1, 3, 3), dtype)


def scanned(f, x, w):
    def step(w, row):
        value, gradient = jax.value_and_grad(loss_of(f), 1)(row, w)
        return w - 0.1 * gradient, value

    return jax.lax.scan(step, w, x)


def through_scan(f, x, w):
    return jax.lax.scan(lambda total, row: (total + loss_of(f)(row, w), None), 0.0, x)[0]


def stack(w):
    return jnp.stack([w, 2 * w])


def pushed(f):
    return lambda x, w: jax.jvp(f, (x, w), (jnp.cos(x), jnp.sin(w)))[1]


def transposed_map_of_tangents(f, x, w):
    def linear(v):
        return jax.vmap(lambda row: jax.jvp(lambda w: f(row, w)[0], (w,), (v,))[1])(x)

    return jax.linear_transpose(linear, w)(jnp.arange(4.0))


BOTH = (0, 1)
TRANSFORMS = {
    "plain": lambda f, x, w: f(x, w),
    "grad": lambda f, x, w: jax.grad(loss_of(f), BOTH)(x, w),
    "vmap over data": lambda f, x, w: jax.vmap(f, (1, None), -1)(x.T, w),
    "vmap over weights": lambda f, x, w: jax.vmap(f, (None, 0))(x, stack(w)),
    "vmap over both": lambda f, x, w: jax.vmap(f)(x[:2], stack(w)),
    "grad of nested vmaps": lambda f, x, w: jax.grad(
        loss_of(jax.vmap(jax.vmap(jax.jit(f), (0, None)), (None, 0))), BOTH
    )(x, stack(w)),
    "vmap of grad": lambda f, x, w: jax.vmap(jax.grad(loss_of(f), BOTH), (0, None))(x, w),
    "jacfwd": lambda f, x, w: jax.jacfwd(f, BOTH)(x, w),
    "jacrev": lambda f, x, w: jax.jacrev(f, BOTH)(x, w),
    "hessian": lambda f, x, w: jax.hessian(loss_of(f), BOTH)(x[0], w),
    "grad of grad": lambda f, x, w: jax.grad(loss_of(jax.grad(loss_of(f))), BOTH)(x, w),
    "grad of jacfwd": lambda f, x, w: jax.grad(loss_of(jax.jacfwd(f)), 1)(x[0], w),
    "forward twice": lambda f, x, w: pushed(pushed(f))(x, w),
    "third order": lambda f, x, w: jax.grad(loss_of(pushed(jax.grad(loss_of(f)))), 1)(x[0], w),
    "linear_transpose": transposed_map_of_tangents,
    "scan": scanned,
    "grad of scan": lambda f, x, w: jax.grad(through_scan, 2)(f, x, w),
    "checkpoint": lambda f, x, w: jax.grad(loss_of(jax.checkpoint(f)), 1)(x, w),
    "cond": lambda f, x, w: jax.grad(
        lambda w: jax.lax.cond(x.sum() < 99, loss_of(f), lambda *_: 0.0, x, w)
    )(w),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_under_jit_runs_the_kernels_and_no_python(name):
    ours, theirs = (jax.jit(lambda *a, f=f: TRANSFORMS[name](f, *a)) for f in qnodes(model))
    assert_trees_close(ours(*arguments(4)), theirs(*arguments(4)), 1e-10)
    program = ours.lower(*arguments(4)).as_text()
    assert "@qdp_cpu" in program and "callback" not in program
    assert ("stablehlo.while" in program) == ("scan" in name)


@pytest.mark.parametrize("name", ["plain", "grad", "vmap of grad", "jacfwd", "grad of grad"])
def test_without_jit(name):
    ours, _ = qnodes(model)
    expected = jax.jit(lambda *a: TRANSFORMS[name](ours, *a))(*arguments(4))
    with jax.disable_jit(name == "plain"):
        assert_trees_close(TRANSFORMS[name](ours, *arguments(4)), expected, 1e-12)


@pytest.mark.parametrize("name", CIRCUITS)
def test_each_kind_of_circuit(name):
    def everything(f):
        return jax.jit(lambda *a: (f(*a), jax.grad(loss_of(f), BOTH)(*a), pushed(f)(*a)))

    x, w = jnp.array(normal(4)), jnp.array(normal(6, seed=1))
    ours, theirs = (everything(f) for f in qnodes(CIRCUITS[name](jnp), wires=4))
    if name == "sparse":
        theirs = everything(qnodes(CIRCUITS[name](jnp, True), wires=4)[1])
    assert_trees_close(ours(x, w), theirs(x, w), 1e-9)


@pytest.mark.parametrize("has_doubles", [False, True])
def test_single_precision_stays_single(has_doubles):
    def step(f):
        return jax.jit(lambda x, w: (f(x, w), jax.grad(loss_of(f), BOTH)(x, w)))

    ours, theirs = map(step, qnodes(model))
    expected = theirs(*arguments(4))
    with enable_x64(has_doubles):
        actual = ours(*arguments(4, dtype=jnp.float32))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(actual)} == {"float32"}
    assert_trees_close(actual, expected, 2e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "bfloat16", "complex64"])
def test_features_of_any_dtype(dtype):
    @jax.jit
    @qml.qnode(qml.device("qdp.qubit"))
    def circuit(x):
        qdp.AmplitudeEmbedding(x, [0], normalize=True)
        return qml.expval(qml.Z(0))

    assert_trees_close(circuit(jnp.array([[3, 4], [4, 3]], dtype)), np.array([-0.28, 0.28]), 1e-6)


def test_mapped_data_leave_the_weights_shared_and_make_one_call_each_way():

    def circuit(x, weights):
        qml.AngleEmbedding(x, range(3))
        qml.StronglyEntanglingLayers(weights, range(3))
        return qml.expval(qml.Z(0))

    f = jax.jit(qnodes(circuit)[0])
    step = jax.jit(jax.grad(loss_of(jax.vmap(f, (0, None))), 1))
    lines = step.lower(jnp.ones((70, 3)), jnp.ones((2, 3, 3))).as_text().splitlines()
    calls = [line.rpartition("} : ")[2] for line in lines if "@qdp_cpu" in line]
    assert len(calls) == 2 and all("tensor<2x3x3xf64>, tensor<70x3xf64>" in call for call in calls)


def test_large_states_in_many_passes_and_chunks_on_several_threads():
    def circuit(x, weights):
        qml.AngleEmbedding(x, range(15))
        qml.BasicEntanglerLayers(weights, range(15))
        return [qml.expval(qml.Z(wire)) for wire in (0, 14)]

    ours, x, w = qnodes(circuit, 15)[0], normal(19, 15), normal(2, 15)
    actual = jax.jit(jax.grad(lambda *a: sum(ours(*a)).sum(), BOTH))(x, w)
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    expected = torch.autograd.grad(sum(qnodes(circuit, 15)[1](*tensors)).sum(), tensors)
    assert_trees_close(actual, [tensor.numpy() for tensor in expected], 1e-10)


def test_concurrent_steps_get_their_own_results():
    def circuit(x, weights):
        qml.AmplitudeEmbedding(x, range(9), normalize=True)
        qml.StronglyEntanglingLayers(weights, range(9))
        return qml.expval(qml.Z(0))

    step = jax.jit(jax.grad(loss_of(qnodes(circuit, 9)[0]), 1))
    cases = [(normal(40, 512, seed=n), normal(2, 9, 3, seed=n)) for n in range(4)]
    expected, found = [np.array(step(*case)) for case in cases], {}

    def work(index):
        with enable_x64():
            found[index] = [np.array(step(*cases[index])) for _ in range(30)]

    threads = [threading.Thread(target=work, args=[index]) for index in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert all((each == expected[n]).all() for n in range(4) for each in found[n])


def test_an_empty_map():
    f = jax.vmap(qnodes(model)[0], (0, None))
    x, w = arguments(0)
    assert f(x, w)[1].shape == (0, 4) and not jax.grad(loss_of(f), 1)(x, w).any()


def embedded(how):
    def circuit(x):
        if how == "angles":
            qml.AngleEmbedding(x, range(2))
        elif how == "postselection":
            qml.RX(x[..., 0], 0)
            qml.measure(0, postselect=1)
        else:
            kind = qml if how == "stock" else qdp
            kind.AmplitudeEmbedding(x, [0], normalize=how != "unit norm")
        return qml.expval(qml.Z(0))

    return circuit


BAD_ROWS = [
    ("angles", np.nan, "gives a gate an angle that is NaN"),
    ("stock", 0, "is all zeros, or holds NaN"),
    ("fused", np.inf, "is all zeros, or holds NaN or infinity"),
    ("unit norm", 3, "has another norm.*normalize=True"),
    ("postselection", 0, "postselects an outcome that has probability zero"),
]


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap, lambda f: jax.grad(loss_of(f))])
@pytest.mark.parametrize(("how", "value", "problem"), BAD_ROWS)
def test_a_bad_row_is_a_clear_error(how, value, problem, transform):
    good = jnp.tile(jnp.array([0.6, 0.8]), (150, 1))
    step = jax.jit(transform(qml.QNode(embedded(how), qml.device("qdp.qubit"))))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"row 107 .*{problem}"):
        step(good.at[jnp.array([107, 140])].set(value)).block_until_ready()
    assert np.isfinite(step(good)).all()


def test_unchecked_a_bad_row_is_nan():
    circuit = qml.QNode(embedded("fused"), qml.device("qdp.qubit", validate=False))
    assert np.isnan(jax.jit(circuit)(jnp.array([[3.0, 4], [0, 0]]))).tolist() == [False, True]


def sampled(key, x, shots=200):
    @qml.set_shots(shots)
    @qml.qnode(qml.device("qdp.qubit", wires=2, seed=key))
    def circuit(x):
        qml.RY(x, 0)
        return qml.sample(wires=0), qml.expval(qml.Z(0))

    return circuit(x)


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_the_same_key_gives_the_same_draws_with_jit_or_without(make_key):
    x, jitted = jnp.array(1.0), jax.jit(sampled)
    first, again, other = (jitted(make_key(seed), x)[0] for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    assert (first == sampled(make_key(0), x)[0]).all() and (
        first == sampled(make_key(0), 1.0)[0]
    ).all()


def test_keys_can_be_mapped_and_shifts_give_gradients():
    keys, x = jax.random.split(jax.random.key(0), 50), jnp.array(1.0)
    means = jax.jit(jax.vmap(sampled, (0, None)))(keys, x)[1]
    assert means.mean() == pytest.approx(np.cos(1), abs=0.04) and 0.03 < means.std() < 0.09

    def mean(key, x):
        circuit = qml.QNode(
            lambda x: qml.RY(x, 0) and qml.expval(qml.Z(0)), qml.device("qdp.qubit", seed=key)
        )
        return qml.set_shots(circuit, 10_000)(x)

    assert jax.jit(jax.grad(mean, 1))(keys[0], x) == pytest.approx(-np.sin(1), abs=0.03)


@pytest.mark.parametrize(
    ("method", "is_jitted"), list(itertools.product(["adjoint", None], [False, True]))
)
def test_other_methods_of_differentiation_reach_the_kernels_too(method, is_jitted):
    ours, theirs = qnodes(model, diff_method=method)[0], qnodes(model)[1]
    assert_trees_close(
        (jax.jit(ours) if is_jitted else ours)(*arguments(4)), theirs(*arguments(4)), 1e-10
    )
    assert "callback" not in jax.jit(ours).lower(*arguments(4)).as_text()


def two_rotations(weights):
    qml.RY(weights[0], 0)
    qml.RZ(weights[1], 0)
    return qml.expval(qml.X(0))


@pytest.mark.parametrize("method", ["parameter-shift", "finite-diff", "the transform"])
def test_pennylanes_own_gradients_work_on_any_version_of_jax(method):
    weights = jnp.array([1.0, 0.5])
    if method == "the transform":
        gradient = qml.gradients.param_shift(qnodes(two_rotations)[0])
    else:
        gradient = jax.grad(qnodes(two_rotations, diff_method=method)[0])
    expected = np.cos(1) * np.cos(0.5), -np.sin(1) * np.sin(0.5)
    assert_trees_close(gradient(weights), np.array(expected), 1e-6)


def test_pennylanes_metric_tensor_works_on_any_version_of_jax():
    found = qml.metric_tensor(qnodes(two_rotations)[0])(jnp.array([1.0, 0.5]))
    assert_trees_close(found, np.diag([1, np.sin(1) ** 2]) / 4)


def test_a_jax_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 2))
    with pytest.raises(ImportError, match=r"needs JAX 0\.7\.1 or later.*'\.\[jax\]'"):
        runpy.run_path(qdp.__path__[0] + "/frameworks/jax/versions.py")


@pytest.mark.usefixtures("default_xla")
def test_jax_stays_optional_and_its_persistent_cache_serves_another_process(tmp_path):
    code = f"""if True:
        import sys, numpy as np, pennylane as qml, torch
        device = qml.device("qdp.qubit")
        circuit = qml.QNode(lambda x: qml.RY(x, 0) and qml.expval(qml.Z(0)), device)
        circuit(1.0), circuit(torch.ones(2))
        assert "qdp.frameworks.jax.adapter" not in sys.modules
        import jax
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        print(f"{{jax.jit(jax.grad(circuit))(np.float32(1)):.4f}}")
    """
    found = []
    for _ in range(2):
        output = subprocess.check_output([sys.executable, "-c", code], text=True)
        found.append(
            (
                output,
                sorted(path.name for path in tmp_path.glob("*circuit*"))
                or sorted(tmp_path.iterdir()),
            )
        )
    assert found[0] == found[1] and found[0][0] == "-0.8415\n" and found[0][1]


DIVISORS = {
    "the rows' norms": lambda x: jnp.linalg.norm(x, axis=-1),
    "the columns' norms": lambda x: jnp.linalg.norm(x, axis=0),
    "another array's norms": lambda x: jnp.linalg.norm(x[::-1], axis=-1),
    "a negative number": jax.jit(lambda x: -jnp.linalg.norm(x, axis=-1)),
}


@pytest.mark.parametrize("pad_with", [0.0, 0.5])
@pytest.mark.parametrize("divisor", DIVISORS)
def test_only_a_division_that_the_kernel_repeats_is_dropped(divisor, pad_with):
    def circuit(x):
        qdp.AmplitudeEmbedding(x / DIVISORS[divisor](x).reshape(3, 1), range(2), pad_with=pad_with)
        return qml.state()

    (ours, theirs), x = map(jax.jit, qnodes(circuit, 2)), jnp.array(normal(3, 3))
    assert_trees_close(ours(x), theirs(x), 1e-12)
    is_dropped = "sqrt(" not in ours.lower(x).compile().as_text()
    assert is_dropped == (divisor == "the rows' norms" and not pad_with)


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap])
def test_the_stock_embedding_is_fused_so_huge_rows_do_not_overflow(transform):
    circuit = jax.jit(transform(qml.QNode(embedded("stock"), qml.device("qdp.qubit"))))
    assert_trees_close(circuit(jnp.array([[3e20, 4e20]], jnp.float32)), np.array([-0.28]), 1e-6)


@pytest.mark.usefixtures("default_xla")
def test_gradients_are_summed_over_the_devices_of_a_shard_map():
    code = """if True:
        import jax, jax.numpy as jnp, pennylane as qml
        jax.config.update("jax_num_cpu_devices", 2)

        @qml.qnode(qml.device("qdp.qubit"))
        def circuit(x, w):
            qml.RY(x, 0)
            qml.RY(w, 0)
            return qml.expval(qml.Z(0))

        mesh, x = jax.sharding.Mesh(jax.devices("cpu"), "d"), jnp.arange(4.0)
        rows = jax.P("d")
        sharded = jax.shard_map(circuit, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
        first = jax.grad(lambda w: sharded(x, w).sum())
        assert jnp.allclose(jax.jit(first)(1.0), -jnp.sin(x + 1).sum(), atol=1e-5)
        assert jnp.allclose(jax.jit(jax.grad(first))(1.0), -jnp.cos(x + 1).sum(), atol=1e-5)
    """
    result = run_python("-c", code)
    assert result.returncode == 0, result.stderr
