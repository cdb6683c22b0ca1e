"""A Structure as steps that are each on few wires, and what the planner must know of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from qdp.circuits.gates import GATES, pauli_rotation
from qdp.circuits.matrices import transform
from qdp.circuits.mixed.bounds import Bound
from qdp.circuits.mixed.channels import PauliNoise
from qdp.circuits.mixed.maps import MAX_MAP_WIRES, Map
from qdp.circuits.starts import Start
from qdp.circuits.structure import (
    Angles,
    Involution,
    Matrix,
    Node,
    Rotate,
    Shift,
    Structure,
    Transform,
    Wires,
)
from qdp.engine.program import constant_entries

# A gate with c controls is 2**c maps.
MAX_CONTROLS = 6
PROJECTORS = [constant_entries(np.diag([1 - bit, bit])) for bit in (0, 1)]
_NAMED = {rule for name, rule in GATES.items() if name != "GlobalPhase"}
_INVOLUTIONS = {"x": "X", "y": "Y", "swap": "SWAP", "hadamard": "Hadamard"}


class Step(NamedTuple):
    """Each wire's first step *opens* it: a Start, a Load, or else None, which stands for |0⟩."""

    node: Any
    wires: Wires  # With the controls'.
    # On each wire, the letter that it commutes with, or "". Steps that agree on those commute.
    axes: tuple[str, ...]
    is_pure: bool = True  # Whether state vectors can take it.
    keeps_trace: bool = True
    has_maps: bool = True  # Whether a sweep of density matrices can take it.
    is_noisy: bool = False  # Whether it is among the Structure's `noisy_nodes`.

    @classmethod
    def opening(cls, node: Any, wires: Wires, keeps_trace: bool = True) -> "Step":
        return cls(node, wires, ("",) * len(wires), True, keeps_trace)

    @property
    def opens(self) -> bool:
        return not isinstance(self.node, Node | Matrix)


def on_wires(node: Any, new: Callable[[int], int]) -> Any:
    controls = node.controls and tuple([(new(wire), value) for wire, value in node.controls])
    return node._replace(wires=tuple(map(new, node.wires)), controls=controls)


def steps_of(structure: Structure, starts: Sequence[Start]) -> tuple[list[Step], list[int]]:
    """The steps, and where each of the Structure's wires ends. A SWAP only changes that."""
    steps = [Step.opening(s, s.wires, s.embedding.preparation.normalize) for s in starts]
    places, prepared = list(range(structure.num_wires)), set(structure.prepared_wires)
    steps += (Step.opening(None, (wire,)) for wire in places if wire not in prepared)
    used, clean = prepared, len(structure.nodes) - structure.noisy_nodes
    reset: Node | None = None  # What would make a SWAP of the last step.
    for number, whole in enumerate(structure.nodes):
        for given in _pieces(whole):
            node = on_wires(given, places.__getitem__)
            wires = (*node.wires, *[wire for wire, _ in node.controls])
            if node == reset or (node[0] is GATES["SWAP"] and not node.controls):
                first, second = *given.wires, *[wire for wire, _ in given.controls]
                places[first], places[second] = places[second], places[first]
                del steps[len(steps) - (node == reset) :]
                reset = None
            elif wires:
                # A deferred reset copies its wire to a fresh one, and clears it by that copy.
                is_copy = node[0] is GATES["X"] and len(wires) == 2 and wires[0] not in used
                is_copy = is_copy and node.controls[0][1] == 1
                reset = Node(node.rule, wires[1:], ((wires[0], 1),)) if is_copy else None
                steps.append(Step(node, wires, *_traits(node), number >= clean))
                used.update(wires)
    return steps, places


def _pieces(node: Node | Matrix) -> Iterator[Node | Matrix]:
    """A template is one node, whose gates may have little to do with each other."""
    if isinstance(node, Matrix):
        if not node.outcome or node.controls:
            yield node._replace(is_postselection=False)
        for wire, bit in () if node.controls else zip(node.wires, node.outcome, strict=False):
            yield Node(transform, (wire,), (), (Angles(None, PROJECTORS[bit]),), (False,))
    elif len(node.wires) <= (2 if node.rule in _NAMED else 1) or not _is_plain(node):
        yield node
    else:
        for instruction in node.instructions():
            yield _node_of(instruction)._replace(is_adjoint=node.is_adjoint)


def _is_plain(node: Node) -> bool:
    """Whether it is made of rotations, phases and involutions."""
    _, is_pure, _, is_matrix = _rule_traits(node)
    return is_pure and not is_matrix


def _node_of(step: Rotate | Shift | Involution) -> Node:
    if isinstance(step, Involution):
        return Node(GATES[_INVOLUTIONS[step.name]], step.wires, step.controls)
    if isinstance(step, Shift):
        return Node(
            GATES["GlobalPhase"], (), step.controls, (Angles(None, (step.angle.times(-1),)),)
        )
    word, angles = dict(step.paulis), (Angles(None, (step.angle,)),)
    return Node(pauli_rotation, tuple(word), step.controls, angles, ("".join(word.values()), 1))


def _traits(node: Node | Matrix) -> tuple[tuple[str, ...], bool, bool, bool]:
    """The fields of its Step, from `axes` to `has_maps`."""
    controlled = ("Z",) * len(node.controls)
    if isinstance(node, Matrix):
        return ("",) * len(node.wires) + controlled, not node.is_channel, False, False
    axes, is_pure, keeps_trace, is_matrix = _rule_traits(node)
    has_maps = (
        len(axes + controlled) <= MAX_MAP_WIRES if is_matrix else len(controlled) <= MAX_CONTROLS
    )
    return axes + controlled, is_pure, keeps_trace, has_maps


def _rule_traits(node: Node) -> tuple[tuple[str, ...], bool, bool, bool]:
    """Without its controls: its axes, and whether it is pure, keeps the trace, and is a matrix."""
    count = sum(len(items) for _, items in node.angles)
    return _traits_of(node.rule, node.settings, len(node.wires), count)


@lru_cache(maxsize=1024)
def _traits_of(rule: Any, settings: Any, wires: int, angles: int) -> tuple[Any, bool, bool, bool]:
    node = Node(rule, tuple(range(wires)), (), (Angles(1, range(angles)),), settings)
    steps = [step for step in node.instructions() if not isinstance(step, Bound)]
    letters: list[set[str]] = [set() for _ in range(wires)]
    for step in steps:
        for wire, letter in _axes(step):
            letters[wire].add(letter)
    return (
        tuple(each.pop() if len(each) == 1 else "" for each in letters),
        not any(isinstance(step, Map | PauliNoise) for step in steps),
        all(getattr(s, "keeps_trace", True) and getattr(s, "is_unitary", True) for s in steps),
        any(isinstance(step, Transform) for step in steps),
    )


def _axes(step: Any) -> Iterable[tuple[int, str]]:
    letter = step.name.upper() if isinstance(step, Involution) and len(step.name) == 1 else ""
    yield from getattr(step, "paulis", ())
    yield from ((wire, letter) for wire in getattr(step, "wires", ()))
    yield from ((wire, "Z") for wire, _ in getattr(step, "controls", ()))
