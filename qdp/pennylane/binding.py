"""Taking a tape apart into its Structure, which is lowered once, and the values of this call."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pennylane as qml
from pennylane.measurements import StateMP

from qdp.circuits.circuit import Binding
from qdp.circuits.kinds import new_draft
from qdp.circuits.settings import Settings
from qdp.circuits.sources import Sources
from qdp.circuits.starts import Embedding
from qdp.engine.framework import Framework
from qdp.frameworks.placement import placement
from qdp.pennylane.embedding import AmplitudeEmbedding
from qdp.pennylane.measurements.processes import reading_of
from qdp.pennylane.operations.gates import noise_node
from qdp.pennylane.operations.nodes import NOISE, is_taken_whole, nodes_of
from qdp.pennylane.operations.runs import GateRun
from qdp.pennylane.parameters import parameters_of
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import is_under_jax

_PREPARATIONS = (qml.StatePrep, qml.AmplitudeEmbedding, AmplitudeEmbedding)
# On fresh wires, only the first column of their unitaries counts.
UNITARY_PREPARATIONS = (qml.MottonenStatePreparation, qml.MultiplexerStatePreparation)
_STARTS = {*_PREPARATIONS, *UNITARY_PREPARATIONS}
_UNTOUCHING = (qml.Barrier, qml.Identity, qml.Snapshot)
_HELD = (
    "with shots, this measurement is made in its observable's eigenbasis, which has no gradient. "
    "Take the expval of a sum of Pauli words, detach the observable's values, or leave out the "
    "shots."
)


class Tracing:
    """What a tracer adds to `bind`. This one stands for none."""

    def origin(self, states: Any) -> tuple[Any, Embedding] | None:
        """The features and the embedding that the states came from, if they are known."""
        return None

    def placement(self, parameters: Sequence[Any], prefers_torch: bool) -> tuple[Framework, Any]:
        return placement(parameters, prefers_torch)

    def aside(self) -> AbstractContextManager[Any]:
        """For loops over many gates, which ask their arrays only for shapes and types."""
        return nullcontext()


UNTRACED = Tracing()


def nested(binding: Binding, results: Sequence[Any]) -> Any:
    """A Circuit's results as a device returns them."""
    size = len(binding.readings)
    if len(binding.sources.shots) < 2:
        return unless_single(results)
    return tuple(unless_single(results[n : n + size]) for n in range(0, len(results), size))


def unless_single(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def is_kept_whole(op: Any) -> bool:
    """Whether preprocessing should leave `op` for `bind`."""
    return type(op) in (*_PREPARATIONS, GateRun) or is_taken_whole(op)


def bind(
    tape: Any,
    settings: Settings,
    prefers_torch: bool = False,
    tracing: Tracing = UNTRACED,
    is_double: bool = False,
) -> Binding:
    """`tape` has been through the device's preprocessing."""
    with tracing.aside():
        xp, dtype = tracing.placement(parameters := parameters_of(tape), prefers_torch)
    # Within a function that JAX traces, draws from plain numbers would be made once and kept.
    if tape.shots and is_under_jax():
        xp, dtype = placement(parameters, prefers_torch, prefers_jax=True)
    shots, freezes = tuple(tape.shots), tracing is not UNTRACED
    sources = Sources(wire_order(tape), xp, dtype, settings, shots, is_double, freezes)
    draft, fresh = new_draft(sources), set(tape.wires)
    with not_recording():
        for op in tape.operations:
            # Nothing has touched fresh wires, so their state may as well be there from the start.
            if fresh and type(op) in _STARTS and fresh.issuperset(op.wires):
                draft.prepare(sources.wires(op.wires), *_features(op, tracing))
            elif type(op) is GateRun:
                with tracing.aside() if op.is_ready_for(xp) else nullcontext():
                    draft.add(*op.nodes(sources))
            elif isinstance(op, NOISE) and settings.is_mixed:
                draft.add(noise_node(op, sources))
            else:
                draft.add(*nodes_of([op], sources))
            if fresh and not isinstance(op, _UNTOUCHING):
                fresh.difference_update(op.wires)
        asked = draft.readings()
        readings = [reading_of(process, asked) for process in tape.measurements]
    sources.refuse_gradient(sources.held_arrays if shots else (), _HELD)
    return draft.finish(readings)


def wire_order(tape: Any) -> list[Hashable]:
    """The order of the state's wires, which is `default.qubit`'s where the tape leaves it open."""
    for process in tape.measurements:
        if type(process) is StateMP and process.wires:
            return list(dict.fromkeys([*process.wires, *tape.wires]))
    labels, numbers = list(tape.wires), list[Hashable](range(len(tape.wires)))
    if labels == numbers or set(labels) != set(numbers):
        return labels
    acted_on = {wire for op in tape.operations for wire in op.wires}
    return numbers if acted_on == set(range(len(acted_on))) else labels


def _features(op: Any, tracing: Tracing) -> tuple[Any, Embedding]:
    features, wires = op.data[0], op.wires
    if isinstance(op, AmplitudeEmbedding):
        embedding = op.embedding
    elif type(op) in UNITARY_PREPARATIONS:
        embedding = Embedding.of(qml.math.shape(features), len(wires), None, True, False)
    elif known := tracing.origin(features):
        features, embedding = known
    else:
        if op.is_sparse:
            features = features.toarray()[0]
        # PennyLane leaves rows of unit norm as they are. Normalising again gives the true gradient.
        settings = op.hyperparameters
        normalize = settings["normalize"] or settings["pad_with"] is not None
        shape = qml.math.shape(features)
        embedding = Embedding.of(shape, len(wires), None, normalize, checks_norm=False)
    return features, embedding
