"""Gate fusion: dropping gates that cannot matter, and sorting the rest into few layers."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from qdp.engine.planning.footprints import Footprint, changes_any
from qdp.engine.planning.merging import merged_into_matrices
from qdp.engine.program import Angle, Dense, Gate, Phase, Pick, Program, Rotation, Sparse, Twist

# How many layers a gate may move back. The bound keeps fusion linear in the circuit's length.
_REACH = 16


@dataclass
class Layer:
    """A diagonal, the product of `phases`, and then `movers`: all other gates, which commute."""

    phases: list[Phase] = field(default_factory=list)
    movers: list[Rotation | Dense | Sparse | Twist | Pick] = field(default_factory=list)


class _Masks(NamedTuple):
    """What a layer's movers change and read, and what its phases read."""

    flips: set[int]
    reads: set[int]
    phase_reads: set[int]


def fuse(program: Program) -> list[Layer]:
    layers, masks = list[Layer](), list[_Masks]()
    for gate in merged_into_matrices(_light_cone(program)):
        level = _lowest_level(masks, gate)
        if level == len(layers):
            layers.append(Layer())
            masks.append(_Masks(set(), set(), set()))
        masks[level].flips.update(gate.flips)
        (masks[level].phase_reads if type(gate) is Phase else masks[level].reads).update(gate.reads)
        if isinstance(gate, Phase):
            layers[level].phases.append(gate)
        elif isinstance(gate, Rotation | Dense | Sparse | Twist | Pick):
            layers[level].movers.append(gate)
        else:
            raise TypeError(f"the engine has no kernel for {type(gate).__name__}.")
    for layer in layers:
        controlled = [gate for gate in layer.phases if gate.controls]
        layer.phases = _summed([gate for gate in layer.phases if not gate.controls]) + controlled
    return layers


def dropped_angles(program: Program, layers: list[Layer]) -> list[Angle]:
    """The angles that fusion dropped, once each. They must still be checked for NaN."""
    gates: list[Gate] = [gate for layer in layers for gate in (*layer.phases, *layer.movers)]
    kept = {(a.slot, a.operand) for gate in gates for a in gate.angles if a.operand}
    dropped = {
        (angle.slot, angle.operand): angle
        for angle in program.angles
        if angle.operand or not math.isfinite(angle.offset)
    }
    return [angle for place, angle in dropped.items() if place not in kept]


def _light_cone(program: Program) -> list[Gate]:
    """Without the unitaries that commute with every measurement and all that is kept after them."""
    if program.readout is not None:
        return list(program.gates)
    later = Footprint()
    for word in program.words:
        later.add(Rotation(word.flip, word.sign, Angle()))
    for marginal in program.marginals:
        later.add(Phase(0, Angle(), marginal))
    kept = []
    for gate in reversed(program.gates):
        if not (gate.is_unitary and later.is_independent_of(gate)):
            if min(len(later.flips), len(later.reads)) < program.num_qubits or program.is_real:
                later.add(gate)
            kept.append(gate)
    return kept[::-1]


def _lowest_level(layers: list[_Masks], gate: Gate) -> int:
    level, flips, reads = len(layers), gate.flips, gate.reads
    while level > max(0, len(layers) - _REACH):
        below = layers[level - 1]
        if changes_any(below.flips, reads) or changes_any(flips, below.reads):
            break
        level -= 1
        if changes_any(flips, below.phase_reads):
            break
    return level


def _summed(phases: list[Phase]) -> list[Phase]:
    """One term for each mask and parameter; constants are added up, and dropped if they cancel."""
    offsets: dict[int, float] = {}
    scales: dict[tuple[int, int, int], float] = {}
    for gate in phases:
        sign, angle = gate.sign, gate.angle
        offsets[sign] = offsets.get(sign, 0.0) + angle.offset
        if angle.operand:
            key = (sign, angle.slot, angle.operand)
            scales[key] = scales.get(key, 0.0) + angle.scale
    terms = [
        Phase(sign, Angle(offsets.pop(sign, 0.0), scale, slot, operand))
        for (sign, slot, operand), scale in scales.items()
    ]
    return terms + [
        Phase(sign, Angle(offset))
        for sign, offset in offsets.items()
        if not math.isfinite(offset) or offset % math.tau
    ]
