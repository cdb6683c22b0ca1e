"""A slot of its own for each use of a parameter, and the shifts that give the derivative by it."""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import numpy as np
import pennylane as qml

from qdp.circuits import channels
from qdp.circuits.mixed.paulis import matrix_of
from qdp.circuits.pure.lowering import Moves, angles_of, instructions_of
from qdp.circuits.sources import Angles
from qdp.circuits.structure import Matrix, Node, Rotate, Shift, Structure, Transform, wires_of

# The derivative at x is the sum of weight · f(factor · x + shift).
Rule = tuple[tuple[float, float, float], ...]
_STRAIGHT_LINE: Rule = ((1.0, 0.0, 1.0), (-1.0, 0.0, 0.0))
# A result is a quadratic form q in a state or a matrix, so its slope by an entry is
# q(x + e/2) − q(x − e/2).
ENTRY: Rule = ((1.0, 1.0, 0.5), (-1.0, 1.0, -0.5))


class Uses(NamedTuple):
    """Of one operand: the slot that each use reads, and its rule, or else who has none."""

    slots: Sequence[int]
    rules: tuple[Rule | str, ...]

    @property
    def obstacle(self) -> str | None:
        return next((rule for rule in self.rules if isinstance(rule, str)), None)


MATRIX = "a density matrix or a channel's Kraus matrix"


@lru_cache(maxsize=128)
def untied(structure: Structure, moves: Moves | None, count: int) -> tuple[Structure, list[Uses]]:
    """The Structure on `count` new operands, which hold the old ones' uses."""
    found: list[list[tuple[int, Rule | str]]] = [[] for _ in range(count)]

    def renumbered(node: Node | Matrix) -> Node | Matrix:
        if isinstance(node, Matrix):
            return node
        angles, new = angles_of(node, moves), []
        for angle, rule in zip(angles, _rules(node, len(angles)), strict=True):
            if angle.operand is None:
                new.append(Angles(None, (angle.offset,)))
            else:
                new.append(Angles(angle.operand, (len(found[angle.operand - 1]),)))
                found[angle.operand - 1].append((angle.slot, rule))
        return node._replace(angles=tuple(new))

    nodes, noisy = tuple(map(renumbered, structure.nodes)), structure.noisy_nodes
    structure = structure._replace(nodes=nodes, noisy_nodes=noisy and tuple(map(renumbered, noisy)))
    return structure, [Uses(tuple(s for s, _ in each), tuple(r for _, r in each)) for each in found]


def _rules(node: Node, count: int) -> list[Rule | str]:
    if node.rule in channels.RULES:
        return [_STRAIGHT_LINE if node.rule in channels.LINEAR_RULES else node.settings[-1]] * count
    steps = instructions_of(node._replace(angles=(Angles(1, range(count)),)), None)
    if any(isinstance(step, Transform) for step in steps):
        return [ENTRY] * count
    by_slot: dict[int, list[Rotate | Shift]] = {}
    for step in steps:
        if isinstance(step, Rotate | Shift) and step.angle.operand:
            by_slot.setdefault(step.angle.slot, []).append(step)
    return [_rule(_levels(by_slot[slot])) if slot in by_slot else MATRIX for slot in range(count)]


def _levels(steps: Sequence[Rotate | Shift]) -> frozenset[float]:
    """The eigenvalues of the generator of commuting steps."""
    common = set.intersection(*(set(step.controls) for step in steps))
    if len(steps) == 1:
        scale = steps[0].angle.scale
        levels = [scale] if isinstance(steps[0], Shift) else [-scale / 2, scale / 2]
    else:
        wires = sorted(set[int]().union(*map(wires_of, steps)) - dict(common).keys())
        levels = np.linalg.eigvalsh(np.sum([_generator(s, wires) for s in steps], 0)).tolist()
    return frozenset(levels + [0.0] * bool(common))


def _generator(step: Rotate | Shift, wires: Sequence[int]) -> np.ndarray:
    letters, controls = dict(step.paulis) if isinstance(step, Rotate) else {}, dict(step.controls)
    factors = (
        np.diag([1 - controls[w], controls[w]]) if w in controls else matrix_of(letters.get(w, "I"))
        for w in wires
    )
    scale = step.angle.scale * (-0.5 if isinstance(step, Rotate) else 1)
    return reduce(np.kron, factors, np.array([[scale]]))


@cache
def _rule(levels: frozenset[float]) -> Rule:
    largest = max(levels) - min(levels)
    if not largest:
        return ()
    # PennyLane rounds to fixed decimals, so it is asked at a scale of 1.
    gaps = {round(abs(a - b) / largest, 8) for a in levels for b in levels} - {0}
    terms = qml.gradients.generate_shift_rule(tuple(sorted(gaps)))
    return tuple((float(weight * largest), 1.0, float(shift / largest)) for weight, shift in terms)
