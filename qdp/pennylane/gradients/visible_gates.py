"""PennyLane's own decomposition of a tape, for a transform that must see its gates.

Our substitutes cannot stand in there. So where those gates have the wrong slope, the results keep
their values and their gradient is refused.
"""

from collections.abc import Callable
from typing import Any

import pennylane as qml
from pennylane.devices import default_mixed, default_qubit, preprocess

from qdp.frameworks.placement import is_tensor, loaded_torch
from qdp.pennylane.binding import is_kept_whole
from qdp.pennylane.gradients.refusals import with_refusal
from qdp.pennylane.gradients.smoothness import is_smooth
from qdp.pennylane.parameters import arrays_in
from qdp.pennylane.settings import MIXED, PURE


@qml.transform
def decompose_as_pennylane(tape: Any, is_mixed: bool) -> Any:
    """Decomposes into the gates that `default.qubit` or `default.mixed` would have."""
    is_gate: Callable[[Any], bool] = default_qubit.no_mcms_stopping_condition
    gates, rough = default_qubit.ALL_DQ_GATES, []
    if is_mixed:
        is_gate, gates = default_mixed.stopping_condition, default_mixed.DEFAULT_MIXED_GATES

    def is_whole(op: Any) -> bool:
        if is_gate(op) or (not op.has_decomposition and is_kept_whole(op)):
            return True
        if _is_trained(op) and not is_smooth(op):
            rough.append(op)
        return False

    name = MIXED if is_mixed else PURE
    tapes, first = preprocess.decompose(tape, is_whole, target_gates=gates, name=name)
    if not rough:
        return tapes, first
    message = (
        f"{rough[0].name} has no gradient here: for a transform on the device, PennyLane turns it "
        "into gates that depend on its values, and have the wrong slope at these. Put the "
        "transform on the QNode, write the gates yourself, or detach the values."
    )
    arrays = [array for op in rough for array in arrays_in(op)]
    return tapes, lambda results: with_refusal(first(results), arrays, message)


def _is_trained(op: Any) -> bool:
    arrays = (a for a in arrays_in(op) if not is_tensor(a) or loaded_torch().is_grad_enabled())
    return any(map(qml.math.requires_grad, arrays))
