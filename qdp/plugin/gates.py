"""PennyLane operations as instructions.

The common gates and templates are written out here. Any other operation is taken the way
`default.qubit` takes it, by its matrix if it has one and else by its decomposition, except that a
decomposition known to be exact is preferred: it stays in the kernels.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.allocation import Allocate, Deallocate
from pennylane.exceptions import DeviceError
from pennylane.operation import Channel, Operator
from pennylane.ops import Adjoint, Controlled, Evolution, Pow, Prod

from qdp.engine.builder import HALF_TURN, QUARTER_TURN, Controls
from qdp.engine.program import Angle
from qdp.plugin.instructions import Dense, Instruction, Involution, Rotate, Shift, Unitary, inverse
from qdp.plugin.observables import Term, has_tensors, pauli_terms
from qdp.plugin.sources import Sources

_Wires = tuple[int, ...]
_Steps = list[Instruction]
# A rule takes the gate's wires, its controls and one angle for each parameter.
_Rule = Callable[..., _Steps]


def _rotation(letters: str) -> _Rule:
    return lambda wires, controls, angle: [Rotate(angle, _word(wires, letters), controls)]


def _word(wires: _Wires, letters: str) -> tuple[tuple[int, str], ...]:
    return tuple(pair for pair in zip(wires, letters, strict=True) if pair[1] != "I")


def _shift(*values: int) -> _Rule:
    return lambda wires, controls, angle: [
        Shift(angle, (*controls, *zip(wires, values, strict=True)))
    ]


def _fixed(rule: _Rule, radians: float) -> _Rule:
    return lambda wires, controls: rule(wires, controls, Angle(radians))


def _involution(name: str) -> _Rule:
    return lambda wires, controls: [Involution(name, wires, controls)]


def _rot(wires: _Wires, controls: Controls, *angles: Angle) -> _Steps:
    return [Rotate(a, ((wires[0], p),), controls) for a, p in zip(angles, "ZYZ", strict=True)]


def _u3(wires: _Wires, controls: Controls, theta: Angle, phi: Angle, delta: Angle) -> _Steps:
    one = (*controls, (wires[0], 1))
    return [Shift(delta, one), Rotate(theta, ((wires[0], "Y"),), controls), Shift(phi, one)]


def _ising_xy(wires: _Wires, controls: Controls, angle: Angle) -> _Steps:
    return [Rotate(angle.times(-0.5), _word(wires, pair), controls) for pair in ("XX", "YY")]


def _pswap(wires: _Wires, controls: Controls, angle: Angle) -> _Steps:
    shifts = _shift(0, 1)(wires, controls, angle) + _shift(1, 0)(wires, controls, angle)
    return [Involution("swap", wires, controls), *shifts]


def _fermionic_swap(wires: _Wires, controls: Controls, angle: Angle) -> _Steps:
    shifts = [Shift(angle.times(0.5), (*controls, (wire, 1))) for wire in wires]
    return [*_ising_xy(wires, controls, angle.times(-1)), *shifts]


def _excitation(phase: float) -> _Rule:
    """A rotation from |0…01…1⟩ toward |1…10…0⟩; the other states get `phase` times the angle."""

    def rule(wires: _Wires, controls: Controls, angle: Angle) -> _Steps:
        first, *rest = wires
        fan_out = [Involution("x", (wire,), ((first, 1),)) for wire in rest]
        pair = (*controls, *((w, int(2 * n >= len(wires))) for n, w in enumerate(rest, start=1)))
        steps: _Steps = [Rotate(angle, ((first, "Y"),), pair)]
        if phase:
            steps += [Shift(angle.times(phase), controls), Shift(angle.times(-phase), pair)]
        return [*fan_out, *steps, *fan_out]

    return rule


_RULES: dict[type, _Rule] = {
    qml.X: _involution("x"),
    qml.Y: lambda wires, controls: [
        Shift(HALF_TURN, (*controls, (wires[0], 1))),
        Involution("x", wires, controls),
        Shift(QUARTER_TURN, controls),
    ],
    qml.Z: _fixed(_shift(1), math.pi),
    qml.S: _fixed(_shift(1), math.pi / 2),
    qml.T: _fixed(_shift(1), math.pi / 4),
    qml.SX: lambda wires, controls: [
        Rotate(QUARTER_TURN, _word(wires, "X"), controls),
        Shift(Angle(math.pi / 4), controls),
    ],
    qml.Hadamard: _involution("hadamard"),
    qml.SWAP: _involution("swap"),
    qml.ISWAP: _fixed(_ising_xy, math.pi),
    qml.SISWAP: _fixed(_ising_xy, math.pi / 2),
    qml.RX: _rotation("X"),
    qml.RY: _rotation("Y"),
    qml.RZ: _rotation("Z"),
    qml.IsingXX: _rotation("XX"),
    qml.IsingYY: _rotation("YY"),
    qml.IsingZZ: _rotation("ZZ"),
    qml.IsingXY: _ising_xy,
    qml.MultiRZ: lambda wires, controls, a: _rotation("Z" * len(wires))(wires, controls, a),
    qml.GlobalPhase: lambda _, controls, angle: [Shift(angle.times(-1), controls)],
    qml.PhaseShift: _shift(1),
    qml.U1: _shift(1),
    qml.U2: lambda wires, controls, *angles: _u3(wires, controls, QUARTER_TURN, *angles),
    qml.U3: _u3,
    qml.Rot: _rot,
    qml.CPhaseShift00: _shift(0, 0),
    qml.CPhaseShift01: _shift(0, 1),
    qml.CPhaseShift10: _shift(1, 0),
    qml.PSWAP: _pswap,
    qml.FermionicSWAP: _fermionic_swap,
    qml.SingleExcitation: _excitation(0),
    qml.SingleExcitationPlus: _excitation(0.5),
    qml.SingleExcitationMinus: _excitation(-0.5),
    qml.DoubleExcitation: _excitation(0),
    qml.DoubleExcitationPlus: _excitation(0.5),
    qml.DoubleExcitationMinus: _excitation(-0.5),
}
_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
_TEMPLATES = (qml.AngleEmbedding, qml.StronglyEntanglingLayers, qml.BasicEntanglerLayers)
_EXACT_DECOMPOSITIONS = (
    Prod,
    qml.QFT,
    qml.GroverOperator,
    qml.OrbitalRotation,
    qml.PCPhase,
    qml.QubitSum,
    qml.QubitCarry,
)


def is_lowered_whole(op: Operator) -> bool:
    """False for the operations that would only be decomposed here."""
    if isinstance(op, Controlled | Adjoint | Allocate | Deallocate):
        return True
    return (
        type(op) in _RULES or type(op) in _TEMPLATES or isinstance(op, _IDLE) or not _decomposes(op)
    )


def _decomposes(op: Operator) -> bool:
    """Whether `op` is taken by its decomposition, not its matrix. Raises if it has neither."""
    if isinstance(op, Channel | qml.QubitDensityMatrix):
        raise DeviceError(
            f"{op.name} is not supported on qdp.qubit, which simulates pure states with no noise. "
            'Use qml.device("default.mixed").'
        )
    has_matrix = op.has_matrix or op.has_sparse_matrix
    is_exact = type(op) in _EXACT_DECOMPOSITIONS or (
        isinstance(op, Pow) and (isinstance(op.z, int) or any(map(qml.math.requires_grad, op.data)))
    )
    if (is_exact or not has_matrix) and op.has_decomposition:
        return True
    if has_matrix:
        return False
    raise DeviceError(
        f"{op.name} is not supported on qdp.qubit: it has no matrix and no decomposition. Give it "
        "one, or use the device that it was made for, such as default.gaussian for continuous "
        "variables."
    )


def lower_gates(ops: Iterable[Operator], sources: Sources, controls: Controls = ()) -> _Steps:
    return [step for op in ops for step in _lower(op, sources, controls)]


def _lower(op: Any, sources: Sources, controls: Controls) -> _Steps:
    kind = type(op)
    if kind in _RULES:
        angles = [sources.angles(parameter)[0] for parameter in op.data]
        return _RULES[kind](sources.wires(op.wires), controls, *angles)
    if isinstance(op, Controlled):
        more = zip(sources.wires(op.control_wires), map(int, op.control_values), strict=True)
        return _lower(op.base, sources, (*controls, *more))
    if isinstance(op, Adjoint):
        return inverse(_lower(op.base, sources, controls))
    if isinstance(op, _IDLE):
        return []
    wires = sources.wires(op.wires)
    if kind is qml.PauliRot:
        rule = _rotation(op.hyperparameters["pauli_word"])
        return rule(wires, controls, *sources.angles(op.data[0]))
    if kind is Evolution and not has_tensors(op.base):
        match pauli_terms(op.base, sources):
            case [Term(factor, _, word)] if not factor.imag:
                return [Rotate(sources.angles(op.param)[0].times(2 * factor.real), word, controls)]
    if kind in _TEMPLATES and (steps := _template(op, wires, sources, controls)) is not None:
        return steps
    if _decomposes(op):
        return lower_gates(op.decomposition(), sources, controls)
    return [_by_matrix(op, wires, sources, controls)]


def _template(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> _Steps | None:
    """The weights stay one tensor, where a decomposition would index out each element."""
    count, settings = len(wires), op.hyperparameters
    if type(op) is qml.StronglyEntanglingLayers:
        rule, ndim, each, ranges = _rot, 3, 3, settings["ranges"]
    elif settings["rotation"] in (qml.RX, qml.RY, qml.RZ):
        rule, ndim, each, ranges = _RULES[settings["rotation"]], 1, 1, [0]
        if type(op) is qml.BasicEntanglerLayers:
            ndim, ranges = 2, [1] * qml.math.shape(op.data[0])[-2]
    else:
        return None
    angles = iter(sources.angles(op.data[0], ndim))
    entangler = settings.get("imprimitive", qml.CNOT)
    steps: _Steps = []
    for reach in ranges:
        for wire in wires:
            steps += rule((wire,), controls, *(next(angles) for _ in range(each)))
        # BasicEntanglerLayers does not close a ring of two.
        links = 0 if count == 1 or ndim == 1 else 1 if (count, ndim) == (2, 2) else count
        for first in range(links):
            second = (first + reach) % count
            if entangler is qml.CNOT:
                steps.append(Involution("x", (wires[second],), (*controls, (wires[first], 1))))
            else:
                steps += _lower(
                    entangler(wires=op.wires.subset([first, second])), sources, controls
                )
    return steps


def _by_matrix(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> Instruction:
    if type(op) is qml.DiagonalQubitUnitary and len(wires) > 2:
        return Dense(sources.extra(op.data[0], 1), wires, controls, is_diagonal=True)
    matrix = op.matrix() if op.has_matrix else op.sparse_matrix()
    if op.has_matrix and not isinstance(matrix, torch.Tensor) and 1 <= len(wires) <= 2:
        matrix = np.asarray(matrix, dtype=complex)
        identity = np.eye(1 << len(wires))
        if matrix.ndim == 2 and np.abs(matrix @ matrix.conj().T - identity).max() < 1e-13:
            return Unitary(tuple(map(tuple, matrix.tolist())), wires, controls)
    is_postselection = isinstance(op, qml.Projector)
    return Dense(sources.extra(matrix, 2), wires, controls, is_postselection=is_postselection)
