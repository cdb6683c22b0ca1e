"""`qdp.ShallowEmbedding`, the template for the angles of `qdp.synthesize`."""

from typing import Any

import numpy as np
import pennylane as qml
from pennylane.operation import Operation

from qdp.circuits.loading import angle_count, circuit_gates


class ShallowEmbedding(Operation):
    """Loads the state that `qdp.synthesize` fitted, with RY gates and CNOTs between neighbours.

    It runs on any device, takes a batch, and is differentiable in its angles.

    Args:
        angles: Shape `(P,)` or `(batch, P)`. On n wires, `P` is `n + 4 * layers * (n - 1)`.
        wires: Those to load, most significant first. They must be in |0…0⟩.
    """

    num_params = 1
    ndim_params = (1,)
    grad_method = None

    def __init__(self, angles: Any, wires: Any) -> None:
        if hasattr(angles, "fidelity"):
            raise TypeError("this is the whole result of qdp.synthesize. Pass its .angles.")
        if isinstance(angles, list | tuple):
            angles = qml.math.stack(angles) if angles else np.empty(0)
        wires = qml.wires.Wires(wires)
        _check_shape(qml.math.shape(angles), len(wires))
        super().__init__(angles, wires=wires)

    def label(self, decimals: Any = None, base_label: Any = None, cache: Any = None) -> str:
        return str(base_label or self.name)

    @staticmethod
    def compute_decomposition(angles: Any, wires: Any) -> list[Operation]:
        return [
            qml.CNOT([wires[place] for place in places])
            if slot is None
            else qml.RY(angles[..., slot], [wires[places[0]]])
            for places, slot in circuit_gates(len(wires), int(qml.math.shape(angles)[-1]))
        ]


ShallowEmbedding.__module__ = "qdp"  # For pickles.
# qml.add_noise and qml.noise.insert look inside an operation only if its name is found here. They
# would otherwise leave the template's gates without noise, and say nothing.
qml.templates.ShallowEmbedding = ShallowEmbedding


def _check_shape(shape: tuple[int, ...], qubits: int) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(
            f"angles must have shape (P,) or (batch, P), but they have {len(shape)} axes. "
            "Reshape them to (-1, P)."
        )
    if not qubits:
        raise ValueError("ShallowEmbedding needs at least one wire.")
    count = int(shape[-1])
    if count != angle_count(qubits, max(1, (count - qubits) // max(1, 4 * (qubits - 1)))):
        sizes = ", ".join(str(angle_count(qubits, layers)) for layers in (1, 2, 3))
        raise ValueError(
            f"{qubits} wire(s) take {f'{sizes}, … angles' if qubits > 1 else 'one angle'}, but "
            f"there are {count}. Give as many wires as the angles were fitted for."
        )
