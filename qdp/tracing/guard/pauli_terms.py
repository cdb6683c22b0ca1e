"""The terms of a Hamiltonian, of which there may be thousands, guarded with a read or two each."""

from typing import Any

import pennylane as qml

_PAULIS = (qml.X, qml.Y, qml.Z, qml.I)
_USUAL_FIELDS = {"data", "grad_recipe", "operands", "scalar"}


def entries_of_term(value: Any) -> list[tuple[dict[str, Any], str]] | None:
    """The tables and keys that settle a Pauli word or a multiple of an operator. Else None."""
    kind = type(value)
    if kind not in (*_PAULIS, qml.ops.Prod, qml.ops.SProd):
        return None
    fields = vars(value)
    if not all(name in _USUAL_FIELDS or name.startswith("_") for name in fields):
        return None
    if kind is qml.ops.SProd:
        return [(fields, "scalar"), (value.hyperparameters, "base")]
    return [(fields, "operands")] if kind is qml.ops.Prod else []
