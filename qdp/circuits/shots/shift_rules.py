"""A slot of its own for each use of a parameter, and the shifts that give the derivative by it."""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from qdp.circuits.mixed.channels import LINEAR_RULES
from qdp.circuits.mixed.paulis import matrix_of
from qdp.circuits.shots.idle import idle_slots
from qdp.circuits.structure import Angles, Node, Rotate, Shift, Structure, Transform, wires_of
from qdp.engine.program import Angle

# The derivative at x is the sum of weight · f(factor · x + shift).
Rule = tuple[tuple[float, float, float], ...]
_STRAIGHT_LINE: Rule = ((1.0, 0.0, 1.0), (-1.0, 0.0, 0.0))
# A result is a quadratic form q in a state or a matrix, so its slope by an entry is
# q(x + e/2) − q(x − e/2).
ENTRY: Rule = ((1.0, 1.0, 0.5), (-1.0, 1.0, -0.5))


class Uses(NamedTuple):
    """Uses of parameters that are alike, and read the same operands. Each has its angle, unless it
    is an entry of a state or a matrix; and its shift rule, or else the name of the operation that
    has none."""

    angles: tuple[Angle, ...]
    rules: tuple[Rule | str, ...]
    is_noisy: bool = False  # Whether they come after noise on their wires.
    is_idle: bool = False  # Whether they can change no result.

    @property
    def obstacle(self) -> str | None:
        return next((rule for rule in self.rules if isinstance(rule, str)), None)


MATRIX = "a density matrix or a channel's Kraus matrix"


@lru_cache(maxsize=128)
def untied(structure: Structure) -> tuple[Structure, list[Uses]]:
    """The Structure on new operands, which have a slot for each use of an angle."""
    uses = list[tuple[Angle, Rule | str, bool]]()
    clean = len(structure.nodes) - structure.noisy_nodes

    def numbered(node: Node, is_noisy: bool) -> Node:
        rules = iter(_rules(node, len(node.flat_angles())))

        def use(angle: Angle) -> Angle:
            rule = next(rules)
            if not angle.operand:
                return angle
            uses.append((angle, rule, is_noisy))
            return Angle(0.0, 1.0, len(uses) - 1, 1)

        return node.with_angles(use)

    nodes = (
        numbered(node, place >= clean) if isinstance(node, Node) else node
        for place, node in enumerate(structure.nodes)
    )
    structure = structure._replace(nodes=tuple(nodes))
    idle, found = idle_slots(structure), dict[Any, tuple[int, list[Angle], list[Rule | str]]]()

    def sorted_out(use: Angle) -> Angle:
        if not use.operand:
            return use
        angle, rule, is_noisy = uses[use.slot]
        key = angle.operands, is_noisy, use.slot in idle
        number, angles, rules = found.setdefault(key, (len(found) + 1, [], []))
        angles.append(angle)
        rules.append(rule)
        return Angle(0.0, 1.0, len(angles) - 1, number)

    structure = structure.with_nodes(Node, lambda node: node.with_angles(sorted_out))
    return structure, [Uses(tuple(a), tuple(r), *key[1:]) for key, (_, a, r) in found.items()]


def _rules(node: Node, count: int) -> list[Rule | str]:
    if node.is_channel:
        return [_STRAIGHT_LINE if node.rule in LINEAR_RULES else node.settings[-1]] * count
    steps = node._replace(angles=(Angles(1, range(count)),)).instructions()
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
    """A result is a sum of waves, whose frequencies ω are the gaps between the levels. The weights
    w of the shifts ±s must give each wave's slope, so Σ 2w · sin(ωs) = ω."""
    largest = max(levels) - min(levels)
    if not largest:
        return ()
    gaps = sorted({round(abs(a - b) / largest, 8) for a in levels for b in levels} - {0})
    frequencies = largest * np.array(gaps)
    shifts = (np.arange(len(gaps)) + 0.5) * np.pi / (len(gaps) * frequencies[0])
    weights = np.linalg.solve(2 * np.sin(np.outer(frequencies, shifts)), frequencies)
    pairs = zip(weights.tolist(), shifts.tolist(), strict=True)
    return tuple((sign * weight, 1.0, sign * shift) for weight, shift in pairs for sign in (1, -1))
