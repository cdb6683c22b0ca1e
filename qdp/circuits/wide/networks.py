"""A circuit's maps as a network of tensors, which can be joined in any order.

A sweep holds three wires for each level of a QCNN, and takes every gate through all of them. Joined
as a tree, most of the same maps meet only small tensors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import count, product
from typing import Any, NamedTuple

from qdp.circuits.mixed import maps
from qdp.circuits.mixed.lowering import maps_of
from qdp.circuits.mixed.maps import GROUND, MAX_MAP_WIRES, Map
from qdp.circuits.structure import Node
from qdp.circuits.wide.parts import Block, Load, Network, Value
from qdp.circuits.wide.steps import Step
from qdp.engine.formulas import ZERO, add
from qdp.engine.program import Angle

_SAME = {(digit, digit): 1.0 for digit in range(4)}


class Tensor(NamedTuple):
    legs: tuple[int, ...]
    shape: tuple[int, ...]
    entries: list[Angle]


def narrowed(step: Step) -> list[Step]:
    """A gate on more wires than a map has, as one step for each of its maps."""
    if step.opens or len(step.wires) <= MAX_MAP_WIRES:
        return [step]
    nodes = (Node(_given, each.wires, (), (), (each,)) for each in maps_of(step.node))
    return [Step(node, node.wires, ("",) * len(node.wires), False) for node in nodes]


def _given(each: Map, *_: Any) -> list[Map]:
    return [each]


def blocks_of(steps: Sequence[Step], ranks: Sequence[int], left_open: Iterable[int]) -> list[Block]:
    """Neighbours on the same wires are one block, and blocks are in the order of their steps'
    `ranks`. The wires that are `left_open` end in the legs from 0 on."""
    groups, lasts = dict[int, list[int]](), dict[int, int]()  # Each is named by its widest step.
    for number, step in enumerate(steps):
        before = list(dict.fromkeys(lasts[wire] for wire in step.wires if wire in lasts))
        if len(before) == 1 and len(step.wires) <= len(steps[before[0]].wires) <= MAX_MAP_WIRES:
            groups[before[0]].append(number)
            continue
        alone = [name for name in before if len(steps[name].wires) == 1 and steps[name].opens]
        groups[number] = [*(n for name in alone for n in groups.pop(name)), number]
        lasts.update(dict.fromkeys(step.wires, number))
    ends = {wire: leg for leg, wire in enumerate(left_open)}
    legs, numbers, blocks = dict[int, int](), count(len(ends)), dict[int, Block]()
    for name, group in groups.items():
        wires = steps[name].wires
        inputs = tuple(legs.pop(wire, None) for wire in wires)
        legs |= {
            w: leg
            for w in wires
            if (leg := next(numbers) if lasts[w] != name else ends.get(w)) is not None
        }
        blocks[name] = Block([steps[n] for n in group], wires, inputs, tuple(map(legs.get, wires)))
    return [blocks[name] for name in sorted(blocks, key=ranks.__getitem__)]


def tensors_of(
    network: Network, angle_of: Callable[[Value], Angle], per_sample: frozenset[int]
) -> list[Tensor]:
    """A leg keeps only the digits for which both of its tensors have entries."""
    found = [_entries(block, network, angle_of, per_sample) for block in network.blocks]
    digits = {leg: {0, 1, 2, 3} for block in network.blocks for leg in block.legs}
    pairs = list(zip(network.blocks, found, strict=True))
    for block, entries in pairs + pairs[::-1]:
        kept = [
            p
            for p in entries
            if all(n in digits[leg] for leg, n in zip(block.legs, p, strict=True))
        ]
        for axis, leg in enumerate(block.legs):
            if leg >= network.open_legs:
                digits[leg] = {place[axis] for place in kept} or {0}
    tensors = []
    for block, entries in pairs:
        axes = [sorted(digits[leg]) for leg in block.legs]
        listed = [entries.get(place, ZERO) for place in product(*axes)]
        tensors.append(Tensor(block.legs, tuple(map(len, axes)), listed))
    return tensors


def _entries(
    block: Block, network: Network, angle_of: Callable[[Value], Angle], per_sample: frozenset[int]
) -> dict[tuple[int, ...], Angle]:
    """By the digits of its legs. A wire that ends here is traced out, or meets its letter."""
    parts: list[Map] = []
    for step in block.steps:
        if type(step.node) is Load:
            parts.append(step.node.map(step.wires, angle_of))
        else:
            parts += [Map.of(step.wires, GROUND)] if step.opens else maps_of(step.node)
    whole = reduce(maps.product, maps.fused(parts, per_sample) or [Map.of(block.wires[:1], _SAME)])
    width, found = len(block.wires), dict[tuple[int, ...], list[Angle]]()
    for (row, column), entry in whole.on(block.wires).items():
        before, after = list[int](), list[int]()
        for place, wire in enumerate(block.wires):
            given, made = (n >> 2 * (width - 1 - place) & 3 for n in (column, row))
            before += [given] * (block.inputs[place] is not None)
            if block.outputs[place] is None:
                weights = network.letters.get(wire, [(1.0, 0)])
                entry = entry.times(sum(factor for factor, digit in weights if digit == made))
            else:
                after.append(made)
        if entry.scale or entry.offset:
            found.setdefault((*before, *after), []).append(entry)
    return {place: each[0] if len(each) == 1 else add(*each) for place, each in found.items()}
