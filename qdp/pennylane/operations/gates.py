"""PennyLane's common gates and channels, each of which has a rule in the core."""

from typing import Any

import numpy as np
import pennylane as qml

from qdp.circuits.gates import GATES
from qdp.circuits.matrices import GivenMatrix
from qdp.circuits.mixed.channels import CHANNELS, channel
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Matrix, Node

RULES = {getattr(qml, name): rule for name, rule in GATES.items()}
# Each one's name in the core, and its settings.
_CHANNELS: dict[type, tuple[str, ...]] = {getattr(qml, name): (name,) for name in CHANNELS} | {
    qml.BitFlip: ("PauliError", "X"),
    qml.PhaseFlip: ("PauliError", "Z"),
    qml.GeneralizedAmplitudeDamping: ("AmplitudeDamping",),
}


def noise_node(op: Any, sources: Sources) -> Node | Matrix | GivenMatrix:
    xp, wires, side = sources.xp, sources.wires(op.wires), 1 << len(op.wires)
    name = f"{op.name} on wire{'s' * (len(wires) > 1)} {', '.join(map(repr, op.wires))}"
    if type(op) in _CHANNELS:
        kind, *settings = _CHANNELS[type(op)]
        if type(op) is qml.PauliError:
            settings = ["".join(op.hyperparameters["operators"])]
        return channel(sources, kind, wires, op.data, *settings, name=name)
    if isinstance(op, qml.QubitDensityMatrix):
        if (shape := tuple(qml.math.shape(op.data[0])))[-2:] != (side, side) or len(shape) > 3:
            raise ValueError(
                f"QubitDensityMatrix on {len(wires)} wire(s) takes shape ({side}, {side}), or a "
                f"batch of those, not {shape}."
            )
        return Matrix(sources.array(op.data[0], 2), wires, (), "density matrix")
    matrices = op.kraus_matrices()
    if any(np.shape(matrix) != (side, side) for matrix in matrices):
        raise ValueError(f"each Kraus matrix of {name} must have shape ({side}, {side}).")
    if any(map(xp.owns, matrices)):
        stack = xp.stack([xp.cast(xp.array(matrix), sources.dtype) for matrix in matrices])
    else:
        stack = np.array(matrices, complex)
    return GivenMatrix(stack, wires, form="Kraus", name=name)
