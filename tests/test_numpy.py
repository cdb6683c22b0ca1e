"""qdp.qubit under NumPy and autograd: right values, one lowering, and no second forward pass."""

import autograd
import numpy as np
import pennylane as qml
import pytest
import torch
from frameworks import CIRCUITS, assert_trees_close, normal
from pennylane import numpy as pnp
from scipy.stats import unitary_group

from qdp.circuits.pure.lowering import lower
from qdp.engine.builder import Builder


@pytest.fixture
def lowerings(monkeypatch):
    """The Programs that have been built."""
    lower.cache_clear()
    built, usual = [], Builder.program
    monkeypatch.setattr(Builder, "program", lambda *args: built.append(usual(*args)) or built[-1])
    return built


def qnode(circuit, name="qdp.qubit", wires=4):
    return qml.QNode(circuit, qml.device(name, wires=wires))


def loss_of(function):
    def loss(*args):
        results = function(*args)
        results = results if isinstance(results, tuple) else [results]
        return sum(pnp.sum(pnp.sin(pnp.real(r) + 2 * pnp.imag(r) + 1)) for r in results)

    return loss


def slope(function, x, w, step=1e-5):
    """Along (cos x, sin w), by central differences."""
    ends = [function(x + s * np.cos(x), w + s * np.sin(w)) for s in (step, -step)]
    return (ends[0] - ends[1]) / (2 * step)


@pytest.mark.parametrize("name", CIRCUITS)
def test_values_and_derivatives_of_each_kind_of_circuit(name):
    x, w = normal(4), normal(6, seed=1)
    ours, theirs = (qnode(CIRCUITS[name](pnp), each) for each in ("qdp.qubit", "default.qubit"))
    assert_trees_close(ours(x, w), theirs(x, w), 1e-10)

    def along(x, w):
        by_x, by_w = autograd.grad(loss_of(ours), (0, 1))(x, w)
        return pnp.sum(by_x * np.cos(normal(4))) + pnp.sum(by_w * np.sin(normal(6, seed=1)))

    assert along(x, w) == pytest.approx(slope(loss_of(theirs), x, w), abs=1e-7)
    if name != "entropy":  # autograd has no second derivative of eigenvalues of complex matrices.
        by_x, by_w = autograd.grad(along, (0, 1))(x, w)
        assert by_x @ np.cos(x) + by_w @ np.sin(w) == pytest.approx(slope(along, x, w), abs=1e-6)


def test_forward_mode():
    circuit, x, w = loss_of(qnode(CIRCUITS["state"](pnp))), normal(4), normal(6, seed=1)
    _, found = autograd.make_jvp(circuit, (0, 1))(x, w)((np.cos(x), np.sin(w)))
    assert found == pytest.approx(slope(circuit, x, w), abs=1e-7)


def with_templates(x, w):
    qml.AmplitudeEmbedding(x, range(2), normalize=True)
    qml.AngleEmbedding(x, range(4))
    qml.StronglyEntanglingLayers(w, range(4), imprimitive=qml.CZ)
    return qml.expval(qml.Z(0))


def gate_by_gate(x, w):
    for wire in range(4):
        qml.RX(float(qml.math.unwrap(x)[wire]), wire)
        qml.Rot(*w[0, wire], wire)
        qml.adjoint(qml.CRY(w[1, wire, 0], [wire, (wire + 1) % 4]))
    return qml.probs([0, 1])


def with_numbers_elsewhere(x, w):
    x = np.array(qml.math.unwrap(x))
    qml.QubitUnitary(unitary_group.rvs(4, random_state=int(1e6 * abs(x[0]))), [0, 1])
    qml.evolve(x[1] * qml.X(0) @ qml.Y(1), x[2])
    qml.StronglyEntanglingLayers(w, range(4))
    return qml.expval(x[3] * qml.Z(0) + x[0] * qml.X(1))


CALLS = {
    "NumPy": lambda f, x, w: f(x, w),
    "qml.grad": lambda f, x, w: qml.grad(loss_of(f))(
        pnp.array(x, requires_grad=False), pnp.array(w)
    ),
    "torch": lambda f, x, w: f(x, torch.tensor(w)),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("circuit", [with_templates, gate_by_gate, with_numbers_elsewhere])
def test_new_values_never_lower_again(circuit, call, lowerings, kernel_runs):
    for seed in range(4):
        arguments = normal(4, seed=seed), normal(2, 4, 3, seed=seed)
        found = [
            CALLS[call](qnode(circuit, name), *arguments) for name in ("qdp.qubit", "default.qubit")
        ]
        assert_trees_close(*found, 1e-7)
    assert len(lowerings) == 1 and len(set(kernel_runs)) == 1 + (call == "qml.grad")


def test_a_gradient_reuses_its_forward_pass(kernel_runs):
    from qdp.backends.cpu.tile import PassJob

    x, w = pnp.array(normal(4), requires_grad=False), pnp.array(normal(2, 4, 3))
    qml.jacobian(qnode(gate_by_gate))(x, w)
    place = [name for name, _ in PassJob._fields_].index("backward")
    passes = [
        launch for run in kernel_runs for launch in run.launches if len(launch.arguments) > 20
    ]
    assert [bool(launch.arguments[place]) for launch in passes] == [False] + [True] * 4


def test_a_large_number_keeps_its_digits_beside_single_precision():
    def circuit(w):
        qml.RY(1e6 + 0.123, 0)
        qml.RY(w, 0)
        return qml.expval(qml.Z(0))

    assert qnode(circuit)(torch.tensor(0.5)).item() == pytest.approx(np.cos(1e6 + 0.623), abs=1e-6)


def test_results_are_numpy_and_bad_rows_are_named():
    circuit = qnode(lambda x: qml.AngleEmbedding(x, range(2)) and qml.expval(qml.Z(0)))
    assert (
        type(circuit([1, 2])) is np.float64 and type(circuit(np.ones((3, 2))[::-1])) is np.ndarray
    )
    with pytest.raises(ValueError, match="row 1 gives a gate an angle"):
        circuit(np.array([[0, 1], [np.nan, 1]]))


def test_gradients_by_pythons_own_numbers_and_lists():
    def circuit(scale, angles):
        qml.RY(scale, 0)
        qml.AngleEmbedding(angles, range(2), rotation="Y")
        return qml.expval(qml.s_prod(scale, qml.Z(0)))

    by_scale, by_angles = qml.grad(qnode(circuit), (0, 1))(0.5, [1.0, 2.0])
    assert by_scale == pytest.approx(np.cos(1.5) - 0.5 * np.sin(1.5))
    assert by_angles == pytest.approx([-0.5 * np.sin(1.5), 0])
