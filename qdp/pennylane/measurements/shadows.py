"""Classical shadows: the engine finds the state, and PennyLane measures it in random bases."""

import math
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from qdp.circuits.settings import Settings
from qdp.frameworks.placement import placement, without_gradients
from qdp.pennylane.binding import bind, unless_single, wire_order
from qdp.pennylane.parameters import parameters_of
from qdp.pennylane.settings import is_under_jax


def shadow_of(tape: Any, settings: Settings, validate: bool) -> Any:
    """`tape` has no batch, and no other measurement."""
    (process,), labels = tape.measurements, wire_order(tape)
    if settings.readout_prob:
        raise DeviceError(
            "a classical shadow cannot have readout error here. For the same effect, put "
            "qml.DepolarizingChannel(1.5 * readout_prob) on each wire before it."
        )
    exact = tape.copy(measurements=[qml.measurements.StateMP(labels)], shots=None)
    binding = bind(exact, settings, is_double=True)
    xp = placement(parameters_of(tape), prefers_jax=is_under_jax())[0]
    with without_gradients():
        (state,) = binding.run(validate)
    wires = qml.wires.Wires(list(binding.sources.axes.wires))
    measure = process.process_state_with_shots
    if settings.is_mixed:
        measure = process.process_density_matrix_with_shots
    shapes = [process.shape(shots) for shots in tape.shots]
    widths = list(map(math.prod, shapes))

    def measured(amplitudes: np.ndarray, words: np.ndarray | None) -> list[Any]:
        generator = settings.generator_for(words)
        tensor = amplitudes.astype(complex).reshape([2] * (amplitudes.size.bit_length() - 1))
        return [measure(tensor, wires, shots, rng=generator) for shots in tape.shots]

    if not is_under_jax():
        return unless_single(measured(binding.sources.xp.to_numpy(state), settings.key))

    def as_rows(states: np.ndarray, words: np.ndarray | None) -> np.ndarray:
        return np.array([np.concatenate(measured(row, words), None) for row in states], float)

    key = settings.key_in(xp)
    on_host = import_module("qdp.frameworks.jax.shots").on_host
    row = on_host(as_rows, xp.detach(xp.array(state)).reshape((1, -1)), key, sum(widths))[0]
    dtype = np.dtype(np.int8 if process.numeric_type is int else float)
    parts = zip(xp.split(xp.cast(row, dtype), widths), shapes, strict=True)
    return unless_single([part.reshape(shape) for part, shape in parts])
