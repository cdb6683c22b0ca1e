"""A circuit as hashable records on numbered wires, with only the places of its values."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from qdp.backends.plan import Preparation
from qdp.engine.builder import Controls
from qdp.engine.program import Angle

Wires = tuple[int, ...]
PauliWord = tuple[tuple[int, str], ...]
PauliSum = tuple[tuple[float, PauliWord], ...]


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
    wires: Wires
    controls: Controls


class Transform(NamedTuple):
    """The arguments of Builder's `matrix`."""

    entries: tuple[Angle, ...]
    wires: Wires
    controls: Controls
    is_unitary: bool


Instruction = Rotate | Shift | Involution | Transform


class Angles(NamedTuple):
    """Slots of an operand; or, with none, numbers or whole Angles."""

    operand: int | None
    items: Sequence[Any]


class Node(NamedTuple):
    """A gate or a channel. Its instructions are rule(*settings, wires, controls, *angles)."""

    rule: Callable[..., list[Any]]
    wires: Wires
    controls: Controls
    angles: tuple[Angles, ...] = ()
    settings: tuple[Any, ...] = ()
    is_adjoint: bool = False
    is_channel: bool = False

    def flat_angles(self) -> list[Angle]:
        return [
            Angle(0.0, 1.0, item, operand) if operand else _as_angle(item)
            for operand, items in self.angles
            for item in items
        ]

    def with_angles(self, change: Callable[[Angle], Angle]) -> "Node":
        if not self.angles:
            return self
        angles = (Angles(None, tuple(map(change, self.flat_angles()))),)
        return Node(*self[:3], angles, *self[4:])

    def instructions(self) -> list[Any]:
        """Its instructions, in the order in which they act. An adjoint's are not yet inverted."""
        steps = self.rule(*self.settings, self.wires, self.controls, *self.flat_angles())
        return steps[::-1] if self.is_adjoint else steps


def _as_angle(item: float | Angle) -> Angle:
    return item if isinstance(item, Angle) else Angle(item)


class Matrix(NamedTuple):
    """What the framework applies between two Programs. `array` is its place among the arrays."""

    array: int
    wires: Wires
    controls: Controls
    # Or "diagonal", "sparse" or "preparation"; with noise also "Kraus" or "density matrix".
    form: str = "dense"
    is_postselection: bool = False
    is_adjoint: bool = False
    outcome: tuple[int, ...] = ()  # The bits that it projects on, if it is known to.

    @property
    def is_channel(self) -> bool:
        return self.form in ("Kraus", "density matrix")


def wires_of(step: Any) -> set[int]:
    """The wires of a node or an instruction, and of its controls."""
    pairs = (*getattr(step, "paulis", ()), *getattr(step, "controls", ()))
    return {*getattr(step, "wires", ()), *(wire for wire, _ in pairs)}


class Outputs(NamedTuple):
    """The values are the expectations of the sums, the marginals' probabilities, the `chances`, and
    the expectations of the `squares`. Only a circuit in parts gives the last two (see wide/)."""

    sums: tuple[PauliSum, ...] = ()
    marginals: tuple[Wires, ...] = ()
    returns_state: bool = True
    state_wires: Wires = ()  # Those of the density matrices that are returned.
    chances: tuple[PauliWord, ...] = ()  # Of single outcomes, whose letters are 0 and 1.
    # Of sums. Each term has a number, the place of a coefficient or None, and a word.
    squares: tuple[tuple[tuple[float, int | None, PauliWord], ...], ...] = ()

    @property
    def width(self) -> int:
        """How many values it gives for each sample."""
        outcomes = sum(1 << len(wires) for wires in self.marginals)
        return len(self.sums) + outcomes + len(self.chances) + len(self.squares)


class Structure(NamedTuple):
    """All of a circuit but its values."""

    num_wires: int
    prepared_wires: Wires
    preparation: Preparation | None
    nodes: tuple[Node | Matrix, ...]
    outputs: Outputs
    noisy_nodes: int = 0  # This many at the end are channels, or come after one.

    def with_nodes(self, kind: type, change: Callable[[Any], Any]) -> "Structure":
        """A copy in which each node of that kind is changed."""
        return self._replace(nodes=tuple(change(n) if type(n) is kind else n for n in self.nodes))
