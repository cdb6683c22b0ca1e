"""From sweeps to Programs.

Slot s has bits 2s and 2s + 1 of a real's index, and the register has those above the slots'. A free
slot holds what is left of its last wire, whose weight on the identity is all that the next reads.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from qdp.backends.plan import MIN_QUBITS
from qdp.circuits.mixed.lowering import maps_of
from qdp.circuits.mixed.maps import GROUND, MAX_MAP_WIRES, Fence, Map, fused
from qdp.circuits.pure.lowering import build
from qdp.circuits.structure import Node, Wires
from qdp.circuits.wide.parts import Load, Overlap, Sweep, Value
from qdp.circuits.wide.pruning import pruned
from qdp.circuits.wide.registers import END
from qdp.circuits.wide.slots import Apply, Cap, Close, Cup
from qdp.circuits.wide.steps import PROJECTORS, Step, on_wires
from qdp.engine.builder import QUARTER_TURN, Builder
from qdp.engine.program import Angle, Gate, Pick, Program, Sparse, constant_entries

# A Cup is a unitary, and so lacks a factor of √2.
_JOIN = constant_entries(np.outer([math.sqrt(2), 0, 0, 0], [1, 0, 0, 1]))
_REGISTER = -1  # As a wire of a Fence.


def register_bits(size: int) -> int:
    return (size - 1).bit_length()


def sweeps_program(
    sweeps: Sequence[Sweep], angle_of: Callable[[Value], Angle], per_sample: frozenset[int]
) -> Program:
    """It runs the sweeps in turn, and gives their values in turn."""
    slots = max(sweep.schedule.slots for sweep in sweeps)
    extra, first = max(register_bits(sweep.register.size) for sweep in sweeps), 0
    items = list[Map | Fence]()
    for sweep in sweeps:
        items += _items(sweep, slots, extra, first, angle_of)
        first += sweep.outputs
    gates = tuple(map(_gate, fused(pruned(items), per_sample)))
    return Program(max(2 * slots + extra - 1, MIN_QUBITS), None, gates, is_real=True)


def _bits(slots: Wires) -> tuple[int, ...]:
    return tuple(bit << 2 * slot for slot in slots for bit in (2, 1))


def _on_slots(step: Step, slots: Wires) -> Node:
    node: Node = on_wires(step.node, dict(zip(step.wires, slots, strict=True)).__getitem__)
    return node


def _gate(item: Map | Fence) -> Gate:
    if isinstance(item, Fence):
        return item.gate
    return Sparse(_bits(item.wires), tuple(item.entries), tuple(item.entries.values()))


def _items(
    sweep: Sweep, slots: int, extra: int, first: int, angle_of: Callable[[Value], Angle]
) -> Iterator[Map | Fence]:
    register = sweep.register
    above = tuple(1 << 2 * slots + bit for bit in reversed(range(extra)))
    # A pick reads the other slots' weight on the identity, which only these maps leave as it is.
    is_local = sweep.is_causal and (bool(extra) or not register.moves)

    def pick(wire: int, slot: int) -> Iterator[Fence]:
        if picks := register.picks.get(wire):
            on = (slot,) if is_local and wire != END else tuple(range(slots))
            reals = tuple(entry << 2 * slots | digit << 2 * slot for entry, digit in picks)
            gate = Pick(reals, first + min(picks.values()), sum(_bits(on) + above))
            yield Fence((*on, _REGISTER), gate)

    for event in sweep.schedule.events:
        match event:
            case Apply(step, on) if step.node is None:
                yield Map.of(on, GROUND)
            case Apply(step, on) if type(step.node) is Load:
                each = step.node.map(on, angle_of)
                yield each if len(on) <= MAX_MAP_WIRES else Fence(on, _gate(each))
            case Apply(step, on):
                yield from maps_of(_on_slots(step, on))
            case Close(wire, slot):
                yield from pick(wire, slot)
                if move := register.moves.get(wire):
                    places = tuple((4 * new, 4 * old + digit) for new, old, digit in move)
                    if extra:
                        gate = Sparse(above + _bits((slot,)), places, tuple(move.values()))
                        yield Fence((slot, _REGISTER), gate)
                    else:
                        yield Map((slot,), dict(zip(places, move.values(), strict=True)))
    yield from pick(END, 0)


def overlap_program(overlap: Overlap) -> Program:
    """Each wire is projected on its bit as it closes, which leaves its slot in |0⟩."""
    builder = Builder(overlap.schedule.slots)
    for event in overlap.schedule.events:
        match event:
            case Apply(step, on) if step.node is not None:
                node = _on_slots(step, on)
                for instruction in node.instructions():
                    build(builder, instruction, node.is_adjoint)
            case Cup((first, second)):
                builder.pauli_rotation(QUARTER_TURN, {first: "Y"})
                builder.x(second, ((first, 1),))
            case Cap(on):
                builder.matrix(_JOIN, on)
            case Close(wire, slot):
                if overlap.bits[wire]:
                    builder.x(slot)
                builder.matrix(PROJECTORS[0], [slot])
    return builder.program(words=[{}])
