"""Whether a decomposition that is not trusted everywhere has the right slope at given values.

This matters only where PennyLane's gates must be used, so that our substitutes cannot stand in.
"""

from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops import Adjoint, Controlled, Pow

from qdp.frameworks.placement import is_array
from qdp.pennylane.binding import UNITARY_PREPARATIONS
from qdp.pennylane.gradients.trust import is_trusted
from qdp.pennylane.operations.gates import RULES
from qdp.pennylane.parameters import arrays_in
from qdp.pennylane.queuing import not_recording

# Far over the tolerance within which PennyLane leaves out a gate.
_NUDGE = 0.01
# We do without these decompositions for other reasons than their slopes.
_SMOOTH = (
    qml.SpecialUnitary,
    qml.IQP,
    qml.HilbertSchmidt,
    qml.LocalHilbertSchmidt,
    qml.SelectPauliRot,
)


def is_smooth(op: Any) -> bool:
    """Whether the decomposition has the right slope at the operation's values. Its parts are
    judged in their turn."""
    if type(op) in RULES or type(op) in _SMOOTH or is_trusted(op):
        return True
    if isinstance(op, Pow) and (isinstance(op.z, int) or is_array(op.z)):
        return not is_array(op.z)
    if isinstance(op, Adjoint | Controlled) and not op.base.has_matrix:
        return is_smooth(op.base)  # Its decomposition wraps that of the template.
    if isinstance(op, Adjoint):
        return True
    arrays = arrays_in(op)
    is_abstract = any(map(qml.math.is_abstract, arrays))
    if type(op) in UNITARY_PREPARATIONS:
        return not is_abstract and bool(np.all(qml.math.unwrap(arrays)[0] != 0))
    if any(array.ndim > (op.batch_size is not None) for array in arrays):
        return False
    # PennyLane leaves out the gates whose angles it sees to be zero.
    return is_abstract or _gates_of(op, 0) == _gates_of(op, _NUDGE)


def _gates_of(op: Any, nudge: float) -> list[Any] | None:
    """The decomposition's gates, once each angle is moved by a different multiple of `nudge`."""
    leaves, structure = qml.pytrees.flatten(op)
    for place, leaf in enumerate(leaves):
        if is_array(leaf):
            unit = 1j if "complex" in str(leaf.dtype) else 1  # As for the factor of qml.exp.
            leaves[place] = leaf + unit * nudge * (2 + place) ** 0.5
    with not_recording():
        moved = qml.pytrees.unflatten(leaves, structure)
        if not moved.has_decomposition:
            return None
        return [(part.name, part.wires) for part in moved.decomposition()]
