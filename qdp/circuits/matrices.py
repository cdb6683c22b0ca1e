"""Gates and channels that are known only by their matrices."""

import cmath
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.circuits.gates import rot
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Instruction, Matrix, Node, Shift, Transform, Wires
from qdp.engine.builder import Controls
from qdp.engine.framework import Framework
from qdp.engine.program import Angle


class GivenMatrix(NamedTuple):
    """A Draft makes a Node or a Matrix of it, once it knows whether noise comes before it."""

    values: Any  # A matrix or a batch of them; for the form "Kraus", a stack.
    wires: Wires
    controls: Controls = ()
    form: str = "dense"
    is_fixed: bool = False  # Whether every call of the circuit will give the same one.
    is_trained: bool = False
    # With this, `values` are vectors, and it makes unitary matrices of a stack of them.
    unitaries: Callable[[Framework, Any], Any] | None = None
    name: str = "a channel"
    is_adjoint: bool = False

    @property
    def is_channel(self) -> bool:
        return self.form == "Kraus"


def matrix_node(given: GivenMatrix, sources: Sources) -> Node | Matrix:
    """The matrix on state vectors: a Node if the kernels can apply it, and else a Matrix."""
    xp, values, wires = sources.xp, given.values, given.wires
    if not 1 <= len(wires) <= MAX_DENSE_WIRES:
        matrix = values if given.unitaries is None else given.unitaries(xp, xp.array(values))
        return Matrix(sources.array(matrix, 2), wires, given.controls, is_adjoint=given.is_adjoint)
    if given.unitaries is not None:
        # With shots its entries are shifted, and then it is not unitary.
        entries = sources.entries(values, 1, 4 ** len(wires), given.unitaries)
        is_unitary = not sources.shots
    elif xp.owns(values) or np.ndim(values) > 2:
        entries = sources.entries(xp.array(values), 2, 4 ** len(wires), _as_given)
        is_unitary = False
    else:
        matrix = np.array(values, complex, order="C")
        is_unitary = is_surely_unitary(matrix)
        if is_unitary and len(wires) == 1 and not given.controls:
            # As angles, it shares its trips over the state with the gates on other wires.
            return by_angles(given, sources)
        entries = sources.numbers(matrix.view(float).ravel().tolist(), given.is_fixed)
    return Node(transform, wires, given.controls, (entries,), (is_unitary,), given.is_adjoint)


def is_surely_unitary(matrix: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max() < 1e-13)


def by_angles(given: GivenMatrix, sources: Sources) -> Node:
    """A constant unitary on one wire, as a phase and three rotations."""
    angles = sources.numbers(_euler_angles(np.array(given.values, complex)), given.is_fixed)
    return Node(_euler, given.wires, given.controls, (angles,), (), given.is_adjoint)


def transform(
    is_unitary: bool, wires: Wires, controls: Controls, *entries: Angle
) -> list[Instruction]:
    return [Transform(entries, wires, controls, is_unitary)]


def _euler_angles(matrix: np.ndarray) -> list[float]:
    """A global phase, and then the angles of RZ, RY and RZ."""
    phase = cmath.phase(np.linalg.det(matrix)) / 2
    upper, lower = matrix[:, 0] * cmath.exp(-1j * phase)
    first, second = cmath.phase(upper), cmath.phase(lower)
    return [phase, -first - second, 2 * math.atan2(abs(lower), abs(upper)), second - first]


def _euler(wires: Wires, controls: Controls, phase: Angle, *angles: Angle) -> list[Instruction]:
    return [Shift(phase, controls), *rot(wires, controls, *angles)]


def _as_given(xp: Framework, matrices: Any) -> Any:
    return matrices
