"""Cutting layers into passes, each of which works within blocks that fit in fast memory.

A phase fits in any block. Any other gate, or a Pauli word, fits if the block spans its flips.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from qdp.engine.planning.bits import Span
from qdp.engine.planning.footprints import Footprint
from qdp.engine.planning.fusion import Layer
from qdp.engine.program import Dense, Gate, Program

_Gate = TypeVar("_Gate", bound=Gate)


class Blocks(NamedTuple):
    bits: int
    line_bits: int  # Less than `bits` by the most flips that any gate has, or more.
    lane_bits: int


@dataclass
class Stretch:
    """The work of one pass: layers, then the words with these indices, then perhaps marginals."""

    span: Span
    layers: list[Layer] = field(default_factory=list)
    words: list[int] = field(default_factory=list)
    has_marginals: bool = False
    closing: Dense | None = None  # Last of all. The backward pass is given the state before it.


def schedule(program: Program, layers: list[Layer], blocks: Blocks) -> list[Stretch]:
    return _filled(program, _measured(program, _stretches(layers, blocks), blocks), blocks)


def schedule_legs(
    program: Program, layers: list[Layer], blocks: Blocks
) -> tuple[list[list[Stretch]], list[list[Stretch]]]:
    """Cut at each matrix that may not be unitary. Gives the stretches that lead from the state
    before one to the state before the next, and those from the state after one to that after the
    next. The last of either end at the final state."""
    legs: list[list[Layer]] = [[]]
    matrices: list[Dense] = []
    for layer in layers:
        legs[-1].append(Layer(layer.phases, [gate for gate in layer.movers if gate.is_unitary]))
        for gate in layer.movers:
            if isinstance(gate, Dense) and not gate.is_unitary:
                matrices.append(gate)
                legs.append([])
    openings = [[], *([Layer([], [gate])] for gate in matrices)]
    before = [_stretches(first + leg, blocks) for first, leg in zip(openings, legs, strict=True)]
    after = [_stretches(leg, blocks) for leg in legs]
    for gate, stretches in zip(matrices, after, strict=False):
        if not stretches[-1].span.add_all(gate.flips, blocks.bits):
            stretches.append(_new_stretch(blocks))
            stretches[-1].span.add_all(gate.flips, blocks.bits)
        stretches[-1].closing = gate
    after[-1] = _measured(program, after[-1], blocks)
    for stretches in before + after:
        _filled(program, stretches, blocks)
    return before, after


def schedule_real_legs(
    stretches: list[Stretch], needs_state: Callable[[Gate], bool], spare_tiles: int
) -> list[Stretch]:
    """Cut so that the states which each stretch's gates need fit in the tiles. With no spare tile,
    only the first gate of a stretch can have one."""
    pieces = []
    for stretch in stretches:
        pieces.append(Stretch(stretch.span))
        states = 0
        for gate in (gate for layer in stretch.layers for gate in layer.movers):
            if needs_state(gate):
                if states > spare_tiles or (pieces[-1].layers and not spare_tiles):
                    pieces.append(Stretch(stretch.span))
                    states = 0
                states += 1
            pieces[-1].layers.append(Layer([], [gate]))
        pieces[-1].has_marginals = stretch.has_marginals
    return pieces


def _new_stretch(blocks: Blocks) -> Stretch:
    return Stretch(Span(1 << bit for bit in range(blocks.line_bits)))


def _stretches(layers: list[Layer], blocks: Blocks) -> list[Stretch]:
    waiting, stretches = deque(layers), [_new_stretch(blocks)]
    while _take_layers(stretches[-1], waiting, blocks.bits):
        stretches.append(_new_stretch(blocks))
    return stretches


def _measured(program: Program, stretches: list[Stretch], blocks: Blocks) -> list[Stretch]:
    stretches[-1].has_marginals = True
    measuring = [stretches[-1]]
    for index, word in enumerate(program.words):
        home = next((s for s in measuring if s.span.add(word.flip, blocks.bits)), None)
        if home is None:
            home = _new_stretch(blocks)
            home.span.add(word.flip)
            measuring.append(home)
        home.words.append(index)
    return stretches + measuring[1:]


def _filled(program: Program, stretches: list[Stretch], blocks: Blocks) -> list[Stretch]:
    for stretch in stretches:
        for bit in range(program.num_qubits):
            stretch.span.add(1 << (bit + blocks.lane_bits) % program.num_qubits, blocks.bits)
    return stretches


def _take_layers(stretch: Stretch, waiting: deque[Layer], block_bits: int) -> bool:
    """Move every gate that can run now from `waiting` to `stretch`. True if any is left."""
    passed_over = Footprint()
    left: list[Layer] = []

    def split(gates: list[_Gate]) -> tuple[list[_Gate], list[_Gate]]:
        taken, rest = list[_Gate](), list[_Gate]()
        for gate in gates:
            is_free = not left or passed_over.is_independent_of(gate)
            fits = is_free and stretch.span.add_all(gate.flips, block_bits)
            (taken if fits else rest).append(gate)
        for gate in rest:
            passed_over.add(gate)
        return taken, rest

    while waiting:
        layer = waiting.popleft()
        spanned = stretch.span.by_pivot
        phases, later_phases = split(layer.phases)
        movers, later_movers = split(layer.movers)
        # Part of a diagonal costs as much as all of it, so it must let enough gates through.
        least = min(block_bits, len(layer.movers)) // 2 if phases and later_phases else 0
        if left and len(movers) < max(1, least):
            stretch.span.by_pivot = spanned
            waiting.appendleft(layer)
            break
        stretch.layers.append(Layer(phases, movers))
        if later_phases or later_movers:
            left.append(Layer(later_phases, later_movers))
    waiting.extendleft(reversed(left))
    return bool(waiting)
