"""qdp.metric_tensor, against differences of default.qubit's states and against PennyLane's own."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from pennylane.exceptions import DeviceError

import qdp

GENERATOR = np.random.default_rng(0)
WEIGHTS, ROWS = GENERATOR.normal(size=(2, 3, 3)), GENERATOR.normal(size=(4, 3))
FRAMEWORKS = pytest.mark.parametrize(
    "framework", ["autograd", "torch", pytest.param("jax", marks=pytest.mark.slow)]
)


def template(weights, x):
    qml.AngleEmbedding(x, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))


def gate_by_gate(weights, x):
    for wire in range(3):
        qml.RY(x[..., wire] * weights[0, wire, 0], wire)
        qml.CRX(qml.math.sin(weights[0, wire, 1]) + weights[1, 0, 0], [wire, (wire + 1) % 3])
        qml.Rot(*weights[1, wire], wire)
    qml.GlobalPhase(weights[0, 0, 2])
    qml.RZ(0.3, 0)


def amplitudes_and_matrices(weights, x):
    qml.AmplitudeEmbedding(weights[0, 0], [0, 1], pad_with=0.0)
    qml.AmplitudeEmbedding(x, [2, 3], pad_with=0.0)
    qml.SpecialUnitary(weights[1, 0], 1)
    qml.CNOT([1, 2])
    qml.DiagonalQubitUnitary(qml.math.exp(1j * weights.reshape(-1)[4:12]), [3, 0, 2])


def no_weights(weights, x):
    qml.AngleEmbedding(x, range(3))


def qnode_of(function, name="default.qubit", **options):
    return qml.QNode(lambda *args: function(*args) or qml.state(), qml.device(name, **options))


def by_differences(function, weights, x, step=1e-6):
    qnode, moves = qnode_of(function), step * np.eye(weights.size).reshape(-1, *weights.shape)
    slopes = np.array([qnode(weights + m, x) - qnode(weights - m, x) for m in moves]) / (2 * step)
    along = slopes.conj() @ qnode(weights, x)
    return (slopes.conj() @ slopes.T - np.outer(along, along.conj())).real.reshape(
        2 * weights.shape
    )


def metric_in(framework, qnode, weights, x):
    metric = qdp.metric_tensor(qnode)
    if framework == "autograd":
        return metric(pnp.array(weights), x)
    if framework == "torch":
        return metric(torch.tensor(weights, requires_grad=True), torch.tensor(x)).detach()
    jax = pytest.importorskip("jax")
    return jax.jit(metric)(jax.numpy.array(weights), jax.numpy.array(x))


@FRAMEWORKS
@pytest.mark.parametrize("function", [template, gate_by_gate, amplitudes_and_matrices, no_weights])
def test_it_is_the_metric_of_the_state_for_each_row(function, framework):
    expected = np.array([by_differences(function, WEIGHTS, row) for row in ROWS[:2]])
    tolerance = 1e-5 if framework == "jax" else 1e-8
    for rows, wanted in (ROWS[0], expected[0]), (ROWS[:2], expected):
        found = np.asarray(metric_in(framework, qnode_of(function), WEIGHTS, rows), float)
        np.testing.assert_allclose(found, wanted, atol=tolerance, strict=True)


@pytest.mark.parametrize("framework", ["autograd", "torch"])
def test_all_the_weights_are_one_batch(framework, kernel_runs):
    metric_in(framework, qnode_of(template, "lightning.qubit", wires=3), WEIGHTS, ROWS)
    assert len(kernel_runs) == 2


def two_arguments(first, x, second, scale=1.0):
    qml.RY(first * scale, 0)
    qml.RX(x, 1)
    qml.IsingXY(second[0], [0, 1])
    qml.RZ(second[1] * first, 0)
    return qml.expval(qml.X(0))


def test_arguments_are_taken_as_pennylane_takes_them():
    qnode = qml.QNode(two_arguments, qml.device("default.qubit"))
    args = pnp.array(0.4), pnp.array(0.2, requires_grad=False), pnp.array([0.7, 1.1])
    expected = qml.metric_tensor(qnode)(*args, scale=2.0)
    for each in (
        qnode,
        qdp.jit(qnode),
        qml.set_shots(qnode, 10),
        qml.transforms.merge_rotations(qnode),
    ):
        for found, wanted in zip(qdp.metric_tensor(each)(*args, scale=2.0), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-12, strict=True)
    found = qdp.metric_tensor(qnode, argnums=2)(0.4, 0.2, [0.7, 1.1], scale=2.0)
    np.testing.assert_allclose(found, expected[1], atol=1e-12)


def test_a_transform_of_the_gates_takes_effect():
    def circuit(angle):
        qml.RZ(angle, 0)
        return qml.probs(0)

    qnode = qml.QNode(circuit, qml.device("qdp.qubit"))
    turned = qml.noise.insert(qnode, qml.RY, 1.0, position="start")
    found = [qdp.metric_tensor(each)(pnp.array(0.3)) for each in (qnode, turned)]
    np.testing.assert_allclose(found, [0, np.sin(1) ** 2 / 4], atol=1e-15)


def test_natural_gradient_takes_the_same_steps():
    def cost(weights):
        template(weights, ROWS[0])
        return qml.expval(qml.Z(0) @ qml.X(2))

    qnode, weights = qml.QNode(cost, qml.device("qdp.qubit")), pnp.array(WEIGHTS[:1])
    theirs = qml.metric_tensor(qml.QNode(cost, qml.device("default.qubit")))
    found, expected = (
        qml.QNGOptimizer(0.1, lam=0.01).step(qnode, weights, metric_tensor_fn=metric)
        for metric in (qdp.metric_tensor(qnode), theirs)
    )
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_in_torch_it_needs_no_graph_and_keeps_the_precision():
    metric = qdp.metric_tensor(qnode_of(gate_by_gate), argnums=0)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            found = metric(torch.tensor(WEIGHTS).float(), torch.tensor(ROWS[0]).float())
        assert found.dtype == torch.float32 and not found.requires_grad
        np.testing.assert_allclose(found, by_differences(gate_by_gate, WEIGHTS, ROWS[0]), atol=1e-5)


def test_it_has_a_gradient():
    metric, step = qdp.metric_tensor(qnode_of(gate_by_gate), argnums=0), 1e-5 * np.cos(WEIGHTS)

    def size(weights):
        return (
            metric(weights, ROWS[0] if not torch.is_tensor(weights) else torch.tensor(ROWS[0])) ** 2
        ).sum()

    expected = (size(WEIGHTS + step) - size(WEIGHTS - step)) / 2
    for gradient in (
        qml.grad(size)(pnp.array(WEIGHTS)),
        torch.func.grad(size)(torch.tensor(WEIGHTS)),
    ):
        assert (np.asarray(gradient) * step).sum() == pytest.approx(expected, rel=1e-6)


def test_what_has_no_metric_is_refused():
    weights = pnp.array(WEIGHTS)
    for extra, name in (
        (lambda: qml.BitFlip(0.1, 0), "BitFlip"),
        (lambda: qml.measure(0), "MidMeasure"),
    ):

        def function(*args, extra=extra):
            template(*args)
            extra()

        qnode = qnode_of(function, "qdp.mixed")
        with pytest.raises(DeviceError, match=name):
            qdp.metric_tensor(qnode)(weights, ROWS[0])
    qnode = qnode_of(template)
    with pytest.raises(DeviceError, match="make 4 circuits"):
        qdp.metric_tensor(qml.transforms.broadcast_expand(qnode))(weights, ROWS)
    with pytest.raises(ValueError, match="requires_grad=True"):
        qdp.metric_tensor(qnode)(WEIGHTS, ROWS)
    with pytest.raises(ValueError, match="argnums is 2"):
        qdp.metric_tensor(qnode, argnums=2)(WEIGHTS, ROWS)
    with pytest.raises(TypeError, match="must be floats"):
        qdp.metric_tensor(qnode, argnums=0)(WEIGHTS.astype(int), ROWS)
    with pytest.raises(TypeError, match="takes a QNode"):
        qdp.metric_tensor(template)


@pytest.mark.slow
def test_the_benchmark_compares_with_both_of_pennylanes_ways(capsys, monkeypatch):
    import benchmark_metric
    from harness.flags import BenchmarkError

    flags = ["--qubits", "2", "--layers", "1", "--rounds", "1"]
    benchmark_metric.main(flags)
    assert capsys.readouterr().out.count("Hadamard tests, lightning.qubit") == 2
    usual = qdp.metric_tensor
    monkeypatch.setattr(qdp, "metric_tensor", lambda qnode: lambda w: 1.001 * usual(qnode)(w))
    with pytest.raises(BenchmarkError, match="differ by"):
        benchmark_metric.main(flags)


@pytest.mark.parametrize("make", [qml.numpy.array, partial(torch.tensor, requires_grad=True)])
def test_many_amplitudes_that_depend_on_few_weights_take_no_square_of_memory(make):
    """An identity matrix for these 131,072 numbers would take 128 GiB."""
    rows, given = np.random.default_rng(0).uniform(1, 2, (2, 8192, 16)), np.array([0.3, 0.7])

    def circuit(weights, count):
        a, b = (qml.math.convert_like(part[:count], weights) for part in rows)
        qdp.AmplitudeEmbedding(weights[0] * a + weights[1] ** 2 * b, range(4), normalize=True)
        return qml.expval(qml.Z(0))

    found = qdp.metric_tensor(qml.QNode(circuit, qml.device("qdp.qubit")))(make(given), 8192)
    a, b = rows[:, 0]
    vector, slopes = given[0] * a + given[1] ** 2 * b, np.array([a, 2 * given[1] * b])
    slopes -= np.outer(slopes @ vector, vector) / (vector @ vector)
    expected = slopes @ slopes.T / (vector @ vector)
    np.testing.assert_allclose(qml.math.toarray(qml.math.detach(found))[0], expected, atol=1e-12)
