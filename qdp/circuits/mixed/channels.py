"""The common channels, as rules that give their maps and the ranges of their strengths."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.formulas import EXP
from qdp.circuits.mixed.bounds import Bound
from qdp.circuits.mixed.maps import Map
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Angles, Node, PauliWord, Wires, word_of
from qdp.engine.builder import Controls
from qdp.engine.formulas import ONE, ZERO, add, affine, apply, multiply, power
from qdp.engine.program import Angle

_Steps = list[Any]
_LEAST_POSITIVE = float(np.finfo(np.float32).tiny)


class PauliNoise(NamedTuple):
    """The word is applied with this chance."""

    chance: Angle
    paulis: PauliWord


def _relaxation(wires: Wires, across: Angle, along: Angle, drift: Angle = ZERO) -> Map:
    """The Bloch vector (x, y, z) becomes (across · x, across · y, along · z + drift)."""
    entries = {(0, 0): ONE, (1, 1): across, (2, 2): across, (3, 3): along, (3, 0): drift}
    return Map.of(wires, entries)


def _chance(subject: str, value: Angle) -> Bound:
    return Bound(value, 0, 1, subject, "It must be from 0 to 1.")


def _root_of_rest(gamma: Angle) -> Angle:
    """√(1 − γ). Its slope at γ = 1 is PennyLane's, −5e6, and not infinite, so that a result which
    does not depend on it has a finite gradient."""
    return multiply(affine(gamma, 1, -1), power(affine(gamma, 1 + 4e-14, -1), -0.5))


def _decay(time: Angle, life: Angle) -> Angle:
    return apply(EXP, multiply(time, power(life, -1).times(-1)))


def _depolarizing(name: str, wires: Wires, _: Controls, p: Angle) -> _Steps:
    return [_chance(f"p of {name}", p), _relaxation(wires, *[affine(p, 1, -4 / 3)] * 2)]


def _pauli_error(letters: str, name: str, wires: Wires, _: Controls, p: Angle) -> _Steps:
    return [_chance(f"p of {name}", p), PauliNoise(p, word_of(wires, letters))]


def _phase_damping(name: str, wires: Wires, _: Controls, gamma: Angle) -> _Steps:
    return [_chance(f"gamma of {name}", gamma), _relaxation(wires, _root_of_rest(gamma), ONE)]


def _damping(name: str, wires: Wires, _: Controls, gamma: Angle, p: Angle = ZERO) -> _Steps:
    drift = multiply(gamma, affine(p, 1, -2))
    channel = _relaxation(wires, _root_of_rest(gamma), affine(gamma, 1, -1), drift)
    return [_chance(f"gamma of {name}", gamma), _chance(f"p of {name}", p), channel]


def _reset_error(name: str, wires: Wires, _: Controls, p0: Angle, p1: Angle) -> _Steps:
    kept = affine(add(p0, p1), 1, -1)
    return [
        _chance(f"p0 of {name}", p0),
        _chance(f"p1 of {name}", p1),
        _chance(f"p0 + p1 of {name}", add(p0, p1)),
        _relaxation(wires, kept, kept, add(p0, p1.times(-1))),
    ]


def _thermal(name: str, wires: Wires, _: Controls, pe: Angle, *times: Angle) -> _Steps:
    t1, t2, tg = times
    bounds = [
        _chance(f"pe of {name}", pe),
        Bound(t1, _LEAST_POSITIVE, math.inf, f"t1 of {name}", "It must be above 0."),
        Bound(t2, _LEAST_POSITIVE, math.inf, f"t2 of {name}", "It must be above 0."),
        Bound(tg, 0, math.inf, f"tg of {name}", "It must be 0 or more."),
    ]
    if t1.offset != math.inf:
        remedy = "t2 may be twice t1 at most."
        bounds.append(Bound(add(t2, t1.times(-2)), -math.inf, 0, f"t2 - 2 t1 of {name}", remedy))
    drift = multiply(affine(along := _decay(tg, t1), 1, -1), affine(pe, 1, -2))
    return [*bounds, _relaxation(wires, _decay(tg, t2), along, drift)]


# The strengths are in the order of PennyLane's channels of these names. "PauliError" has a setting,
# its letters, and "AmplitudeDamping" may have a second strength, the chance of the excited state.
CHANNELS: dict[str, Callable[..., _Steps]] = {
    "DepolarizingChannel": _depolarizing,
    "PauliError": _pauli_error,
    "PhaseDamping": _phase_damping,
    "AmplitudeDamping": _damping,
    "ResetError": _reset_error,
    "ThermalRelaxationError": _thermal,
}
# Those whose results are straight lines in their one strength.
LINEAR_RULES = {_depolarizing, _pauli_error}


def channel(
    sources: Sources, kind: str, wires: Wires, strengths: Sequence[Any], *settings: str, name: str
) -> Node:
    """`name` is what errors call it."""
    angles = tuple(_strength(sources, parameter, name) for parameter in strengths)
    return Node(CHANNELS[kind], wires, (), angles, (*settings, name), is_channel=True)


def _strength(sources: Sources, parameter: Any, name: str) -> Angles:
    """A plain number is part of the circuit, where it can be multiplied into its neighbours."""
    parameter = sources.stacked(parameter)
    if parameter.ndim > 1:
        raise ValueError(
            f"a strength of {name} has shape {tuple(parameter.shape)}. Give one number, or one for "
            "each sample."
        )
    if parameter.ndim or sources.xp.owns(parameter) or np.iscomplexobj(parameter):
        return sources.angles(parameter)
    return sources.numbers([float(parameter)], is_fixed=True)
