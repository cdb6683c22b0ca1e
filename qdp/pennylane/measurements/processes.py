"""PennyLane's measurement processes as readings."""

import math
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    CountsMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    StateMP,
    VarianceMP,
)

from qdp.circuits.readings import (
    MAX_MARGINAL_WIRES,
    ExactReadings,
    Reading,
    Readings,
    Turn,
    is_wide,
    variance,
)
from qdp.circuits.shots.readings import SampledReadings
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Wires
from qdp.circuits.terms import multiply
from qdp.pennylane.measurements.derived import of_counts, of_samples, of_states
from qdp.pennylane.measurements.observables import (
    action_of,
    is_of_paulis,
    is_surely_hermitian,
    measured_apart,
    outcome_of,
    pauli_terms,
)
from qdp.pennylane.parameters import holds_arrays


def reading_of(process: Any, readings: Readings) -> Reading:
    sources, kind, obs = readings.sources, type(process), process.obs
    wires, is_moment = sources.wires(process.wires), kind in (ExpectationMP, VarianceMP)
    if is_moment and obs is not None:
        return _moment(obs, readings, kind is VarianceMP)
    if not isinstance(process, StateMP):
        readings.require_outcomes(wires or tuple(range(len(sources.axes.wires))))
    if is_moment and wires and not sources.xp.owns(numbers := process.eigvals()):
        return readings.moment_of_outcomes(numbers, wires, kind is VarianceMP)
    wires = wires or tuple(range(len(sources.axes.wires)))
    has_arrays = obs is not None and holds_arrays(sources.xp, obs)
    if kind is ProbabilityMP and (readings.needs_eigenbases or not has_arrays):
        return readings.probabilities(wires, _turns(obs, sources))
    if isinstance(readings, SampledReadings):
        return _single_shots(process, wires, readings)
    return of_states(process, wires, readings)


def _single_shots(process: Any, wires: Wires, readings: SampledReadings) -> Reading:
    turns = _turns(process.obs, readings.sources)
    if type(process) is SampleMP and vars(process).get("_dtype") is None:
        has_numbers = not isinstance(process.mv, list) and process.eigvals() is not None
        if has_numbers and (numbers := _eigenvalues(process)).dtype.kind == "f":
            return readings.values(numbers, wires, turns)
        if process.mv is None and not has_numbers:
            return readings.bits(wires, turns)
    if type(process) is CountsMP:
        return of_counts(process, wires, readings.counts(wires, turns), readings.sources)
    return of_samples(process, wires, readings.bits(wires, turns), readings.sources)


def _turns(obs: Any, sources: Sources) -> list[Turn]:
    """The matrices that take the observable's eigenvectors to the basis states."""
    if obs is None:
        return []
    arrays = list(filter(sources.xp.owns, obs.data))
    is_misread = sources.settings.readout_prob and not sources.shots
    if is_misread and any(map(qml.math.requires_grad, arrays)):
        raise DeviceError(
            f"with readout error, {obs.name} is measured in its eigenbasis, which has no "
            "gradient. Detach its values, or write it as a sum of Pauli words."
        )
    if not obs.has_diagonalizing_gates:
        raise DeviceError(
            f"{obs.name} has no known eigenbasis, which shots and readout error need. "
            "Measure a sum of Pauli words, or qml.Hermitian(matrix)."
        )
    sources.held_arrays += arrays
    return [Turn(gate.matrix(), sources.wires(gate.wires)) for gate in obs.diagonalizing_gates()]


def _moment(obs: Any, readings: Readings, is_variance: bool) -> Reading:
    """As on `default.qubit`, an operator that is not Hermitian has a complex mean, and the variance
    of its Hermitian part."""
    sources, wires = readings.sources, readings.sources.wires(obs.wires)
    outcome = outcome_of(obs)
    is_long = len(wires) > MAX_MARGINAL_WIRES and is_wide(sources)
    if outcome is not None and (is_long or not readings.needs_eigenbases):
        chance = readings.chance(wires, outcome)
        return variance(chance, chance) if is_variance else chance
    if readings.needs_eigenbases and not _is_measured_by_words(obs, sources, is_variance):
        return _moment_in_eigenbases(obs, readings, is_variance)
    terms = pauli_terms(obs, sources)
    found: Reading | None = None if terms is None else readings.moment(terms, is_variance)
    if found is not None:
        return found
    assert isinstance(readings, ExactReadings)
    readings.require_outcomes(wires)
    places = readings.places(wires)
    action, is_hermitian = action_of(obs, sources, places), is_surely_hermitian(obs)
    if is_hermitian or not is_variance:
        return readings.moment_of_action(action, wires, is_variance, is_hermitian)
    adjoint = action_of(obs, sources, places, True)
    return readings.moment_of_action(
        lambda *given: (action(*given) + adjoint(*given)) / 2, wires, True, True
    )


def _is_measured_by_words(obs: Any, sources: Sources, is_variance: bool) -> bool:
    """The variance of a sum is that of its eigenvalues, unless arrays would decide those."""
    terms = pauli_terms(obs, sources) if is_of_paulis(obs) else None
    if terms is None or not is_variance or len(terms) == 1:
        return terms is not None
    return holds_arrays(sources.xp, obs) and multiply(terms, terms) is not None


def _moment_in_eigenbases(obs: Any, readings: Readings, is_variance: bool) -> Reading:
    sources = readings.sources
    parts = [] if is_variance else measured_apart(obs, sources)
    if is_variance or (len(parts) == 1 and parts[0][1] is obs):
        readings.require_outcomes(wires := sources.wires(obs.wires))
        turns = _turns(obs, sources)
        return readings.moment_of_outcomes(_eigenvalues(obs), wires, is_variance, turns)
    products = [[readings.moment([term for terms, op in parts if op is None for term in terms])]]
    for number, op in parts:
        if op is not None:
            mean = _moment(op, readings, False)
            products.append([readings.moment(number), mean])
    return lambda *run: sum(math.prod(part(*run) for part in each) for each in products)


def _eigenvalues(source: Any) -> np.ndarray:
    """The eigenvalues of an observable or a measurement, in the order of its eigenbasis."""
    numbers = np.asarray(qml.math.unwrap([source.eigvals()])[0])
    if numbers.ndim != 1:
        raise DeviceError(
            f"{source} has a batch of its own, which shots and readout error cannot take. "
            "Use qml.transforms.broadcast_expand."
        )
    return numbers
