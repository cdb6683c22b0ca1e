"""The operations that have parameters and no rule of qdp's own. Each takes six angles."""

import numpy as np
import pennylane as qml
from pennylane import X, Y, Z

import qdp

WIRES = 5
math = qml.math
HERMITIAN = np.array([[0.3, 1 - 0.5j], [1 + 0.5j, -0.8]])
FILLED = np.array([1, 1, 0, 0])
SUM = qml.Hamiltonian([0.3, 1.1], [X(0), Z(0) @ Y(1)])
COMMUTING = qml.Hamiltonian([1.0, -2.0], [X(0) @ Y(1), Y(0) @ X(1)])


def shaped(a, *shape):
    """The angles over and over, in this shape."""
    return math.reshape(a[np.arange(np.prod(shape)) % 6], shape)


def unit(a, size=4):
    """A real state that has zeros where the angles do, but for its second amplitude."""
    vector = shaped(a, size) + math.convert_like(np.eye(size)[1], a)
    return vector / math.sqrt(math.sum(vector * vector))


def phased(a):
    return unit(a) * math.exp(1j * a[2:])


def turn(a):
    cos, sin = math.cos(a), math.sin(a)
    return math.stack([math.stack([cos, -sin]), math.stack([sin, cos])])


def weighted(a):
    return qml.Hamiltonian([a[0], a[1]], [X(0), Z(0) @ Y(1)])


def orbitals(a):
    first = turn(a[0]) * math.exp(1j * a[1:3])
    wide = [math.convert_like(np.eye(3, dtype=complex)[:, n : n + 2], a) for n in (0, 1)]
    rest = [math.convert_like(np.diag(np.eye(3, dtype=complex)[n]), a) for n in (2, 0)]
    parts = zip(wide, (first, turn(a[3]) + 0j), rest, strict=True)
    left, right = (columns @ part @ math.T(columns) + other for columns, part, other in parts)
    return left @ right


def block(weights, wires):
    qml.RX(weights[0], wires[0])
    qml.CRY(weights[1], wires)


def block_in_time(time, angle, wires):
    block([time * angle, time], wires)


OPERATIONS = {
    "evolve a sum": lambda a: qml.evolve(X(0) + Y(0), a[0]),
    "evolve with weights": lambda a: qml.evolve(0.6 * X(0) + 0.8 * Y(0), a[0]),
    "evolve a Hamiltonian": lambda a: qml.evolve(SUM, a[0]),
    "evolve commuting words": lambda a: qml.evolve(COMMUTING, a[0]),
    "evolve a scaled word": lambda a: qml.evolve(0.7 * (X(0) @ Z(2)), a[0]),
    "evolve a matrix": lambda a: qml.evolve(qml.Hermitian(HERMITIAN, 1), a[0]),
    "evolve a projector": lambda a: qml.evolve(qml.Projector([1, 0], [0, 1]), a[0]),
    "evolve on five wires": lambda a: qml.evolve(X(0) @ Y(1) @ Z(2) + Z(0) @ X(3) @ X(4), a[0]),
    "evolve trained weights": lambda a: qml.evolve(weighted(a), a[2] + 1),
    "evolve a trained word": lambda a: qml.evolve(X(0) * a[0], 0.7),
    "exp of a word": lambda a: qml.exp(X(0) @ Y(1), 1j * a[0]),
    "exp of a sum": lambda a: qml.exp(X(0) + Z(0), 1j * a[0]),
    "exp of a scaled sum": lambda a: qml.exp((X(0) + Z(0)) * (1j * a[0])),
    "controlled evolution": lambda a: qml.ctrl(qml.adjoint(qml.evolve(SUM, a[0])), 3),
    "whole power": lambda a: qml.pow(qml.Rot(a[0], a[1], a[2], 0), 2),
    "inverse": lambda a: qml.pow(qml.U3(a[0], a[1], a[2], 0), -1),
    "power of a rotation": lambda a: qml.pow(qml.CRY(a[0], [1, 0]), 0.3),
    "power of Rot": lambda a: qml.pow(qml.Rot(a[0], a[1] + 0.4, a[2], 0), 0.5),
    "power of an evolution": lambda a: qml.pow(qml.evolve(SUM, a[0]), 2),
    "product": lambda a: qml.prod(qml.RX(a[0], 1), qml.CNOT([1, 2]), qml.RY(a[1], 1)),
    "phase times a gate": lambda a: qml.s_prod(math.exp(1j * a[0]), qml.RY(a[1], 0)),
    "change of basis": lambda a: qml.change_op_basis(qml.RX(a[0], 0), qml.CRZ(a[1], [0, 1])),
    "OrbitalRotation": lambda a: qml.OrbitalRotation(a[0], range(4)),
    "PCPhase": lambda a: qml.PCPhase(a[0], 3, range(3)),
    "SpecialUnitary": lambda a: qml.SpecialUnitary(a[:3], 0),
    "wider SpecialUnitary": lambda a: qml.SpecialUnitary(shaped(a, 15), [2, 0]),
    "QubitUnitary": lambda a: qml.QubitUnitary(turn(a[0]), 0),
    "ControlledQubitUnitary": lambda a: qml.ControlledQubitUnitary(turn(a[0]), [1, 0]),
    "DiagonalQubitUnitary": lambda a: qml.DiagonalQubitUnitary(math.exp(1j * a[:4]), [1, 0]),
    "wider diagonal": lambda a: qml.DiagonalQubitUnitary(math.exp(1j * shaped(a, 8)), range(3)),
    "BlockEncode": lambda a: qml.BlockEncode(shaped(a, 2, 2) / 5, [0, 1]),
    "IQPEmbedding": lambda a: qml.IQPEmbedding(a[:3], range(3)),
    "QAOAEmbedding": lambda a: qml.QAOAEmbedding(a[:2], shaped(a, 2, 3), [0, 1]),
    "RandomLayers": lambda a: qml.RandomLayers(shaped(a, 2, 3), range(3)),
    "SimplifiedTwoDesign": lambda a: qml.SimplifiedTwoDesign(a[:2], shaped(a, 2, 1, 2), [0, 1]),
    "ArbitraryUnitary": lambda a: qml.ArbitraryUnitary(a[:3], [0]),
    "ArbitraryStatePreparation": lambda a: qml.ArbitraryStatePreparation(a, [0, 1]),
    "ApproxTimeEvolution": lambda a: qml.ApproxTimeEvolution(weighted(a), a[2] + 1, 2),
    "TrotterProduct": lambda a: qml.TrotterProduct(SUM, a[0], n=2, order=2),
    "TrotterProduct's weights": lambda a: qml.TrotterProduct(
        weighted(a), 0.7, check_hermitian=False
    ),
    "CommutingEvolution": lambda a: qml.CommutingEvolution(COMMUTING, a[0]),
    "QDrift": lambda a: qml.QDrift(SUM, a[0], n=3, seed=1),
    "cost_layer": lambda a: qml.qaoa.cost_layer(a[0], qml.Hamiltonian([0.4], [Z(0) @ Z(1)])),
    "FermionicSingleExcitation": lambda a: qml.FermionicSingleExcitation(a[0], range(3)),
    "FermionicDoubleExcitation": lambda a: qml.FermionicDoubleExcitation(a[0], [0, 1], [2, 3]),
    "AllSinglesDoubles": lambda a: qml.AllSinglesDoubles(
        a[:2], range(4), np.array([1, 1, 0, 0]), singles=[[0, 2]], doubles=[[0, 1, 2, 3]]
    ),
    "ParticleConservingU1": lambda a: qml.ParticleConservingU1(shaped(a, 1, 2, 2), range(3)),
    "ParticleConservingU2": lambda a: qml.ParticleConservingU2(shaped(a, 1, 5), range(3)),
    "GateFabric": lambda a: qml.GateFabric(shaped(a, 1, 1, 2), range(4), np.array([1, 1, 0, 0])),
    "BasisRotation": lambda a: qml.BasisRotation([0, 1], turn(a[0])),
    "Select": lambda a: qml.Select([qml.RY(a[0], 0), qml.RX(a[1], 1)], control=[2]),
    "SelectPauliRot": lambda a: qml.SelectPauliRot(a[:4], [0, 1], 2, "Y"),
    "ControlledSequence": lambda a: qml.ControlledSequence(qml.RX(a[0], 0), [1, 2]),
    "Reflection": lambda a: qml.Reflection(qml.RY(a[0], 0), a[1] + 1),
    "QSVT": lambda a: qml.QSVT(qml.RX(a[0], 0), [qml.RZ(a[1], 0), qml.RZ(a[2], 0)]),
    "GQSP": lambda a: qml.GQSP(qml.RX(0.3, 1), shaped(a, 3, 2), 0),
    "FABLE": lambda a: qml.FABLE(shaped(a, 2, 2) / 2, range(3)),
    "PrepSelPrep": lambda a: qml.PrepSelPrep(weighted(a + 2), control=[2]),
    "MPS": lambda a: qml.MPS(range(3), 2, block, 2, shaped(a, 2, 2)),
    "TTN": lambda a: qml.TTN(range(4), 2, block, 2, shaped(a, 3, 2)),
    "MERA": lambda a: qml.MERA(range(4), 2, block, 2, shaped(a, 5, 2)),
    "TwoLocalSwapNetwork": lambda a: qml.templates.TwoLocalSwapNetwork(
        range(3), lambda index, wires, param: qml.CRY(param, index), a[:3]
    ),
    "Qubitization": lambda a: qml.Qubitization(weighted(a + 2), control=[2]),
    "QuantumPhaseEstimation": lambda a: qml.QuantumPhaseEstimation(
        qml.RX(a[0], 0), estimation_wires=[1, 2]
    ),
    "phase estimation of a matrix": lambda a: qml.QuantumPhaseEstimation(turn(a[0]), [0], [1, 2]),
    "AmplitudeAmplification": lambda a: qml.AmplitudeAmplification(qml.RY(a[0], 0), Z(0), 2),
    "HilbertSchmidt": lambda a: qml.HilbertSchmidt(qml.RX(a[0], 1), qml.RY(0.4, 0)),
    "LocalHilbertSchmidt": lambda a: qml.LocalHilbertSchmidt(
        qml.CRX(a[0], [2, 3]), qml.CRY(0.4, [0, 1])
    ),
    "IQP": lambda a: qml.IQP(a[:3], 2, [[[0]], [[1]], [[0, 1]]]),
    "UCCSD": lambda a: qml.UCCSD(a[:2], range(4), [[0, 1, 2]], [[[0, 1], [2, 3]]], FILLED),
    "kUpCCGSD": lambda a: qml.kUpCCGSD(shaped(a, 1, 6), range(4), init_state=FILLED),
    "trotterize": lambda a: qml.trotterize(block_in_time, n=2)(a[0] + 1, a[1], wires=[0, 1]),
    "Subroutine": lambda a: qml.templates.Subroutine(block).operator(a[:2], wires=[0, 1]),
    "embedding of phases": lambda a: qml.AngleEmbedding(a[:2], [0, 1], "Z"),
    "entangler of phases": lambda a: qml.BasicEntanglerLayers(shaped(a, 2, 2), [0, 1], qml.U1),
    "controlled layers": lambda a: qml.ctrl(
        qml.StronglyEntanglingLayers(shaped(a, 1, 2, 3), [0, 1]), [3, 2]
    ),
    "twice controlled": lambda a: qml.ctrl(qml.RY(a[0], 0), [3, 2]),
    "controlled phase": lambda a: qml.ctrl(qml.GlobalPhase(a[0], 0), [3, 2]),
    "trained exponent": lambda a: qml.pow(qml.CNOT([0, 1]), a[0]),
    "trained exponent and angle": lambda a: qml.pow(qml.RX(a[0], 0), a[1]),
    "power of a matrix": lambda a: qml.pow(qml.QubitUnitary(turn(a[0]), 0), -3),
    "power of a template": lambda a: qml.pow(qml.IQPEmbedding(a[:2], [0, 1]), 2),
    "evolve a trained matrix": lambda a: qml.evolve(
        qml.Hermitian(turn(a[0]) * math.convert_like(np.array([1.0, -1.0]), a), 1), 0.8
    ),
    "evolve trained commuting words": lambda a: qml.evolve(Z(0) * a[0] + X(1) * a[1], a[2] + 1),
    "sum of gates": lambda a: qml.I(0) * math.cos(a[0]) + X(0) * (1j * math.sin(a[0])),
    "ApproxTimeEvolution's sum": lambda a: qml.ApproxTimeEvolution(
        X(0) * a[0] + Z(0) * a[1], 0.7, 1
    ),
    "complex BasisRotation": lambda a: qml.BasisRotation([2, 0, 1], orbitals(a + 1)),
    "mirroring BasisRotation": lambda a: qml.BasisRotation(
        [2, 0, 1], -math.real(orbitals(a * math.convert_like(np.array([1.0, 0, 0, 1, 0, 0]), a)))
    ),
    "QROMStatePreparation": lambda a: qml.QROMStatePreparation(unit(a + 2), [0, 1], [2, 3], [4]),
    "MPSPrep": lambda a: qml.MPSPrep([turn(a[0]) / 2**0.5, turn(a[1])], [0, 1], work_wires=[2]),
    "wide matrix": lambda a: qml.DiagonalQubitUnitary(math.exp(1j * shaped(a, 32)), range(5)),
    "oblong BlockEncode": lambda a: qml.BlockEncode(shaped(a, 2, 3) / 6, [2, 0, 1]),
    "wider FABLE": lambda a: qml.FABLE(shaped(a, 4, 4) / 2, range(5)),
    "Superposition": lambda a: qml.Superposition(unit(a + 2, 2), [[0, 1], [1, 0]], [0, 1], 2),
    "IQP with spin symmetry": lambda a: qml.IQP([a[0], a[1]], 3, [[[2, 0], [1]], [[1, 2]]], True),
    "marked gate": lambda a: qml.fourier.mark(qml.RX(a[0], 0), "x"),
    "CommutingEvolution's weights": lambda a: qml.CommutingEvolution(
        qml.Hamiltonian([a[0], a[1]], COMMUTING.ops), 0.7
    ),
    "negative PrepSelPrep": lambda a: qml.PrepSelPrep(weighted(a - 2), control=[2]),
    "Controlled matrix": lambda a: qml.ops.Controlled(qml.QubitUnitary(turn(a[0]), 0), [1]),
    "controlled FABLE": lambda a: qml.ctrl(qml.FABLE(shaped(a, 2, 2) / 2, range(3)), 4),
    "evolve a word twice": lambda a: qml.evolve(X(0) * a[0] + X(0) * a[1] + qml.I(1) * a[2], 0.6),
    "Trotter of a difference": lambda a: qml.TrotterProduct(
        X(0) * a[0] - Z(0) * a[1], 0.7, n=2, order=4, check_hermitian=False
    ),
    "QSVT of a block": lambda a: qml.QSVT(
        qml.BlockEncode(HERMITIAN / 3, [0, 1]), [qml.PCPhase(a[n], 2, [0, 1]) for n in range(3)]
    ),
}

# Under autograd PennyLane's matrix of an evolution is wrong, so none of these may ask for it.
HOLDERS = {
    "label": lambda op: qml.drawer.label(op, "x"),
    "mark": lambda op: qml.fourier.mark(op, "x"),
    "prod": lambda op: qml.prod(op, qml.H(1)),
    "s_prod": lambda op: qml.s_prod(1j, op),
    "pow of prod": lambda op: qml.pow(qml.prod(op, qml.H(1)), 2),
    "pow of a change": lambda op: qml.pow(qml.change_op_basis(op, qml.H(1)), 2),
    "pow of QSVT": lambda op: qml.pow(qml.QSVT(op, [qml.RZ(0.3, 0), qml.RZ(0.5, 0)]), 2),
    "change_op_basis": lambda op: qml.change_op_basis(op, qml.H(1)),
    "Select": lambda op: qml.Select([op, X(0)], [2]),
    "Reflection": lambda op: qml.Reflection(op, 0.8),
    "QSVT": lambda op: qml.QSVT(op, [qml.RZ(0.3, 0), qml.RZ(0.5, 0)]),
    "GQSP": lambda op: qml.GQSP(op, np.full((3, 2), 0.4), 2),
    "phase estimation": lambda op: qml.QuantumPhaseEstimation(op, estimation_wires=[2, 3]),
    "AmplitudeAmplification": lambda op: qml.AmplitudeAmplification(op, Z(0)),
    "HilbertSchmidt": lambda op: qml.HilbertSchmidt(op, qml.CRY(0.4, [2, 3])),
}
OPERATIONS |= {
    f"evolution within {name}": lambda a, hold=hold: hold(qml.evolve(SUM, a[0]))
    for name, hold in HOLDERS.items()
}

# Where an amplitude is zero, only the first columns of their unitaries are smooth.
PREPARATIONS = {
    "real Mottonen": lambda a: qml.MottonenStatePreparation(unit(a), [0, 1]),
    "complex Mottonen": lambda a: qml.MottonenStatePreparation(phased(a), [1, 0]),
    "wider Mottonen": lambda a: qml.MottonenStatePreparation(unit(a, 8), [2, 0, 1]),
    "Multiplexer": lambda a: qml.MultiplexerStatePreparation(phased(a), [0, 1]),
    "StatePrep": lambda a: qml.StatePrep(phased(a), [0, 1]),
    "AmplitudeEmbedding": lambda a: qml.AmplitudeEmbedding(2 * unit(a), [0, 1], normalize=True),
    "qdp's embedding": lambda a: qdp.AmplitudeEmbedding(2 * unit(a, 3), [0, 1], pad_with=0.0),
}
