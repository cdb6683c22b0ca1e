"""PennyLane's channels, as rules that give their maps and the ranges of their strengths."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml

from qdp.circuits.mixed.maps import Map
from qdp.circuits.mixed.parameters import Bound
from qdp.circuits.mixed.polynomials import Polynomial, affine, function_of
from qdp.circuits.sources import Angles, Sources
from qdp.circuits.structure import Instruction, Node, PauliNoise, word_of
from qdp.engine.builder import Controls
from qdp.engine.program import Angle

_Wires = tuple[int, ...]
_Steps = list[Instruction]
_LEAST_POSITIVE = float(np.finfo(np.float32).tiny)


def _plain(angle: Angle, offset: float = 0, scale: float = 1) -> Polynomial:
    return function_of("plain", affine(angle, offset, scale))


def _relaxation(wires: _Wires, across: Polynomial, along: Any, drift: Any = 0.0) -> Map:
    """The Bloch vector (x, y, z) becomes (across · x, across · y, along · z + drift)."""
    return Map.of(
        wires, {(0, 0): 1.0, (1, 1): across, (2, 2): across, (3, 3): along, (3, 0): drift}
    )


def _chance(subject: str, first: Angle, second: Angle | None = None) -> Bound:
    return Bound((first, second or Angle()), 0, 1, subject, "It must be from 0 to 1.")


def _depolarizing(name: str, wires: _Wires, _: Controls, p: Angle) -> _Steps:
    return [_chance(f"p of {name}", p), _relaxation(wires, *[_plain(p, 1, -4 / 3)] * 2)]


def _pauli_error(letters: str, name: str, wires: _Wires, _: Controls, p: Angle) -> _Steps:
    return [_chance(f"p of {name}", p), PauliNoise(p, word_of(wires, letters))]


def _phase_damping(name: str, wires: _Wires, _: Controls, gamma: Angle) -> _Steps:
    across = function_of("root", affine(gamma, 1, -1))
    return [_chance(f"gamma of {name}", gamma), _relaxation(wires, across, 1.0)]


def _damping(name: str, wires: _Wires, _: Controls, gamma: Angle, p: Angle | None = None) -> _Steps:
    across, p = function_of("root", affine(gamma, 1, -1)), p or Angle()
    channel = _relaxation(wires, across, _plain(gamma, 1, -1), _plain(gamma) * _plain(p, 1, -2))
    return [_chance(f"gamma of {name}", gamma), _chance(f"p of {name}", p), channel]


def _reset_error(name: str, wires: _Wires, _: Controls, p0: Angle, p1: Angle) -> _Steps:
    kept = _plain(p0, 1, -1) + _plain(p1, 0, -1)
    return [
        _chance(f"p0 of {name}", p0),
        _chance(f"p1 of {name}", p1),
        _chance(f"p0 + p1 of {name}", p0, p1),
        _relaxation(wires, kept, kept, _plain(p0) + _plain(p1, 0, -1)),
    ]


def _thermal(name: str, wires: _Wires, _: Controls, pe: Angle, *times: Angle) -> _Steps:
    (t1, t2, tg), zero = times, Angle()
    along = function_of("decay", tg, t1)
    bounds: _Steps = [
        _chance(f"pe of {name}", pe),
        Bound((t1, zero), _LEAST_POSITIVE, math.inf, f"t1 of {name}", "It must be above 0."),
        Bound((t2, zero), _LEAST_POSITIVE, math.inf, f"t2 of {name}", "It must be above 0."),
        Bound((tg, zero), 0, math.inf, f"tg of {name}", "It must be 0 or more."),
    ]
    if t1.offset != math.inf:
        remedy = "t2 may be twice t1 at most."
        bounds.append(Bound((t2, t1.times(-2)), -math.inf, 0, f"t2 - 2 t1 of {name}", remedy))
    drift = (1 - along) * _plain(pe, 1, -2)
    return [*bounds, _relaxation(wires, function_of("decay", tg, t2), along, drift)]


# Each with the settings that come before its name.
_RULES: dict[type, tuple[Callable[..., _Steps], tuple[str, ...]]] = {
    qml.DepolarizingChannel: (_depolarizing, ()),
    qml.BitFlip: (_pauli_error, ("X",)),
    qml.PhaseFlip: (_pauli_error, ("Z",)),
    qml.PauliError: (_pauli_error, ()),
    qml.PhaseDamping: (_phase_damping, ()),
    qml.AmplitudeDamping: (_damping, ()),
    qml.GeneralizedAmplitudeDamping: (_damping, ()),
    qml.ResetError: (_reset_error, ()),
    qml.ThermalRelaxationError: (_thermal, ()),
}
RULES = {rule for rule, _ in _RULES.values()}
# Those whose results are straight lines in their one strength.
LINEAR_RULES = {_depolarizing, _pauli_error}


def name_of(op: Any) -> str:
    return f"{op.name} on wire{'s' * (len(op.wires) > 1)} {', '.join(map(repr, op.wires))}"


def channel_node(op: Any, sources: Sources) -> Node | None:
    """None for a channel that is known only by its Kraus matrices."""
    if type(op) not in _RULES:
        return None
    rule, settings = _RULES[type(op)]
    if type(op) is qml.PauliError:
        settings = ("".join(op.hyperparameters["operators"]),)
    strengths = tuple(_strength(op, parameter, sources) for parameter in op.data)
    return Node(rule, sources.wires(op.wires), (), strengths, (*settings, name_of(op)))


def _strength(op: Any, parameter: Any, sources: Sources) -> Angles:
    """A plain number is part of the circuit, where it can be multiplied into its neighbours."""
    if (ndim := qml.math.ndim(parameter)) > 1:
        raise ValueError(
            f"a strength of {name_of(op)} has shape {tuple(qml.math.shape(parameter))}. Give one "
            "number, or one for each sample."
        )
    if ndim or sources.xp.owns(parameter) or np.iscomplexobj(parameter):
        return sources.angles(parameter)
    return sources.numbers([float(parameter)], is_fixed=True)
