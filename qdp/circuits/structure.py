"""Gates on numbered wires, as hashable records."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from qdp.backends.plan import Preparation
from qdp.circuits.mixed.maps import Map
from qdp.circuits.mixed.parameters import Bound
from qdp.circuits.sources import Angles
from qdp.engine.builder import Controls
from qdp.engine.program import Angle

PauliWord = tuple[tuple[int, str], ...]


def word_of(wires: Iterable[int], letters: Iterable[str]) -> PauliWord:
    return tuple(pair for pair in zip(wires, letters, strict=True) if pair[1] != "I")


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


class PauliNoise(NamedTuple):
    """The word is applied with this chance."""

    chance: Angle
    paulis: PauliWord


Instruction = Rotate | Shift | Involution | Transform | PauliNoise | Map | Bound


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
    # Or "diagonal", "sparse" or "preparation"; with noise also "Kraus" or "density matrix".
    form: str = "dense"
    is_postselection: bool = False
    is_adjoint: bool = False


def wires_of(step: Any) -> set[int]:
    """Of a node or a step, with its controls."""
    pairs = (*getattr(step, "paulis", ()), *getattr(step, "controls", ()))
    return {*getattr(step, "wires", ()), *(wire for wire, _ in pairs)}


class Outputs(NamedTuple):
    """The values are those of the words, and then of the marginals or, with noise, of the sums."""

    words: tuple[PauliWord, ...] = ()
    marginals: tuple[tuple[int, ...], ...] = ()
    returns_state: bool = True
    sums: tuple[tuple[tuple[float, PauliWord], ...], ...] = ()
    state_wires: tuple[int, ...] = ()  # Those of the density matrices that are returned.


class Structure(NamedTuple):
    """All of a tape but its values."""

    num_wires: int
    prepared_wires: tuple[int, ...]
    preparation: Preparation | None
    nodes: tuple[Node | Matrix, ...]
    outputs: Outputs
    # On density matrices: the channels, and all that they can affect. These come after `nodes`.
    noisy_nodes: tuple[Node | Matrix, ...] | None = None
