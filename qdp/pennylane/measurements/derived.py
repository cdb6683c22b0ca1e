"""States, and what PennyLane itself derives from states or samples, such as entropies or counts."""

import warnings
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import CountsMP, DensityMatrixMP, StateMP

from qdp.backends.executable import real_of
from qdp.circuits.dense import dagger
from qdp.circuits.pure.readings import PureReadings
from qdp.circuits.readings import Reading
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Wires
from qdp.engine.builder import require_wires

_UNSEEN_COUNTS = "counts cannot be traced or mapped. Use qml.probs or qml.sample."


def of_states(process: Any, wires: Wires, readings: Any) -> Reading:
    sources = readings.sources
    xp, axes = sources.xp, sources.axes
    if sources.settings.readout_prob:
        warnings.warn(f"Measurement {process} is not affected by readout error.", stacklevel=1)
    if isinstance(readings, PureReadings) and type(process) is not DensityMatrixMP:
        if type(process) is StateMP and wires == tuple(range(len(axes.wires))):
            return readings.states()
        mapped = process.map_wires(axes.wires)

        def of_vectors(states: Any) -> Any:
            is_batched = axes.batch_size is not None
            shape = [-1] * is_batched + [2] * len(axes.wires)
            return qml.devices.qubit.measure(mapped, states.reshape(shape), is_batched)

        return _by_pennylane(process, readings.states(), of_vectors, sources)
    if type(process) is StateMP and not sources.settings.is_mixed:
        require_wires(len(axes.wires), ", all of whose state is asked for")
    matrices: Reading = readings.density_matrices(wires)
    if isinstance(process, StateMP):
        return matrices
    # PennyLane's entropies take a wire's label for its place.
    places = {label: wires.index(wire) for label, wire in axes.wires.items() if wire in wires}
    mapped, order = process.map_wires(places), qml.wires.Wires(range(len(wires)))

    def of_matrices(states: Any) -> Any:
        for gate in mapped.diagonalizing_gates():
            turn = xp.cast(xp.array(gate.matrix(wire_order=order)), xp.dtype_of(states))
            states = xp.matmul(xp.matmul(turn, states), dagger(xp, turn))
        given = states[0] if axes.batch_size is None else states
        return mapped.process_density_matrix(given, order)

    return _by_pennylane(process, matrices, of_matrices, sources)


def _by_pennylane(
    process: Any, states: Reading, measure: Callable[[Any], Any], sources: Sources
) -> Reading:
    xp, dtype, axes = sources.xp, sources.dtype, sources.axes
    inner = () if process.obs is None else process.obs.data
    sources.held_arrays += filter(xp.owns, (*inner, *vars(process).values()))

    def reading(*run: Any) -> Any:
        # The logarithms of small eigenvalues need the precision.
        result = xp.array(measure(xp.cast(states(*run), np.dtype(complex))))
        result = xp.cast(result, dtype if xp.dtype_of(result).kind == "c" else real_of(dtype))
        return result if axes.batch_size is not None and result.ndim else result[None]

    return reading


def of_samples(process: Any, wires: Wires, bits: Reading, sources: Sources) -> Reading:
    xp, axes = sources.xp, sources.axes
    sources.held_arrays += filter(xp.owns, vars(process).values())
    mapped, order = process.map_wires(axes.wires), qml.wires.Wires(wires)

    def reading(*run: Any) -> Any:
        samples, is_batched = bits(*run), axes.batch_size is not None
        if xp.is_concrete(samples):
            samples = xp.to_numpy(samples)
        elif isinstance(mapped, CountsMP):
            raise DeviceError(_UNSEEN_COUNTS)
        found = mapped.process_samples(samples if is_batched else samples[0], order)
        found = xp.array(found) if isinstance(found, np.ndarray | np.generic) else found
        return found if is_batched else [found]

    return reading


def of_counts(process: Any, wires: Wires, counts: Reading, sources: Sources) -> Reading:
    """PennyLane is shown each outcome once, and so still decides the keys and their order."""
    mapped, order = process.map_wires(sources.axes.wires), qml.wires.Wires(wires)
    sources.held_arrays += filter(sources.xp.owns, vars(process).values())
    (sparing := copy(mapped)).all_outcomes = False

    def dictionary(outcomes: np.ndarray, times: np.ndarray) -> dict[Any, Any]:
        bits = outcomes[:, None] >> np.arange(len(wires))[::-1] & 1
        found = dict.fromkeys(mapped.process_samples(bits, order), 0 * times[0])
        for count, (key,) in zip(times, sparing.process_samples(bits[:, None], order), strict=True):
            found[key] += count
        return found

    def reading(*run: Any) -> Any:
        if (rows := counts(*run)) is None:
            raise DeviceError(_UNSEEN_COUNTS)
        return [dictionary(*row) for row in rows]

    return reading
