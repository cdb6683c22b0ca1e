"""Our own gates for the templates whose decompositions have wrong gradients.

Each gives nodes and operations with the template's own unitary, or None where it does not apply.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops import Evolution, Pow

from qdp.circuits.gates import multiplexed
from qdp.circuits.mottonen import factors_of
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Matrix, Node
from qdp.engine.builder import Controls
from qdp.pennylane.operations.exponentials import evolution, power
from qdp.pennylane.operations.operator_matrices import operator_matrix, orbital_rotation
from qdp.pennylane.parameters import arrays_in

Substitute = Callable[[Any, Sources, Controls], list[Any] | None]
# Its matrix has 4**wires entries.
_MAX_ORBITALS = 10


def _preparation(op: Any, sources: Sources, controls: Controls) -> list[Any]:
    factors = factors_of(sources.xp, sources.xp.array(op.data[0]))
    return [Matrix(sources.array(factors, 1), sources.wires(op.wires), controls, "preparation")]


def _multiplexer(
    letter: str, angles: Any, labels: Any, sources: Sources, controls: Controls
) -> Node:
    """The last wire turns by the angle that the others pick."""
    xp, shape = sources.xp, tuple(angles.shape)
    for level in range(len(labels) - 1):
        halves = angles.reshape((*shape[:-1], 1 << level, 2, shape[-1] >> level + 1)) / 2
        low, high = halves[..., 0, :], halves[..., 1, :]
        angles = xp.stack([low + high, low - high], -2).reshape(shape)
    wires = sources.wires(labels)
    return Node(multiplexed, wires, controls, (sources.angles(angles, 1),), (letter,))


def _select_pauli_rot(op: Any, sources: Sources, controls: Controls) -> list[Any]:
    letter, angles = op.hyperparameters["rot_axis"], sources.xp.array(op.data[0])
    return [_multiplexer(letter, angles, op.wires, sources, controls)]


def _fable(op: Any, sources: Sources, controls: Controls) -> list[Any] | None:
    if op.hyperparameters["tol"]:
        return None
    xp, (target, *others) = sources.xp, op.wires
    angles = 2 * xp.library.arccos(xp.array(op.data[0]).reshape(-1))
    rows, columns = others[: len(others) // 2], others[len(others) // 2 :]
    spread = list(map(qml.Hadamard, rows))
    swaps = [qml.SWAP(pair) for pair in zip(rows, columns, strict=True)]
    oracle = _multiplexer("Y", angles, [*others, target], sources, controls)
    return [*spread, oracle, *swaps, *spread]


def _basis_rotation(op: Any, sources: Sources, _: Controls) -> list[Any] | None:
    """PennyLane gives a real matrix other signs than a complex one. So where complex numbers happen
    to be real, it has no slope."""
    xp, count = sources.xp, len(op.wires)
    matrix = xp.array(op.data[0])
    is_complex = xp.dtype_of(matrix).kind == "c"
    if count > _MAX_ORBITALS or matrix.shape != (count, count):
        return None
    if is_complex and qml.math.is_real_obj_or_close(xp.detach(matrix)):
        return None
    orbitals = xp.swapaxes(matrix, 0, 1)
    if not is_complex:
        matrix = xp.cast(matrix, np.result_type(xp.dtype_of(matrix), np.float32))
        is_mirrored = xp.library.linalg.det(xp.detach(matrix)) < 0
        signs = xp.array((-1.0) ** np.arange(count))
        signs = xp.where(is_mirrored & xp.array(np.arange(count) == 0), -signs, signs)
        orbitals = orbitals * signs[:, None] * signs
    return [qml.QubitUnitary(orbital_rotation(xp, orbitals), op.wires)]


def _iqp(op: Any, sources: Sources, _: Controls) -> list[Any]:
    settings, count = op.hyperparameters, len(op.wires)
    start = [qml.PauliRot(np.pi / 2, "Y" + "X" * (count - 1), op.wires)] * settings["spin_sym"]
    return start + [
        qml.PauliRot(2 * weight, "X" * len(places), op.wires.subset(places))
        for weight, gate in zip(settings["weights"], settings["pattern"], strict=True)
        for places in gate
    ]


def _hilbert_schmidt(op: Any, sources: Sources, _: Controls) -> list[Any]:
    """PennyLane can conjugate only the matrices of NumPy and JAX."""
    xp, half, settings = sources.xp, len(op.wires) // 2, op.hyperparameters
    pairs = list(zip(op.wires[:half], op.wires[half:], strict=True))
    conjugates = [
        qml.QubitUnitary(xp.conj(xp.array(operator_matrix(xp, part))), part.wires)
        for part in settings["V"]
    ]
    entangle = [gate for pair in pairs for gate in (qml.Hadamard(pair[0]), qml.CNOT(pair))]
    undone = entangle[:2] if type(op) is qml.LocalHilbertSchmidt else entangle
    return [*entangle, *settings["U"], *conjugates, *reversed(undone)]


SUBSTITUTES: dict[type, Substitute] = {
    qml.MottonenStatePreparation: _preparation,
    qml.MultiplexerStatePreparation: _preparation,
    qml.SelectPauliRot: _select_pauli_rot,
    qml.FABLE: _fable,
    qml.BasisRotation: _basis_rotation,
    qml.IQP: _iqp,
    qml.HilbertSchmidt: _hilbert_schmidt,
    qml.LocalHilbertSchmidt: _hilbert_schmidt,
}


def substitute_for(op: Any) -> Substitute | None:
    """A template of constants has no gradient, and keeps its decomposition."""
    if isinstance(op, Pow):
        return power
    if type(op) is Evolution:
        return evolution
    return SUBSTITUTES[type(op)] if type(op) in SUBSTITUTES and arrays_in(op) else None
