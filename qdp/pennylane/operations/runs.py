"""Many common gates in a row as one operation, so that preprocessing need not look at each.

A circuit that is written gate by gate spends most of its time in loops over its operations.
"""

from itertools import groupby
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.operation import Operation

from qdp.circuits.sources import Sources
from qdp.circuits.structure import Node
from qdp.engine.framework import Framework
from qdp.pennylane.operations.gates import RULES

# The base of each has a rule.
_CONTROLLED = {
    getattr(qml, name)
    for name in "CNOT CY CZ CH CRX CRY CRZ CRot ControlledPhaseShift CSWAP Toffoli CCZ".split()
}
COMMON_GATES = {*RULES, *_CONTROLLED}
_SHORTEST = 4


class GateRun(Operation):
    """Only `bind` may be given one. Its wires are in the order of their first use."""

    def __init__(self, ops: list[Any]) -> None:
        self._gates, labels, data = list[Any](), list[Any](), list[Any]()
        for op in ops:
            controls: tuple[Any, ...] = ()
            if type(op) in _CONTROLLED:
                controls = tuple(zip(op.control_wires.labels, op.control_values, strict=True))
                labels += op.control_wires.labels
                op = op.base
            labels += (wires := op.wires.labels)
            data += (own := op.data)
            self._gates.append((RULES[type(op)], wires, controls, own))
        self.data, self._wires = tuple(data), qml.wires.Wires(list(dict.fromkeys(labels)))
        self._kinds = set(map(type, data))
        self._name, self._id, self._pauli_rep = "gates", None, None
        self._hyperparameters: dict[str, Any] = {}

    def is_ready_for(self, xp: Framework) -> bool:
        """Whether `nodes` will make no array."""
        return self._kinds <= {float, int, np.float64, getattr(xp.library, "Tensor", None)} and (
            xp.device.type == "cpu"
        )

    def nodes(self, sources: Sources) -> list[Node]:
        sources.wires(self.wires.labels)
        number, angles = sources.axes.wires.__getitem__, sources.angles
        return [
            Node(
                rule,
                tuple(map(number, wires)),
                controls and tuple([(number(label), int(value)) for label, value in controls]),
                tuple(map(angles, data)),
            )
            for rule, wires, controls, data in self._gates
        ]


def with_runs(tape: Any) -> Any:
    """The same tape, for a pipeline that neither decomposes common gates nor moves them."""
    kinds = set(map(type, tape.operations))
    if any(issubclass(kind, (qml.ops.MidMeasure, qml.allocation.Allocate)) for kind in kinds):
        return tape
    operations: list[Any] = []
    for is_common, group in groupby(tape.operations, lambda op: type(op) in COMMON_GATES):
        ops = list(group)
        operations += [GateRun(ops)] if is_common and len(ops) >= _SHORTEST else ops
    return qml.tape.QuantumScript(operations, tape.measurements, tape.shots)
