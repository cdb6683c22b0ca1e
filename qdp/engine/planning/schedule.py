"""Cutting layers into passes, each of which works within blocks that fit in fast memory.

A phase fits in any block. Any other gate, or a Pauli word, fits if the block spans its flips.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from qdp.engine.planning.bits import Span
from qdp.engine.planning.footprints import Footprint
from qdp.engine.planning.fusion import Layer
from qdp.engine.program import Dense, Gate, Pick, Program

_Gate = TypeVar("_Gate", bound=Gate)


class Blocks(NamedTuple):
    bits: int
    line_bits: int  # As in Geometry, but few enough to leave room for any gate's flips.
    lane_bits: int


@dataclass
class Stretch:
    """A pass before it is written as tables: layers, then these words, then perhaps marginals."""

    span: Span  # Of the flips that stay within a block.
    layers: list[Layer] = field(default_factory=list)
    words: list[int] = field(default_factory=list)
    has_marginals: bool = False
    closing: Dense | None = None  # A last matrix, which the backward pass need not undo.


class Legs(NamedTuple):
    """For each leg, the stretches that lead from the last checkpoint (or the prepared state) to
    this leg's, and the stretches whose gradients are found from it."""

    forward: list[list[Stretch]]
    backward: list[list[Stretch]]


def schedule(program: Program, layers: list[Layer], blocks: Blocks) -> list[Stretch]:
    return _filled(program, _measured(program, _stretches(layers, blocks), blocks), blocks)


def legs_at_matrices(program: Program, layers: list[Layer], blocks: Blocks) -> Legs:
    """A checkpoint just before each matrix that may not be unitary, and one at the end.

    Each leg is scheduled on its own. Cutting the passes, as for reals, can leave a fifth more.
    """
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
    return Legs(before, after)


def legs_of_reals(
    stretches: list[Stretch], needs_state: Callable[[Gate], bool], spare_tiles: int
) -> Legs:
    """A checkpoint before each piece of a stretch in which a gradient needs the state.

    A piece keeps such states in its own tile and the spare ones, so it has room for only so many.
    With no spare tile, it cannot apply a gate to its checkpoint either.
    """
    groups: list[list[Stretch]] = [[]]  # All but the first begin with a piece that needs states.
    for stretch in stretches:
        piece, states = Stretch(stretch.span), 0
        for gate in (gate for layer in stretch.layers for gate in layer.movers):
            if needs_state(gate):
                if states > spare_tiles or (piece.layers and not spare_tiles):
                    groups[-1].append(piece)
                    piece, states = Stretch(stretch.span), 0
                if not states:
                    groups.append([])
                states += 1
            piece.layers.append(Layer([], [gate]))
        groups[-1].append(replace(piece, has_marginals=stretch.has_marginals))
    # Even with no gate to apply, a pass must bring the prepared state to the first checkpoint.
    forward = [groups[0] or [Stretch(stretches[0].span)], *groups[1:-1]]
    return Legs(
        [list(map(_unmeasured, group)) for group in forward],
        [[piece for group in groups[:2] for piece in group], *groups[2:]],
    )


def _unmeasured(piece: Stretch) -> Stretch:
    return Stretch(piece.span, [each for each in piece.layers if type(each.movers[0]) is not Pick])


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
    """With each span widened to a whole block."""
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
        # Half a diagonal costs as much as a whole one, so split one only to fit many gates.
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
