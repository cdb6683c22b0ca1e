"""From a tape's Structure to Programs. No value is in either, so each is lowered once."""

import math
from functools import lru_cache
from typing import Any

from qdp.backends.plan import Preparation
from qdp.circuits.structure import (
    Instruction,
    Involution,
    Matrix,
    Node,
    Outputs,
    Rotate,
    Shift,
    Structure,
    Transform,
)
from qdp.engine.builder import Builder
from qdp.engine.program import Angle, Program

# For each operand from 1 on: the operand that takes its place, and each slot's place in that.
Moves = tuple[tuple[int, tuple[int, ...]], ...]


@lru_cache(maxsize=128)
def lower(structure: Structure, moves: Moves | None) -> tuple[list[Program], list[Matrix]]:
    """It is usually one Program. Each Matrix cuts it in two."""
    num_wires, wires, preparation, nodes, outputs, _ = structure
    builder, programs, matrices = Builder(num_wires, wires), [], []
    for node in nodes:
        if isinstance(node, Matrix):
            programs.append(_program(builder, preparation, Outputs()))
            matrices.append(node)
            builder, preparation = (
                Builder(num_wires, range(num_wires)),
                Preparation(num_wires, 0j, False),
            )
        else:
            for step in instructions_of(node, moves):
                build(builder, step, node.is_adjoint)
    return [*programs, _program(builder, preparation, outputs)], matrices


def _program(builder: Builder, preparation: Preparation | None, outputs: Outputs) -> Program:
    words = map(dict, outputs.words)
    return builder.program(preparation, words, outputs.marginals, outputs.returns_state)


def angles_of(node: Node, moves: Moves | None) -> list[Angle]:
    angles: list[Angle] = []
    for operand, items in node.angles:
        if operand is None:
            angles += map(Angle, items)
            continue
        if moves is not None:
            operand, slots = moves[operand - 1]
            items = [slots[slot] for slot in items]
        angles += (Angle(0.0, 1.0, slot, operand) for slot in items)
    return angles


def instructions_of(node: Node, moves: Moves | None) -> list[Instruction]:
    """In the order in which they act. Those of an adjoint have still to be inverted."""
    steps = node.rule(*node.settings, node.wires, node.controls, *angles_of(node, moves))
    return steps[::-1] if node.is_adjoint else steps


def build(builder: Any, step: Instruction, is_adjoint: bool) -> None:
    """`builder` is a Builder or a MapBuilder."""
    sign = -1 if is_adjoint else 1
    match step:
        case Rotate(angle, paulis, controls):
            builder.pauli_rotation(angle.times(sign), dict(paulis), controls)
        case Shift(angle, controls):
            builder.phase_shift(angle.times(sign), controls)
        case Involution(name, wires, controls):
            getattr(builder, name)(*wires, controls)
        case Transform(entries):
            builder.matrix(_adjoint(entries) if is_adjoint else entries, *step[1:])
        case _:
            raise TypeError(f"{step!r} is not an instruction for {type(builder).__name__}.")


def _adjoint(entries: tuple[Angle, ...]) -> tuple[Angle, ...]:
    size = math.isqrt(len(entries) // 2)
    return tuple(
        entries[2 * (row * size + column) + part].times(-1 if part else 1)
        for column in range(size)
        for row in range(size)
        for part in range(2)
    )
