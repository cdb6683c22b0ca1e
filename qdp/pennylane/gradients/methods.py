"""Whether PennyLane's own gradient transforms would be right for a tape.

They decompose what they cannot shift, take no account of postselection, and see only the parameters
in an operation's `data`.
"""

from typing import Any

import pennylane as qml
from pennylane.measurements import PurityMP
from pennylane.operation import Channel
from pennylane.ops import Adjoint, Conditional, Controlled, Evolution
from pennylane.ops.qubit.special_unitary import TmpPauliRot

from qdp.pennylane.gradients.smoothness import is_smooth
from qdp.pennylane.gradients.trust import TRUSTED, is_pennylanes
from qdp.pennylane.measurements.observables import is_of_paulis
from qdp.pennylane.operations.gates import RULES
from qdp.pennylane.parameters import parameters_in
from qdp.pennylane.queuing import not_recording

SHIFTS = (qml.gradients.param_shift, qml.gradients.hadamard_grad)
DIFFERENCES = (qml.gradients.finite_diff, qml.gradients.spsa_grad)
_TURNS = (qml.RX, qml.RY, qml.RZ, qml.PhaseShift)
_SHIFTABLE = {
    *RULES,
    qml.CRX,
    qml.CRY,
    qml.CRZ,
    qml.CRot,
    qml.ControlledPhaseShift,
    qml.PauliRot,
    TmpPauliRot,
    qml.OrbitalRotation,
    qml.FermionicSingleExcitation,
    qml.FermionicDoubleExcitation,
}


def has_own_recipes(tape: Any) -> bool:
    """Whether the user has given a gate other shifts than the usual ones."""
    return any(map(_has_own_recipe, tape.operations))


def _has_own_recipe(op: Any) -> bool:
    if type(op) in _SHIFTABLE:
        recipes = vars(op).get("grad_recipe")  # PSWAP's usual one belongs to its class.
    else:
        recipes = None if is_pennylanes(op) else getattr(op, "grad_recipe", None)
    return any(recipe is not None for recipe in recipes or ())


def is_postselection(op: Any) -> bool:
    return isinstance(op, qml.Projector) or getattr(op, "postselect", None) is not None


def obstacle_to(method: Any, tape: Any, has_substitute: bool) -> str | None:
    """The name of something in the tape for which the transform `method` may be wrong.

    With no substitute, the transform is given each decomposition that is right at its values.
    """
    by_shifts = method in SHIFTS
    if by_shifts and any(map(is_postselection, tape.operations)):
        return "postselection"
    # Where a shift has no rule, PennyLane takes a step of 1e-7, which the shots' noise would swamp.
    has_shots = by_shifts and bool(tape.shots)
    for process in tape.measurements if by_shifts else ():
        if isinstance(process, PurityMP):
            return "purity, which is not linear in the state"
        obs = process.obs
        if has_shots and obs is not None and _trained(obs.data) and not is_of_paulis(obs):
            return str(obs.name)

    def is_right(op: Any) -> bool:
        if type(op) in _SHIFTABLE or not (trained := _trained(parameters_in(op))):
            return True
        if isinstance(op, Adjoint | Conditional):
            return is_right(op.base)
        is_known = type(op) in TRUSTED or not is_pennylanes(op)
        is_unseen = is_pennylanes(op) and bool(trained - _trained(op.data))
        if is_unseen and not is_known:
            return False
        if getattr(op, "grad_method", None) is not None:
            return not is_unseen and _has_right_rule(op, by_shifts, has_shots)
        if not ((is_known or (not has_substitute and is_smooth(op))) and op.has_decomposition):
            return False
        return all(map(is_right, op.decomposition()))

    with not_recording():
        return next((op.name for op in tape.operations if not is_right(op)), None)


def _trained(parameters: Any) -> set[int]:
    return {id(parameter) for parameter in parameters if qml.math.requires_grad(parameter)}


def _has_right_rule(op: Any, by_shifts: bool, has_shots: bool) -> bool:
    """For an operation that the transform does not decompose."""
    if isinstance(op, Channel) or not is_pennylanes(op):
        return not (has_shots and op.grad_method == "F")
    if type(op) is Evolution:
        # PennyLane cannot give new parameters to one whose generator has any.
        return not op.base.data and (not by_shifts or qml.pauli.is_pauli_word(op.base))
    if by_shifts:
        return isinstance(op, Controlled) and type(op.base) in _TURNS
    if isinstance(op, Controlled):
        return _has_right_rule(op.base, False, False)
    return type(op) in _SHIFTABLE or type(op) in TRUSTED
