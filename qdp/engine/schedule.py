"""Cutting layers into passes, each of which works within blocks that fit in fast memory.

A phase fits in any block. A rotation or a Pauli word fits if its flip is in the block's span.
"""

from collections import deque
from dataclasses import dataclass, field

from qdp.engine.bits import Span
from qdp.engine.fusion import Footprint, Layer
from qdp.engine.program import Gate, Program


@dataclass
class Stretch:
    """The work of one pass: layers, then the words with these indices, then perhaps marginals."""

    span: Span
    layers: list[Layer] = field(default_factory=list)
    words: list[int] = field(default_factory=list)
    has_marginals: bool = False


def schedule(
    program: Program, layers: list[Layer], block_bits: int, line_bits: int
) -> list[Stretch]:
    def new_stretch() -> Stretch:
        return Stretch(Span(1 << bit for bit in range(min(line_bits, block_bits - 1))))

    waiting = deque(layers)
    stretches = [new_stretch()]
    while _take_layers(stretches[-1], waiting, block_bits):
        stretches.append(new_stretch())

    stretches[-1].has_marginals = True
    measuring = [stretches[-1]]
    for index, word in enumerate(program.words):
        home = next((s for s in measuring if s.span.add(word.flip, block_bits)), None)
        if home is None:
            home = new_stretch()
            home.span.add(word.flip)
            measuring.append(home)
        home.words.append(index)
    stretches += measuring[1:]

    for stretch in stretches:
        for bit in range(program.num_qubits):
            stretch.span.add(1 << bit, block_bits)
    return stretches


def _take_layers(stretch: Stretch, waiting: deque[Layer], block_bits: int) -> bool:
    """Move every gate that can run now from `waiting` to `stretch`. True if any is left."""
    passed_over = Footprint()
    left: list[Layer] = []

    def split(gates: list[Gate]) -> tuple[list[Gate], list[Gate]]:
        taken, rest = list[Gate](), list[Gate]()
        for gate in gates:
            is_free = not left or passed_over.is_independent_of(gate)
            (taken if is_free and stretch.span.add(gate.flip, block_bits) else rest).append(gate)
        for gate in rest:
            passed_over.add(gate)
        return taken, rest

    while waiting:
        layer = waiting.popleft()
        phases, later_phases = split(layer.phases)
        rotations, later_rotations = split(layer.rotations)
        if left and not rotations:
            # Part of a diagonal costs as much as all of it, and here it would gain nothing.
            waiting.appendleft(layer)
            break
        stretch.layers.append(Layer(phases, rotations))
        if later_phases or later_rotations:
            left.append(Layer(later_phases, later_rotations))
    waiting.extendleft(reversed(left))
    return bool(waiting)
