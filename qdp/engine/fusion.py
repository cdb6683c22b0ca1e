"""Gate fusion: dropping gates that cannot matter, and sorting the rest into few layers."""

import math
from dataclasses import dataclass, field

from qdp.engine.bits import Span
from qdp.engine.program import Angle, Gate, Phase, Program, Rotation

# How many layers a gate may sink through. The bound keeps fusion linear in the circuit's length.
_REACH = 16


@dataclass
class Layer:
    """One diagonal, the product of `phases`, then `rotations`, which are all independent."""

    phases: list[Gate] = field(default_factory=list)
    rotations: list[Gate] = field(default_factory=list)


def independent(a: Gate, b: Gate) -> bool:
    """Neither changes a bit that the other reads, so they commute and can share a trip."""
    if (a.flip & b.sign).bit_count() & 1 or (b.flip & a.sign).bit_count() & 1:
        return False
    if not (a.controls or b.controls):
        return True
    return not any(
        (first.flip & control.mask).bit_count() & 1
        for first, second in ((a, b), (b, a))
        for control in second.controls
    )


class Footprint:
    """What a set of gates or measurements changes and reads, for quick tests against all."""

    def __init__(self) -> None:
        self.flips, self.signs = Span(), Span()

    def add(self, gate: Gate) -> None:
        self.flips.add(gate.flip)
        self.signs.add(gate.sign)
        for control in gate.controls:
            self.signs.add(control.mask)

    def is_independent_of(self, gate: Gate) -> bool:
        return (
            self.signs.is_orthogonal_to(gate.flip)
            and self.flips.is_orthogonal_to(gate.sign)
            and all(self.flips.is_orthogonal_to(control.mask) for control in gate.controls)
        )


def fuse(program: Program) -> list[Layer]:
    layers: list[Layer] = []
    for gate in _light_cone(program):
        level = _lowest_level(layers, gate)
        if level == len(layers):
            layers.append(Layer())
        if isinstance(gate, Phase):
            layers[level].phases.append(gate)
        elif isinstance(gate, Rotation):
            layers[level].rotations.append(gate)
        else:
            raise TypeError(f"the engine has no kernel for {type(gate).__name__}.")
    for layer in layers:
        layer.phases = _merged(layer.phases)
    return layers


def dropped_angles(program: Program, layers: list[Layer]) -> list[Angle]:
    """What could be NaN in `program` and go unnoticed in `layers`, once each."""
    gates = [gate for layer in layers for gate in (*layer.phases, *layer.rotations)]
    kept = {(gate.angle.slot, gate.angle.operand) for gate in gates if gate.angle.operand}
    dropped = {
        (angle.slot, angle.operand): angle
        for angle in (gate.angle for gate in program.gates)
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
        later.add(Rotation(0, 0, Angle(), marginal))
    kept = []
    for gate in reversed(program.gates):
        if not (gate.is_unitary and later.is_independent_of(gate)):
            later.add(gate)
            kept.append(gate)
    return kept[::-1]


def _lowest_level(layers: list[Layer], gate: Gate) -> int:
    level = len(layers)
    while level > max(0, len(layers) - _REACH):
        below = layers[level - 1]
        if not all(independent(gate, other) for other in below.rotations):
            break
        level -= 1
        if gate.flip and not all(independent(gate, other) for other in below.phases):
            break
    return level


def _merged(phases: list[Gate]) -> list[Gate]:
    """One term for each mask and parameter; constants are added up, and dropped if they cancel."""
    offsets: dict[int, float] = {}
    scales: dict[tuple[int, int, int], float] = {}
    for gate in phases:
        sign, angle = gate.sign, gate.angle
        offsets[sign] = offsets.get(sign, 0.0) + angle.offset
        if angle.operand:
            key = (sign, angle.slot, angle.operand)
            scales[key] = scales.get(key, 0.0) + angle.scale
    terms: list[Gate] = [
        Phase(sign, Angle(offsets.pop(sign, 0.0), scale, slot, operand))
        for (sign, slot, operand), scale in scales.items()
    ]
    return terms + [
        Phase(sign, Angle(offset))
        for sign, offset in offsets.items()
        if not math.isfinite(offset) or offset % math.tau
    ]
