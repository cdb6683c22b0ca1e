"""The common gates, as rules that give their instructions."""

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from qdp.circuits.loading import circuit_gates
from qdp.circuits.sources import Sources
from qdp.circuits.structure import (
    Instruction,
    Involution,
    Node,
    PauliWord,
    Rotate,
    Shift,
    Wires,
    word_of,
)
from qdp.engine.builder import QUARTER_TURN, Controls
from qdp.engine.program import Angle

_Steps = list[Instruction]
# A rule takes the gate's wires, its controls and one angle for each parameter.
_Rule = Callable[..., _Steps]


def _rotation(letters: str) -> _Rule:
    return lambda wires, controls, angle: [Rotate(angle, word_of(wires, letters), controls)]


def _shift(*values: int) -> _Rule:
    return lambda wires, controls, angle: [
        Shift(angle, (*controls, *zip(wires, values, strict=True)))
    ]


def _fixed(rule: _Rule, radians: float) -> _Rule:
    return lambda wires, controls: rule(wires, controls, Angle(radians))


def _involution(name: str) -> _Rule:
    return lambda wires, controls: [Involution(name, wires, controls)]


def rot(wires: Wires, controls: Controls, *angles: Angle) -> _Steps:
    return [Rotate(a, ((wires[0], p),), controls) for a, p in zip(angles, "ZYZ", strict=True)]


def _u3(wires: Wires, controls: Controls, theta: Angle, phi: Angle, delta: Angle) -> _Steps:
    one = (*controls, (wires[0], 1))
    return [Shift(delta, one), Rotate(theta, ((wires[0], "Y"),), controls), Shift(phi, one)]


def _ising_xy(wires: Wires, controls: Controls, angle: Angle) -> _Steps:
    return [Rotate(angle.times(-0.5), word_of(wires, pair), controls) for pair in ("XX", "YY")]


def _pswap(wires: Wires, controls: Controls, angle: Angle) -> _Steps:
    shifts = _shift(0, 1)(wires, controls, angle) + _shift(1, 0)(wires, controls, angle)
    return [Involution("swap", wires, controls), *shifts]


def _fermionic_swap(wires: Wires, controls: Controls, angle: Angle) -> _Steps:
    shifts = [Shift(angle.times(0.5), (*controls, (wire, 1))) for wire in wires]
    return [*_ising_xy(wires, controls, angle.times(-1)), *shifts]


def _excitation(phase: float) -> _Rule:
    """A rotation from |0…01…1⟩ toward |1…10…0⟩; the other states get `phase` times the angle."""

    def rule(wires: Wires, controls: Controls, angle: Angle) -> _Steps:
        first, *rest = wires
        fan_out = [Involution("x", (wire,), ((first, 1),)) for wire in rest]
        pair = (*controls, *((w, int(2 * n >= len(wires))) for n, w in enumerate(rest, start=1)))
        steps: _Steps = [Rotate(angle, ((first, "Y"),), pair)]
        if phase:
            steps += [Shift(angle.times(phase), controls), Shift(angle.times(-phase), pair)]
        return [*fan_out, *steps, *fan_out]

    return rule


# Under PennyLane's names, with its order of parameters and its global phases.
GATES: dict[str, _Rule] = {
    "X": _involution("x"),
    "Y": _involution("y"),
    "Z": _fixed(_shift(1), math.pi),
    "S": _fixed(_shift(1), math.pi / 2),
    "T": _fixed(_shift(1), math.pi / 4),
    "SX": lambda wires, controls: [
        Rotate(QUARTER_TURN, word_of(wires, "X"), controls),
        Shift(Angle(math.pi / 4), controls),
    ],
    "Hadamard": _involution("hadamard"),
    "SWAP": _involution("swap"),
    "ISWAP": _fixed(_ising_xy, math.pi),
    "SISWAP": _fixed(_ising_xy, math.pi / 2),
    "RX": _rotation("X"),
    "RY": _rotation("Y"),
    "RZ": _rotation("Z"),
    "IsingXX": _rotation("XX"),
    "IsingYY": _rotation("YY"),
    "IsingZZ": _rotation("ZZ"),
    "IsingXY": _ising_xy,
    "MultiRZ": lambda wires, controls, a: _rotation("Z" * len(wires))(wires, controls, a),
    "GlobalPhase": lambda _, controls, angle: [Shift(angle.times(-1), controls)],
    "PhaseShift": _shift(1),
    "U1": _shift(1),
    "U2": lambda wires, controls, *angles: _u3(wires, controls, QUARTER_TURN, *angles),
    "U3": _u3,
    "Rot": rot,
    "CPhaseShift00": _shift(0, 0),
    "CPhaseShift01": _shift(0, 1),
    "CPhaseShift10": _shift(1, 0),
    "PSWAP": _pswap,
    "FermionicSWAP": _fermionic_swap,
    "SingleExcitation": _excitation(0),
    "SingleExcitationPlus": _excitation(0.5),
    "SingleExcitationMinus": _excitation(-0.5),
    "DoubleExcitation": _excitation(0),
    "DoubleExcitationPlus": _excitation(0.5),
    "DoubleExcitationMinus": _excitation(-0.5),
}


def gate(
    sources: Sources,
    name: str,
    wires: Wires,
    parameters: Iterable[Any] = (),
    controls: Controls = (),
) -> Node:
    """Each parameter is a number, or an array with no axis but the batch's."""
    return Node(GATES[name], wires, controls, tuple(map(sources.angles, parameters)))


def pauli_rotation(
    letters: str, factor: float, wires: Wires, controls: Controls, angle: Angle
) -> _Steps:
    return [Rotate(angle.times(factor), word_of(wires, letters), controls)]


def z_words(wires: Wires) -> list[PauliWord]:
    """Every word of Zs on these wires, in the order of a Walsh transform's terms."""
    return [word_of(wires, letters) for letters in product("IZ", repeat=len(wires))]


def multiplexed(letter: str, wires: Wires, controls: Controls, *angles: Angle) -> _Steps:
    """The angles are the Walsh transform of those by which the last wire turns."""
    pairs = zip(angles, z_words(wires[:-1]), strict=True)
    return [Rotate(angle, (*word, (wires[-1], letter)), controls) for angle, word in pairs]


def on_each_wire(rule: _Rule, wires: Wires, controls: Controls, *angles: Angle) -> _Steps:
    each, steps = len(angles) // len(wires), _Steps()
    for place, wire in enumerate(wires):
        steps += rule((wire,), controls, *angles[place * each : (place + 1) * each])
    return steps


def staircases(wires: Wires, controls: Controls, *angles: Angle) -> _Steps:
    return [
        Involution("x", (wires[places[1]],), (*controls, (wires[places[0]], 1)))
        if slot is None
        else Rotate(angles[slot], ((wires[places[0]], "Y"),), controls)
        for places, slot in circuit_gates(len(wires), len(angles))
    ]


def ring(links: int, reach: int, wires: Wires, controls: Controls) -> _Steps:
    """A CNOT from each of the first `links` wires to the one `reach` further on."""
    targets = wires[reach:] + wires[:reach]
    return [Involution("x", (targets[n],), (*controls, (wires[n], 1))) for n in range(links)]
