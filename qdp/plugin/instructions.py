"""Gates on numbered wires, as hashable records, so that a known circuit is not built again."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qdp.backends.plan import Preparation
from qdp.engine.builder import Builder, Controls
from qdp.engine.program import Angle, Program

PauliWord = tuple[tuple[int, str], ...]


class Rotate(NamedTuple):
    angle: Angle
    paulis: PauliWord
    controls: Controls


class Shift(NamedTuple):
    angle: Angle
    controls: Controls


class Involution(NamedTuple):
    name: str  # Builder's "x", "swap" or "hadamard".
    wires: tuple[int, ...]
    controls: Controls


class Unitary(NamedTuple):
    entries: tuple[tuple[complex, ...], ...]
    wires: tuple[int, ...]
    controls: Controls
    is_adjoint: bool = False


class Dense(NamedTuple):
    """A matrix that torch applies between two Programs. `extra` is its place among the extras."""

    extra: int
    wires: tuple[int, ...]
    controls: Controls
    is_diagonal: bool = False
    is_postselection: bool = False
    is_adjoint: bool = False


Instruction = Rotate | Shift | Involution | Unitary | Dense


def inverse(instructions: Sequence[Instruction]) -> list[Instruction]:
    def invert(step: Instruction) -> Instruction:
        if isinstance(step, Rotate | Shift):
            return step._replace(angle=step.angle.times(-1))
        if isinstance(step, Unitary | Dense):
            return step._replace(is_adjoint=not step.is_adjoint)
        return step

    return [invert(step) for step in reversed(instructions)]


class Outputs(NamedTuple):
    words: tuple[PauliWord, ...] = ()
    marginals: tuple[tuple[int, ...], ...] = ()
    returns_state: bool = True


@lru_cache(maxsize=64)
def build_program(
    num_wires: int,
    prepared_wires: tuple[int, ...],
    preparation: Preparation | None,
    instructions: tuple[Instruction, ...],
    outputs: Outputs,
) -> Program:
    builder = Builder(num_wires, prepared_wires)
    for step in instructions:
        match step:
            case Rotate(angle, paulis, controls):
                builder.pauli_rotation(angle, dict(paulis), controls)
            case Shift(angle, controls):
                builder.phase_shift(angle, controls)
            case Involution(name, wires, controls):
                getattr(builder, name)(*wires, controls)
            case Unitary(entries, wires, controls, is_adjoint):
                matrix = np.array(entries)
                builder.unitary(matrix.conj().T if is_adjoint else matrix, wires, controls)
    words = [dict(word) for word in outputs.words]
    return builder.program(preparation, words, outputs.marginals, outputs.returns_state)
