"""Taking a tape apart into its Structure, which is lowered once, and the values of this call."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import pennylane as qml
from pennylane.measurements import StateMP

from qdp.backends.plan import Preparation
from qdp.circuits.mixed.readings import NoisyMeasurements, require_mixed_wires
from qdp.circuits.readings import Measurements, Reading
from qdp.circuits.refusals import without_gradient
from qdp.circuits.shots.readings import MOST_SINGLE_SHOTS, SampledMeasurements, Sampling
from qdp.circuits.sources import Arguments, Sources, placement
from qdp.circuits.structure import Matrix, Node, Structure, wires_of
from qdp.engine.framework import Framework
from qdp.pennylane.embedding import AmplitudeEmbedding, Embedding
from qdp.pennylane.operations.nodes import NOISE, is_taken_whole, nodes_of, noise_node
from qdp.pennylane.parameters import parameters_of
from qdp.pennylane.queuing import not_recording
from qdp.pennylane.settings import Settings, is_under_jax

_PREPARATIONS = (qml.StatePrep, qml.AmplitudeEmbedding, AmplitudeEmbedding)
# On fresh wires, only the first column of their unitaries counts.
UNITARY_PREPARATIONS = (qml.MottonenStatePreparation, qml.MultiplexerStatePreparation)
_UNTOUCHING = (qml.Barrier, qml.Identity, qml.Snapshot)
_HELD = (
    "with shots, this measurement is made in its observable's eigenbasis, which has no gradient. "
    "Take the expval of a sum of Pauli words, detach the observable's values, or leave out the "
    "shots."
)

# Gives the features and the embedding that a state came from, if they are known.
Origin = Callable[[Any], tuple[Any, Embedding] | None]


class StateInput(NamedTuple):
    wires: tuple[int, ...]
    extra: int
    embedding: Embedding

    def is_real(self, xp: Framework, extras: Sequence[Any]) -> bool:
        is_complex = xp.dtype_of(extras[self.extra]).kind == "c"
        return not (is_complex or self.embedding.preparation.pad_with.imag)


class Binding(NamedTuple):
    structure: Structure
    sources: Sources
    starts: list[StateInput]
    batch_size: int | None
    readings: list[Reading]
    # Arrays within the measurements whose values are read, so that a trace could not follow them.
    held_arrays: list[Any]
    sampling: Sampling | None
    reading_bytes: int  # About what the readings hold for each sample.

    def nested(self, results: Sequence[Any]) -> Any:
        """A Circuit's results as a device returns them."""
        size = len(self.readings)
        if self.sampling is None or len(self.sampling.draws.shots) == 1:
            return unless_single(results)
        return tuple(unless_single(results[n : n + size]) for n in range(0, len(results), size))


def unless_single(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def is_kept_whole(op: Any) -> bool:
    """Whether preprocessing should leave `op` for `bind`."""
    return type(op) in _PREPARATIONS or is_taken_whole(op)


def bind(
    tape: Any,
    settings: Settings,
    prefers_torch: bool = False,
    origin: Origin | None = None,
    is_double: bool = False,
) -> Binding:
    """`tape` has been through the device's preprocessing. Only a tracer gives an `origin`."""
    # Within a function that JAX traces, draws from plain numbers would be made once and kept.
    xp, given = placement(parameters_of(tape), prefers_torch, bool(tape.shots) and is_under_jax())
    is_double = is_double or (tape.shots.total_shots or 0) > MOST_SINGLE_SHOTS
    dtype = xp.widest_dtype() if is_double else given
    sources = Sources(wire_order(tape), xp, dtype, origin is not None, bool(tape.shots))
    with not_recording():
        starts, nodes, noisy_nodes = _operations(tape.operations, sources, settings, origin)
        sources.finish()
        exact = Measurements(sources)
        if settings.is_mixed:
            require_mixed_wires(len(sources.wire_numbers), sources.dtype)
            exact = NoisyMeasurements(sources, settings.readout_prob)
        asked = SampledMeasurements(sources) if tape.shots else exact
        readings = list(map(asked.reading, tape.measurements))
        sampling = None
        if isinstance(asked, SampledMeasurements):
            sampling = asked.sampling(exact, tape.shots, settings, given)
            sources.refuse_gradient(asked.held_arrays, _HELD)
    if sources.refusals:
        readings = [_refusing(reading, xp, sources.refusals) for reading in readings]
    wires = tuple(wire for start in starts for wire in start.wires)
    preparation = Preparation(len(wires), 0j, False) if wires else None
    if len(starts) == 1:
        preparation = starts[0].embedding.preparation
    structure = Structure(
        len(sources.wire_numbers),
        wires,
        preparation,
        tuple(nodes),
        exact.finish(),
        tuple(noisy_nodes) if settings.is_mixed else None,
    )
    held, size = asked.held_arrays, sum(part.row_bytes for part in {exact, asked})
    return Binding(structure, sources, starts, sources.batch_size, readings, held, sampling, size)


def _refusing(reading: Reading, xp: Framework, refusals: Sequence[Any]) -> Reading:
    def refusing(values: Any, states: Any, arguments: Arguments) -> Any:
        result = reading(values, states, arguments)
        for places, message in refusals:
            result = without_gradient(xp, result, [arguments.extras[n] for n in places], message)
        return result

    return refusing


def _operations(
    operations: Sequence[Any], sources: Sources, settings: Settings, origin: Origin | None
) -> tuple[list[StateInput], list[Node | Matrix], list[Node | Matrix]]:
    """The prepared states, the nodes that no noise comes before, and the rest."""
    starts, nodes, noisy_nodes = list[StateInput](), list[Node | Matrix](), list[Node | Matrix]()
    used, noisy = set[Hashable](), set[int]()
    for op in operations:
        # Nothing has touched fresh wires, so their state may as well be there from the start.
        if type(op) in _PREPARATIONS + UNITARY_PREPARATIONS and used.isdisjoint(op.wires):
            starts.append(_start(op, sources, origin))
        elif not settings.is_mixed:
            nodes += nodes_of([op], sources)
        else:
            sources.is_noisy = isinstance(op, NOISE) or not noisy.isdisjoint(
                sources.wires(op.wires)
            )
            found = [noise_node(op, sources)] if isinstance(op, NOISE) else nodes_of([op], sources)
            touched = set[int]().union(*map(wires_of, found))
            if not (sources.is_noisy or noisy.isdisjoint(touched)):  # Through a work wire.
                sources.is_noisy = True
                found = nodes_of([op], sources)
            (noisy_nodes if sources.is_noisy else nodes).extend(found)
            noisy |= touched if sources.is_noisy else set()
        if not isinstance(op, _UNTOUCHING):
            used.update(op.wires)
    return starts, nodes, noisy_nodes


def wire_order(tape: Any) -> list[Hashable]:
    """The order of the state's wires, which is `default.qubit`'s where the tape leaves it open."""
    for process in tape.measurements:
        if type(process) is StateMP and process.wires:
            return list(dict.fromkeys([*process.wires, *tape.wires]))
    acted_on = {wire for op in tape.operations for wire in op.wires}
    if acted_on == set(range(len(acted_on))) and set(tape.wires) == set(range(len(tape.wires))):
        return list(range(len(tape.wires)))
    return list(tape.wires)


def _start(op: Any, sources: Sources, origin: Origin | None) -> StateInput:
    features, wires = op.data[0], sources.wires(op.wires)
    if isinstance(op, AmplitudeEmbedding):
        embedding = op.embedding
    elif type(op) in UNITARY_PREPARATIONS:
        embedding = Embedding.of(qml.math.shape(features), len(wires), None, True, False)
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
    return StateInput(wires, sources.extra(features, 1), embedding)
