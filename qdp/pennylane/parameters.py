"""The parameters of operations, with those that PennyLane leaves out of `data`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pennylane.drawer.label import LabelledOp
from pennylane.fourier.mark import MarkedOp
from pennylane.operation import Operator
from pennylane.ops import CompositeOp, Controlled, ControlledOp, Pow, SymbolicOp

from qdp.engine.framework import Framework
from qdp.frameworks.placement import is_array

# They only add a name to their base.
LABELLED = (LabelledOp, MarkedOp)


def parameters_in(op: Any) -> Sequence[Any]:
    """All its parameters, some perhaps twice. `data` lacks an evolution's generator, the exponent
    of a power, and the arrays among the hyperparameters, such as IQP's weights."""
    if _is_flat(op.__class__):
        return op.data  # type: ignore[no-any-return]
    found = [*op.data, op.z] if isinstance(op, Pow) else list(op.data)
    for item in op.operands if isinstance(op, CompositeOp) else op.hyperparameters.values():
        for part in item if isinstance(item, list | tuple) else (item,):
            if isinstance(part, Operator):
                found += parameters_in(part)
            elif not isinstance(part, int | type) and is_array(part):
                found.append(part)
    return found


@cache
def _is_flat(kind: type) -> bool:
    is_named_control = issubclass(kind, Controlled) and kind not in (Controlled, ControlledOp)
    is_gate = is_named_control or not issubclass(kind, SymbolicOp | CompositeOp)
    return is_gate and kind.__module__.startswith(("pennylane.ops.", "qdp.pennylane.operations."))


def parameters_of(tape: Any) -> list[Any]:
    parameters = [parameter for op in tape.operations for parameter in parameters_in(op)]
    return parameters + [p for m in tape.measurements if m.obs is not None for p in m.obs.data]


def arrays_in(op: Any) -> list[Any]:
    return list(filter(is_array, parameters_in(op)))


def holds_arrays(xp: Framework, op: Any) -> bool:
    return any(map(xp.owns, parameters_in(op)))
