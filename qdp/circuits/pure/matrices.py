"""Operations that are known only by their matrix."""

import cmath
import math
from typing import Any

import numpy as np
import pennylane as qml

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.circuits.gates import rot
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Instruction, Matrix, Node, Shift, Transform
from qdp.engine.builder import Controls
from qdp.engine.framework import Framework
from qdp.engine.program import Angle
from qdp.pennylane.operations.operator_matrices import operator_matrix, special_unitaries

_Wires = tuple[int, ...]


def by_matrix(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> Node | Matrix:
    """A Node where the kernels can apply it."""
    xp, fits = sources.xp, 1 <= len(wires) <= MAX_DENSE_WIRES
    if not fits or is_for_the_framework(op):
        return in_framework(op, wires, sources, controls)
    if is_exponential(op, xp):
        entries = sources.entries(op.data[0], 1, 4 ** len(wires), special_unitaries)
        # With shots its entries are shifted, and then it is not unitary.
        return Node(_transform, wires, controls, (entries,), (not sources.has_shots,))
    matrix = operator_matrix(xp, op)
    if xp.owns(matrix) or np.ndim(matrix) > 2:
        entries = sources.entries(xp.array(matrix), 2, 4 ** len(wires), _as_given)
        return Node(_transform, wires, controls, (entries,), (False,))
    matrix, is_fixed = np.array(matrix, complex, order="C"), not op.data
    is_unitary = is_surely_unitary(matrix)
    if is_unitary and len(wires) == 1 and not controls:
        # As angles, it shares its sweeps with the gates on other wires.
        return by_angles(matrix, wires, sources, controls, is_fixed)
    entries = sources.numbers(matrix.view(float).ravel().tolist(), is_fixed)
    return Node(_transform, wires, controls, (entries,), (is_unitary,))


def is_for_the_framework(op: Any) -> bool:
    is_wide_diagonal = type(op) is qml.DiagonalQubitUnitary and len(op.wires) > 2
    return is_wide_diagonal or not op.has_matrix or isinstance(op, qml.Projector)


def in_framework(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> Matrix:
    if type(op) is qml.DiagonalQubitUnitary:
        return Matrix(sources.extra(op.data[0], 1), wires, controls, "diagonal")
    if not op.has_matrix:
        return Matrix(sources.extra(op.sparse_matrix(), 2), wires, controls, "sparse")
    extra = sources.extra(operator_matrix(sources.xp, op), 2)
    return Matrix(extra, wires, controls, "dense", isinstance(op, qml.Projector))


def is_exponential(op: Any, xp: Framework) -> bool:
    """Whether `special_unitaries` can make its matrix."""
    is_array = type(op) is qml.SpecialUnitary and xp.owns(op.data[0])
    return is_array and xp.dtype_of(op.data[0]).kind != "c"


def is_surely_unitary(matrix: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max() < 1e-13)


def by_angles(
    matrix: np.ndarray, wires: _Wires, sources: Sources, controls: Controls, is_fixed: bool
) -> Node:
    """A constant unitary on one wire."""
    return Node(_euler, wires, controls, (sources.numbers(_euler_angles(matrix), is_fixed),))


def _transform(
    is_unitary: bool, wires: _Wires, controls: Controls, *entries: Angle
) -> list[Instruction]:
    return [Transform(entries, wires, controls, is_unitary)]


def _euler_angles(matrix: np.ndarray) -> list[float]:
    """A global phase, and then the angles of `qml.Rot`."""
    phase = cmath.phase(np.linalg.det(matrix)) / 2
    upper, lower = matrix[:, 0] * cmath.exp(-1j * phase)
    first, second = cmath.phase(upper), cmath.phase(lower)
    return [phase, -first - second, 2 * math.atan2(abs(lower), abs(upper)), second - first]


def _euler(wires: _Wires, controls: Controls, phase: Angle, *angles: Angle) -> list[Instruction]:
    return [Shift(phase, controls), *rot(wires, controls, *angles)]


def _as_given(xp: Framework, matrices: Any) -> Any:
    return matrices
