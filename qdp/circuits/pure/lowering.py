"""From a Structure to Programs on state vectors. No value is in either, so each is lowered once."""

import math
from functools import lru_cache
from typing import Any

from qdp.backends.plan import Preparation
from qdp.circuits.structure import (
    Instruction,
    Involution,
    Matrix,
    Outputs,
    Rotate,
    Shift,
    Structure,
    Transform,
)
from qdp.engine.builder import Builder
from qdp.engine.program import Angle, Program


@lru_cache(maxsize=128)
def lower(structure: Structure) -> list[Any]:
    """The steps to run: one Program, unless a Matrix must be applied between two."""
    count, preparation = structure.num_wires, structure.preparation
    builder, steps = Builder(count, structure.prepared_wires), list[Any]()
    for node in structure.nodes:
        if isinstance(node, Matrix):
            steps += _program(builder, preparation, Outputs()), node
            builder, preparation = Builder(count, range(count)), Preparation(count, 0j, False)
        else:
            for step in node.instructions():
                build(builder, step, node.is_adjoint)
    return [*steps, _program(builder, preparation, structure.outputs)]


def _program(builder: Builder, preparation: Preparation | None, outputs: Outputs) -> Program:
    sums = ([(factor, dict(word)) for factor, word in terms] for terms in outputs.sums)
    return builder.program(preparation, sums, outputs.marginals, outputs.returns_state)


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
