"""A cheap order in which to join tensors, two at a time.

A tensor is known by its *legs*: a bit for each of its axes, which have four entries. No more than
two tensors share a leg, and their join sums over it.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

# In nanoseconds, as in routes.py: a multiply-add, a number of the result, and a join itself.
_PRODUCT, _NUMBER, _JOIN = 0.15, 6.0, 6_000
_MOST_ROUNDS, _MOST_MOVES = 1_000, 300_000
_HOT, _COLD = 2.0, 20.0  # How many times a move's ratio of costs counts against it.


class Joins(NamedTuple):
    pairs: list[tuple[int, int]]  # Each result is numbered after the tensors and earlier results.
    cost: float
    numbers: int  # In all the results.


def _cost(first: int, second: int) -> float:
    return (
        _PRODUCT * 4.0 ** (first | second).bit_count()
        + _NUMBER * 4.0 ** (first ^ second).bit_count()
    )


def cheap_joins(tensors: Sequence[int]) -> Joins:
    """It starts from joining each to all before it, and anneals that tree by local rotations."""
    count, legs = len(tensors), list(tensors)
    children = {n + count - 1: (n + count - 2 if n > 1 else 0, n) for n in range(1, count)}
    for first, second in children.values():
        legs.append(legs[first] ^ legs[second])
    best, chance = _listed(children, legs), random.Random(0).random
    rounds = min(_MOST_ROUNDS, _MOST_MOVES // count)
    for round_ in range(rounds):
        strictness = _HOT * (_COLD / _HOT) ** (round_ / rounds)
        for parent, (inner, other) in children.items():
            if inner < count or (other >= count and chance() < 0.5):
                inner, other = other, inner
            if inner < count:
                continue
            # ((stays, leaves), other) becomes ((stays, other), leaves).
            stays, leaves = children[inner][:: 1 if chance() < 0.5 else -1]
            a, b, c = legs[stays], legs[leaves], legs[other]
            ratio = (_cost(a, c) + _cost(a ^ c, b)) / (_cost(a, b) + _cost(a ^ b, c))
            if ratio <= 1 or strictness * math.log(ratio) < -math.log(1 - chance()):
                children[inner], children[parent], legs[inner] = (
                    (stays, other),
                    (inner, leaves),
                    a ^ c,
                )
        if round_ % 20 == 19:
            best = min(best, _listed(children, legs), key=lambda joins: joins.cost)
    return best


def _listed(children: dict[int, tuple[int, int]], legs: Sequence[int]) -> Joins:
    """The last node is the root."""
    nodes = [len(legs) - 1]
    for node in nodes:
        nodes += children.get(node, ())
    inner = [node for node in reversed(nodes) if node in children]
    numbers = {node: n for n, node in enumerate(inner, len(legs) - len(inner))}
    pairs = [children[node] for node in inner]
    return Joins(
        [(numbers.get(first, first), numbers.get(second, second)) for first, second in pairs],
        sum(_JOIN + _cost(legs[first], legs[second]) for first, second in pairs),
        sum(4 ** legs[node].bit_count() for node in inner),
    )
