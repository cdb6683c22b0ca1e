"""PennyLane's matrix operations run inside the kernels, and give default.qubit's numbers."""

import numpy as np
import pennylane as qml
import pytest
import torch
from circuits import REAL_DTYPES, assert_device_matches, assert_layer_matches, rand
from frameworks import assert_trees_close, enable_x64, normal
from scipy.stats import unitary_group

from qdp.backends import plan
from qdp.circuits.pure import lowering
from qdp.frameworks.torch.exponential import unitaries
from qdp.nn import QuantumLayer

ORDER = [3, 0, 4, 1, 2]


@pytest.fixture
def programs(monkeypatch):
    """Each Program that is lowered. A matrix that left the kernels would cut a circuit in two."""
    made, usual = [], lowering.Builder.program

    def program(*args, **kwargs):
        made.append(usual(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(lowering.Builder, "program", program)
    lowering.lower.cache_clear()
    return made


def forward_kinds(program):
    first = next(found for found in program.cache.values() if isinstance(found, plan.Plan))
    return [kind for current in first.passes for kind in current.steps["kind"]]


def scramble():
    qml.StronglyEntanglingLayers(np.random.default_rng(0).uniform(0, 6, (1, 5, 3)), range(5))
    qml.X(3)


def matrices(wires, *batch, is_unitary=True):
    found = unitary_group.rvs(1 << wires, int(np.prod(batch)), random_state=wires)
    found = torch.tensor(found).reshape(*batch, 1 << wires, 1 << wires)
    return found if is_unitary else found * rand(*found.shape).cos()


@REAL_DTYPES
@pytest.mark.parametrize("is_unitary", [True, False], ids=["unitary", "not unitary"])
@pytest.mark.parametrize("batch", [(), (3,)], ids=["shared", "per-sample"])
@pytest.mark.parametrize("wires", [1, 2, 3, 4])
def test_a_trainable_matrix(wires, batch, is_unitary, dtype, device, programs):
    def circuit(matrix, angle):
        scramble()
        qml.RX(angle, 0)
        qml.QubitUnitary(matrix, ORDER[:wires])
        qml.CNOT([0, 2])
        qml.adjoint(qml.QubitUnitary(matrix, ORDER[-wires:]))
        qml.ctrl(qml.QubitUnitary(matrix, ORDER[1 : wires + 1]), 3, control_values=[0])
        return qml.expval(qml.Y(3) @ qml.X(1)), qml.probs([2, 0])

    matrix = matrices(wires, *batch, is_unitary=is_unitary)
    settings = {"wires": 5, "dtype": dtype, "device": device}
    assert_device_matches(circuit, matrix, rand(), **settings)
    assert len(programs) == 1 and forward_kinds(programs[0]).count(plan.DENSE) >= 3


@REAL_DTYPES
@pytest.mark.parametrize("batch", [(), (3,)], ids=["shared", "per-sample"])
def test_special_unitaries_of_several_sizes(batch, dtype, device, programs):
    def circuit(pairs, single, triple):
        scramble()
        qml.SpecialUnitary(pairs[0], [0, 1])
        qml.SpecialUnitary(single, 4)
        qml.SpecialUnitary(pairs[1], [4, 1])
        qml.SpecialUnitary(triple, [2, 0, 3])
        qml.ctrl(qml.SpecialUnitary(single, 3), 1)
        qml.adjoint(qml.SpecialUnitary(pairs[0], [3, 2]))
        return qml.state()

    values = rand(2, *batch, 15) / 4, rand(3) / 4, rand(*batch, 63) / 8
    assert_device_matches(circuit, *values, wires=5, dtype=dtype, device=device)
    assert len(programs) == 1
    assert not any(found.legs for found in programs[0].cache.values() if hasattr(found, "legs"))


def test_a_layer_replays_its_matrices(device):
    def circuit(inputs, thetas, parts):
        qml.AmplitudeEmbedding(inputs, range(3), normalize=True)
        qml.SpecialUnitary(thetas[0], [0, 1])
        qml.QubitUnitary(torch.linalg.qr(torch.complex(*parts))[0], [2, 0])
        qml.QubitUnitary(torch.complex(*parts) / 8, [1, 2])
        qml.SpecialUnitary(thetas[1], [2, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    shapes = {"thetas": (2, 15), "parts": (2, 4, 4)}
    assert_layer_matches(circuit, shapes, rand(5, 8), wires=3, device=device)


@pytest.mark.parametrize(
    "gate",
    [
        lambda: qml.MultiControlledX(range(9), control_values=[1, 0, 1, 1, 0, 1, 1, 1]),
        lambda: qml.ctrl(qml.Y(8), range(8)),
        lambda: qml.ctrl(qml.Z(8), range(8)),
        lambda: qml.ctrl(qml.Hadamard(8), range(8)),
        lambda: qml.ctrl(qml.RY(0.3, 8), range(8)),
        lambda: qml.ctrl(qml.PhaseShift(0.3, 8), range(8)),
        lambda: qml.QubitUnitary(matrices(2).numpy(), [7, 2]),
        lambda: qml.ControlledQubitUnitary(matrices(3).numpy(), range(9)),
    ],
    ids=["X", "Y", "Z", "H", "RY", "phase", "constant matrix", "controlled matrix"],
)
def test_one_gate_is_one_step(gate, device, programs):
    def circuit(rows):
        qml.AmplitudeEmbedding(rows, range(9), normalize=True)
        gate()
        return qml.state()

    assert_device_matches(circuit, rand(2, 512), wires=9, device=device)
    assert len(forward_kinds(programs[0])) == 1


def qcnn(math, device):
    @qml.qnode(qml.device(device, wires=3))
    def circuit(x, thetas, parts):
        qml.AngleEmbedding(x, range(3))
        qml.SpecialUnitary(thetas, [0, 1])
        qml.QubitUnitary(parts[0] + 1j * parts[1], [2, 0])
        qml.RY(thetas[0], 2)
        return qml.expval(qml.Z(2) @ qml.X(1))

    return lambda *arrays: math.sin(circuit(*arrays) + 1).sum()


def arguments(factor):
    matrix = matrices(2).numpy() * [1, factor, 1, 1]
    return normal(4, 3), normal(15) / 2, np.stack([matrix.real, matrix.imag])


@pytest.mark.parametrize("transform", ["grad", "vmap", "hessian"])
def test_one_jax_function_serves_unitaries_and_others(transform, programs):
    jax = pytest.importorskip("jax")
    transforms = {
        "grad": lambda f: jax.value_and_grad(f, (0, 1, 2)),
        "vmap": lambda f: jax.vmap(jax.grad(f, (0, 1, 2)), (0, None, None)),
        "hessian": lambda f: jax.hessian(f, 2),
    }
    with enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        ours, theirs = (
            jax.jit(transforms[transform](qcnn(jax.numpy, name)))
            for name in ("qdp.qubit", "default.qubit")
        )
        for factor in (1, 0, 0.7):
            assert_trees_close(ours(*arguments(factor)), theirs(*arguments(factor)))
    assert len(programs) == 1


@pytest.mark.parametrize("factor", [1, 0.5])
def test_autograd_differentiates_a_matrix(factor, programs):
    x, thetas, parts = arguments(factor)
    parts = qml.numpy.array(parts, requires_grad=True)
    ours, theirs = (
        qml.grad(qcnn(qml.numpy, name))(x, thetas, parts) for name in ("qdp.qubit", "default.qubit")
    )
    assert_trees_close(ours, theirs)
    assert len(programs) == 1


@pytest.mark.parametrize("factor", [1, 0.5])
def test_per_sample_gradients(factor):
    x, *weights = map(torch.tensor, arguments(factor))
    oracle, ours = qcnn(torch, "default.qubit"), qcnn(torch, "qdp.qubit")
    expected = [torch.func.grad(oracle, (1, 2))(row, *weights) for row in x]
    expected = [torch.stack(each) for each in zip(*expected, strict=True)]
    actual = torch.func.vmap(torch.func.grad(ours, (1, 2)), (0, None, None))(x, *weights)
    torch.testing.assert_close(list(actual), expected)


def test_a_row_whose_matrix_is_not_finite_is_named():
    @qml.qnode(qml.device("qdp.qubit", wires=2))
    def circuit(matrix):
        qml.QubitUnitary(matrix, [0, 1])
        return qml.expval(qml.Z(0))

    batch = matrices(2, 5)
    batch[3, 1, 2] = torch.inf
    with pytest.raises(ValueError, match=r"row 3 .*matri"):
        circuit(batch)


@pytest.mark.parametrize("scale", [0, 1e-9, 1, 50])
@pytest.mark.parametrize("side", [2, 4, 8])
def test_unitaries_from_one_eigendecomposition_are_the_matrix_exponential(side, scale):
    generator = torch.Generator().manual_seed(side)
    parts, weights = torch.randn(2, 3, side, side, dtype=torch.complex128, generator=generator)
    parts[0] = torch.eye(side) * 1j  # All its levels meet.
    parts = (scale * parts).requires_grad_()

    def derivatives(exponential):
        found = exponential(parts - parts.mH)
        loss = (found * weights).real.square().sum()
        (plain,) = torch.autograd.grad(loss, parts, retain_graph=True)
        (recorded,) = torch.autograd.grad(loss, parts, create_graph=True)
        return found, plain, recorded, *torch.autograd.grad((recorded * weights).imag.sum(), parts)

    found = derivatives(unitaries)
    assert "_Exponential" in found[0].grad_fn.name()
    torch.testing.assert_close(found, derivatives(torch.linalg.matrix_exp), atol=1e-9, rtol=0)


def test_a_replayed_layer_takes_the_short_way_to_its_unitaries(monkeypatch):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.SpecialUnitary(weights, [0, 1])
        return qml.expval(qml.Z(0))

    layer = QuantumLayer(qml.QNode(circuit, qml.device("qdp.qubit")), {"weights": (15,)})
    inputs, calls, eigh = torch.ones(3, 2), [], np.linalg.eigh
    first = layer(inputs)
    monkeypatch.setattr(np.linalg, "eigh", lambda matrices: calls.append(1) or eigh(matrices))
    torch.testing.assert_close(layer(inputs), first)
    assert calls == [1]
