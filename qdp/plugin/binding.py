"""Taking a tape apart into its Structure, which is lowered once, and the values of this call."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.measurements import StateMP

from qdp.backends.plan import Preparation
from qdp.plugin.embedding import AmplitudeEmbedding, Embedding
from qdp.plugin.instructions import Matrix, Node, Structure
from qdp.plugin.measurements import Measurements
from qdp.plugin.nodes import is_taken_whole, nodes_of
from qdp.plugin.queuing import not_recording
from qdp.plugin.sources import Sources, placement

_PREPARATIONS = (qml.StatePrep, qml.AmplitudeEmbedding, AmplitudeEmbedding)
_UNTOUCHING = (qml.Barrier, qml.Identity, qml.Snapshot)

# Gives the features and the embedding that a state came from, if they are known.
Origin = Callable[[Any], tuple[Any, Embedding] | None]


class Start(NamedTuple):
    wires: tuple[int, ...]
    extra: int
    embedding: Embedding


class Binding(NamedTuple):
    structure: Structure
    sources: Sources
    starts: list[Start]
    measurements: Measurements


def is_kept_whole(op: Any) -> bool:
    """Whether preprocessing should leave `op` for `bind`."""
    return type(op) in _PREPARATIONS or is_taken_whole(op)


def parameters_of(tape: Any) -> list[Any]:
    parameters = [parameter for op in tape.operations for parameter in op.data]
    return parameters + [p for m in tape.measurements if m.obs is not None for p in m.obs.data]


def bind(
    tape: Any, prefers_torch: bool = False, origin: Origin | None = None, is_double: bool = False
) -> Binding:
    """`tape` has been through the device's preprocessing. Only a tracer gives an `origin`."""
    xp, dtype = placement(parameters_of(tape), prefers_torch)
    sources = Sources(
        wire_order(tape), xp, np.dtype(complex) if is_double else dtype, origin is not None
    )
    starts: list[Start] = []
    nodes: list[Node | Matrix] = []
    used: set[Hashable] = set()
    with not_recording():
        for op in tape.operations:
            # Nothing has touched fresh wires, so their state may as well be there from the start.
            if type(op) in _PREPARATIONS and used.isdisjoint(op.wires):
                starts.append(_start(op, sources, origin))
            else:
                nodes += nodes_of([op], sources)
            if not isinstance(op, _UNTOUCHING):
                used.update(op.wires)
        sources.finish()
        measurements = Measurements(tape.measurements, sources)
    wires = tuple(wire for start in starts for wire in start.wires)
    preparation = Preparation(len(wires), 0j, False) if wires else None
    if len(starts) == 1:
        preparation = starts[0].embedding.preparation
    outputs = measurements.outputs
    structure = Structure(len(sources.wire_numbers), wires, preparation, tuple(nodes), outputs)
    return Binding(structure, sources, starts, measurements)


def wire_order(tape: Any) -> list[Hashable]:
    """The order of the state's wires, which is `default.qubit`'s where the tape leaves it open."""
    for process in tape.measurements:
        if type(process) is StateMP and process.wires:
            return list(dict.fromkeys([*process.wires, *tape.wires]))
    acted_on = {wire for op in tape.operations for wire in op.wires}
    if acted_on == set(range(len(acted_on))) and set(tape.wires) == set(range(len(tape.wires))):
        return list(range(len(tape.wires)))
    return list(tape.wires)


def _start(op: Any, sources: Sources, origin: Origin | None) -> Start:
    features, wires = op.data[0], sources.wires(op.wires)
    if isinstance(op, AmplitudeEmbedding):
        embedding = op.embedding
    elif origin and (known := origin(features)):
        features, embedding = known
    else:
        if op.is_sparse:
            features = features.toarray()[0]
        # PennyLane leaves rows of unit norm as they are. Normalising again gives the true gradient.
        settings = op.hyperparameters
        normalize = settings["normalize"] or settings["pad_with"] is not None
        shape = qml.math.shape(features)
        embedding = Embedding.of(shape, len(wires), None, normalize, checks_norm=False)
    return Start(wires, sources.extra(features, 1), embedding)
