"""Every kind of PennyLane operation gives default.qubit's state, global phase and all."""

import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
import torch
from circuits import assert_device_matches, assert_layer_matches, rand
from scipy.stats import unitary_group

import qdp

WIRES = 7
ORDER = [3, 0, 5, 1, 6, 2, 4]


UNITARIES = {wires: unitary_group.rvs(1 << wires, random_state=wires) for wires in (1, 2, 3)}


def scramble():
    """A generic state, in a frame that is not the identity."""
    angles = np.random.default_rng(0).uniform(0, 6, (2, WIRES, 3))
    qml.StronglyEntanglingLayers(angles, range(WIRES))
    qml.X(3)


NAMED = {
    name: gate
    for name in sorted(qml.ops.qubit.__ops__ | qml.ops.op_math.controlled_qubit_ops | {"CRot"})
    if isinstance(gate := getattr(qml, name, None), type)
    and isinstance(gate.num_wires, int)
    and isinstance(gate.num_params, int)
    and (gate.num_params == 0 or set(gate.ndim_params) == {0})
}


def test_the_named_gates_were_found():
    assert {"RX", "CNOT", "CRot", "ECR", "IsingXY", "DoubleExcitation", "Toffoli"} <= set(NAMED)


@pytest.mark.parametrize("batch", [(), (3,)], ids=["shared", "per-sample"])
@pytest.mark.parametrize("name", NAMED)
def test_named_gate_plain_adjoint_and_controlled(name, batch, device):
    gate = NAMED[name]

    def circuit(angles):
        def make():
            return gate(*angles[: gate.num_params], wires=ORDER[: gate.num_wires])

        scramble()
        qml.RY(angles[3], 0)
        make()
        qml.Hadamard(3)
        qml.adjoint(make())
        qml.Hadamard(0)
        qml.ctrl(make(), ORDER[-2:], control_values=[0, 1])
        return qml.state()

    # default.qubit cannot differentiate a batch of every gate, so it takes one sample at a time.
    assert_device_matches(circuit, rand(4, *batch), wires=WIRES, device=device, split=bool(batch))


def evolution_matrix(angle):
    generator = torch.tensor(UNITARIES[2] + UNITARIES[2].conj().T, device=angle.device)
    return torch.linalg.matrix_exp(1j * angle * generator)


OPERATIONS = {
    "MultiRZ": lambda a: qml.MultiRZ(a[0], ORDER[:4]),
    "PauliRot": lambda a: [qml.PauliRot(a[0], w, ORDER[:4]) for w in ("XYZI", "YYXZ", "IIII")],
    "GlobalPhase": lambda a: [qml.GlobalPhase(a[0]), qml.ctrl(qml.GlobalPhase(a[1]), [2, 4])],
    "MultiControlledX": lambda a: qml.MultiControlledX(ORDER, control_values=[1, 0, 1, 1, 0, 1]),
    "many controls": lambda a: [
        qml.ctrl(gate(a[0], 3), ORDER[1:], control_values=[0, 1, 1, 0, 1, 1])
        for gate in (qml.RX, qml.RZ, qml.PhaseShift)
    ],
    "controlled template": lambda a: qml.ctrl(qml.BasicEntanglerLayers, 6)(a.view(2, 3), [0, 2, 1]),
    "adjoint template": lambda a: qml.adjoint(qml.StronglyEntanglingLayers)(
        a.view(1, 2, 3), [4, 1]
    ),
    "ranges and imprimitive": lambda a: qml.StronglyEntanglingLayers(
        a.repeat(3).view(2, 3, 3), [4, 1, 0], ranges=[2, 1], imprimitive=qml.CZ
    ),
    "entangler on two wires": lambda a: qml.BasicEntanglerLayers(a.view(3, 2), [5, 2], qml.RY),
    "entangler on one wire": lambda a: qml.BasicEntanglerLayers(a.view(6, 1), [5]),
    "entangler of phases": lambda a: qml.BasicEntanglerLayers(a.view(2, 3), [5, 2, 0], qml.U1),
    "AngleEmbedding": lambda a: [qml.AngleEmbedding(a[:3], ORDER, r) for r in "XYZ"],
    "IQPEmbedding": lambda a: qml.IQPEmbedding(a[:3], ORDER[:3], n_repeats=2),
    "QAOAEmbedding": lambda a: qml.QAOAEmbedding(a[:2], a.view(2, 3), [1, 4]),
    "RandomLayers": lambda a: qml.RandomLayers(a.view(2, 3), ORDER[:3]),
    "SimplifiedTwoDesign": lambda a: qml.SimplifiedTwoDesign(a[:2], a.view(3, 1, 2), [6, 1]),
    "ArbitraryUnitary": lambda a: qml.ArbitraryUnitary(a[:3], [2]),
    "SpecialUnitary": lambda a: qml.SpecialUnitary(a[:3], [2]),
    "QFT": lambda a: [qml.QFT(ORDER), qml.adjoint(qml.QFT(ORDER[:3]))],
    "GroverOperator": lambda a: [qml.GroverOperator(ORDER), qml.GroverOperator([2, 0])],
    "Permute": lambda a: qml.Permute(ORDER, range(WIRES)),
    "PCPhase": lambda a: qml.PCPhase(a[0], 3, ORDER[:3]),
    "IntegerComparator": lambda a: qml.IntegerComparator(3, wires=ORDER[:4]),
    "Select": lambda a: qml.Select([qml.X(0), qml.RY(a[0], 1), qml.SWAP([0, 1])], control=[4, 2]),
    "BlockEncode": lambda a: qml.BlockEncode(np.array([[0.1, 0.2], [0.3, 0.4]]), [5, 1]),
    "QubitUnitary": lambda a: [qml.QubitUnitary(UNITARIES[n], ORDER[:n]) for n in (1, 2, 3)],
    "permutation matrix": lambda a: qml.QubitUnitary(np.eye(4)[[2, 0, 3, 1]], [4, 2]),
    "controlled and adjoint matrices": lambda a: [
        qml.ctrl(qml.adjoint(qml.QubitUnitary(UNITARIES[n], ORDER[:n])), [2, 4], [1, 0])
        for n in (1, 2, 3)
    ],
    "trainable matrix": lambda a: qml.QubitUnitary(evolution_matrix(a[0]), [4, 1]),
    "matrix that is not unitary": lambda a: [
        qml.QubitUnitary(a[:4].view(2, 2) / 4, 2),
        qml.QubitUnitary(np.array([[1, 0.5], [0, 1]]), 4),
    ],
    "DiagonalQubitUnitary": lambda a: [
        qml.DiagonalQubitUnitary(torch.exp(1j * a.repeat(2)[: 1 << n]), ORDER[:n]) for n in (1, 3)
    ],
    "pow": lambda a: [
        qml.pow(qml.RX(a[0], 1), 3),
        qml.pow(qml.CRY(a[1], [1, 4]), 0.3),
        qml.pow(qml.X(2), 0.5),
        qml.pow(qml.RY(7.0, 0), 0.5),
        qml.pow(qml.S(5), -1),
        qml.pow(qml.Hadamard(3), 0.25),
    ],
    "prod": lambda a: qml.prod(qml.RX(a[0], 1), qml.CNOT([1, 2]), qml.RY(a[1], 1)),
    "evolve": lambda a: [
        qml.evolve(qml.X(0) @ qml.Y(2), a[0]),
        qml.evolve(qml.X(0) + 0.5 * qml.Z(0) @ qml.Z(1), 0.7),
    ],
    "ApproxTimeEvolution": lambda a: qml.ApproxTimeEvolution(
        qml.Hamiltonian([0.3, 1.1], [qml.X(0), qml.Z(0) @ qml.Y(3)]), a[0], 2
    ),
    "idle": lambda a: [qml.Barrier([0, 1]), qml.Identity(2), qml.Snapshot(), qml.WireCut(1)],
    "BasisState on used wires": lambda a: qml.BasisState(np.array([1, 0, 1]), [4, 0, 2]),
    "StatePrep on used wires": lambda a: qml.StatePrep(UNITARIES[2][0], [4, 0]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name, device):
    def circuit(angles):
        scramble()
        OPERATIONS[name](angles)
        qml.RX(angles[5], 3)
        return qml.state()

    assert_device_matches(circuit, rand(6), wires=WIRES, device=device)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_in_a_layer(name):
    def circuit(inputs, angles):
        scramble()
        qml.AngleEmbedding(inputs, range(WIRES))
        OPERATIONS[name](angles)
        return qml.probs(range(WIRES))

    # PennyLane reads the diagonal's values to build its matrix.
    traces = name != "DiagonalQubitUnitary"
    assert_layer_matches(circuit, {"angles": 6}, rand(2, WIRES), WIRES, traces=traces)


def test_sparse_states_and_matrices():
    def circuit():
        qml.StatePrep(scipy.sparse.csr_matrix([[0.6, 0, 0, 0.8j]]), [1, 0])
        qml.QubitUnitary(scipy.sparse.csr_matrix(UNITARIES[2]), [2, 0])
        return qml.state()

    results = [qml.QNode(circuit, qml.device(name, 3))() for name in ("qdp.qubit", "default.qubit")]
    np.testing.assert_allclose(*results, atol=1e-12)


def test_a_matrix_for_each_sample():
    def circuit(angles):
        qml.Hadamard(0)
        qml.QubitUnitary(evolution_matrix(angles[:, None, None]), [2, 0])
        qml.StronglyEntanglingLayers(angles[:, None, None, None] * rand(3, 1, 3, 3), range(3))
        return qml.probs()

    assert_device_matches(circuit, rand(3), wires=3)


def test_states_prepared_on_fresh_wires_in_mid_circuit():
    def circuit(first, second, angle):
        qml.AmplitudeEmbedding(first, [3, 1], normalize=True)
        qml.RX(angle, 0)
        qml.CNOT([0, 1])
        qml.AmplitudeEmbedding(second, [4, 2], normalize=True)
        qml.BasisState(np.array([1]), [5])
        qml.CSWAP([0, 1, 4])
        return qml.state()

    assert_device_matches(circuit, rand(3, 4), rand(4, seed=1), rand(), wires=6)


def test_the_overlap_of_two_embeddings():
    def circuit(a, b):
        qml.AmplitudeEmbedding(a, [0, 1], normalize=True)
        qml.adjoint(qml.AmplitudeEmbedding)(b, [0, 1], normalize=True)
        return qml.probs()

    assert_device_matches(circuit, rand(4), rand(4, seed=1), wires=2)


@pytest.mark.parametrize("wires", [None, ["b", 7, "a", "idle"], ["idle", "a", 7, "b"]])
def test_wire_labels_in_any_order(wires):
    def circuit(angles):
        qml.RX(angles[0], "a")
        qml.CRY(angles[1], ["a", 7])
        qml.CNOT([7, "b"])
        qml.RY(angles[2], "b")
        return qml.state(), qml.probs(), qml.probs(["b", "a"])

    assert_device_matches(circuit, rand(3), wires=wires)


@pytest.mark.parametrize("used", [[1, 0, 2], [2, 0], [5, 1, 3]])
def test_state_order_on_a_device_without_wires(used):
    def circuit(angles):
        for wire, angle in zip(used, angles, strict=False):
            qml.RY(angle, wire)
        return qml.state()

    assert_device_matches(circuit, rand(3))


@pytest.mark.parametrize("settings", [{}, {"reset": True}, {"postselect": 1}])
def test_deferred_mid_circuit_measurement(settings):
    def circuit(inputs, angles):
        qml.RX(inputs[0], 0)
        qml.CRY(angles[0], [0, 1])
        outcome = qml.measure(0, **settings)
        qml.cond(outcome, qml.RY, qml.RX)(angles[1], 1)
        qml.CNOT([1, 0])
        return [qml.expval(qml.Z(0)), qml.probs([1]), qml.expval(outcome)]

    assert_device_matches(circuit, rand(1), rand(2, seed=1))
    assert_layer_matches(circuit, {"angles": 2}, rand(1))


def test_dynamically_allocated_wires():
    def circuit(angles):
        qml.RX(angles[0], 0)
        for _ in range(2):
            with qml.allocate(1) as (spare,):
                qml.CNOT([0, spare])
                qml.CRX(angles[1], [spare, 1])
        return qml.probs([0, 1])

    assert_device_matches(circuit, rand(2), wires=4)


def test_postselecting_the_impossible_is_an_error():
    @qml.qnode(qml.device("qdp.qubit"))
    def circuit():
        qml.measure(0, postselect=1)
        return qml.expval(qml.Z(0))

    with pytest.raises(ValueError, match="probability zero"):
        circuit()


def test_a_users_own_operations():
    class ByMatrix(qml.operation.Operation):
        @staticmethod
        def compute_matrix(angle):
            return evolution_matrix(angle)

    class ByDecomposition(qml.operation.Operation):
        @staticmethod
        def compute_decomposition(angle, wires):
            return [qml.RX(angle, wires[0]), qml.CZ(wires)]

    def circuit(angles):
        ByMatrix(angles[0], [1, 0])
        ByDecomposition(angles[1], [0, 1])
        return qml.state()

    assert_device_matches(circuit, rand(2), wires=2)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda: qml.DepolarizingChannel(0.1, 0), "DepolarizingChannel.*qdp.mixed"),
        (lambda: qml.Displacement(0.1, 0.2, 0), "Displacement.*default.gaussian"),
        (lambda: qml.RX(1j, 0), "real angles.*default.qubit"),
    ],
)
def test_what_cannot_run_names_a_device_that_can(operation, message):
    def circuit(inputs):
        operation()
        return qml.expval(qml.Z(0))

    qnode = qml.QNode(circuit, qml.device("qdp.qubit", wires=1))
    for model in (qnode, qdp.nn.QuantumLayer(qnode, {})):
        with pytest.raises(qml.exceptions.DeviceError, match=message):
            model(torch.ones(1))
