"""Gates on numbered wires, as hashable records."""

from collections.abc import Callable
from typing import Any, NamedTuple

from qdp.backends.plan import Preparation
from qdp.engine.builder import Controls
from qdp.engine.program import Angle
from qdp.plugin.sources import Angles

PauliWord = tuple[tuple[int, str], ...]


class Rotate(NamedTuple):
    angle: Angle
    paulis: PauliWord
    controls: Controls


class Shift(NamedTuple):
    angle: Angle
    controls: Controls


class Involution(NamedTuple):
    name: str  # Builder's "x", "y", "swap" or "hadamard".
    wires: tuple[int, ...]
    controls: Controls


class Transform(NamedTuple):
    """The arguments of Builder's `matrix`."""

    entries: tuple[Angle, ...]
    wires: tuple[int, ...]
    controls: Controls
    is_unitary: bool


Instruction = Rotate | Shift | Involution | Transform


class Node(NamedTuple):
    """An operation of the tape. Its instructions are rule(*settings, wires, controls, *angles)."""

    rule: Callable[..., list[Instruction]]
    wires: tuple[int, ...]
    controls: Controls
    angles: tuple[Angles, ...] = ()
    settings: tuple[Any, ...] = ()
    is_adjoint: bool = False


class Matrix(NamedTuple):
    """What the framework applies between two Programs. `extra` is its place among the extras."""

    extra: int
    wires: tuple[int, ...]
    controls: Controls
    form: str = "dense"  # Or "diagonal" or "sparse".
    is_postselection: bool = False
    is_adjoint: bool = False


class Outputs(NamedTuple):
    words: tuple[PauliWord, ...] = ()
    marginals: tuple[tuple[int, ...], ...] = ()
    returns_state: bool = True


class Structure(NamedTuple):
    """All of a tape but its values."""

    num_wires: int
    prepared_wires: tuple[int, ...]
    preparation: Preparation | None
    nodes: tuple[Node | Matrix, ...]
    outputs: Outputs
