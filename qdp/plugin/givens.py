"""A unitary matrix on one or two wires as Givens rotations and phases.

The gates are the same for every matrix of a size. Only their angles differ.
"""

import cmath
import math

import numpy as np

from qdp.engine.builder import Controls
from qdp.engine.program import Angle
from qdp.plugin.instructions import Instruction, Rotate, Shift


def _states(size: int) -> list[int]:
    """In Gray-code order, neighbouring basis states differ on a single wire."""
    return [index ^ (index >> 1) for index in range(size)]


def _cleared(size: int) -> list[tuple[int, int]]:
    """The entries below the diagonal, each of which is turned into the one above it."""
    return [(row, column) for column in range(size - 1) for row in range(size - 1, column, -1)]


def givens_angles(matrix: np.ndarray) -> list[float]:
    states = _states(len(matrix))
    rest, angles = np.array(matrix, dtype=complex)[np.ix_(states, states)], list[float]()
    for row, column in _cleared(len(matrix)):
        upper, lower = rest[row - 1, column], rest[row, column]
        phase = cmath.phase(lower) - cmath.phase(upper) if lower else 0.0
        turn = math.atan2(abs(lower), abs(upper))
        rest[row] *= cmath.exp(-1j * phase)
        cos, sin = math.cos(turn), math.sin(turn)
        rest[row - 1 : row + 1] = [[cos, sin], [-sin, cos]] @ rest[row - 1 : row + 1]
        angles += phase, turn
    return [*map(cmath.phase, np.diag(rest)), *angles[::-1]]


def givens_rule(wires: tuple[int, ...], controls: Controls, *angles: Angle) -> list[Instruction]:
    spelled = [
        tuple((wire, state >> bit & 1) for bit, wire in enumerate(reversed(wires)))
        for state in _states(1 << len(wires))
    ]
    rest = iter(angles)
    steps: list[Rotate | Shift] = [Shift(next(rest), (*controls, *state)) for state in spelled]
    for row, _ in reversed(_cleared(len(spelled))):
        ((wire, value),) = set(spelled[row]) - set(spelled[row - 1])
        others = tuple(pair for pair in spelled[row] if pair[0] != wire)
        steps.append(
            Rotate(next(rest).times(2 if value else -2), ((wire, "Y"),), (*controls, *others))
        )
        steps.append(Shift(next(rest), (*controls, *spelled[row])))
    return [step for step in steps if step.angle.operand or step.angle.offset]
