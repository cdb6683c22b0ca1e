"""Classical shadows: the engine finds the state, and PennyLane measures it in random bases."""

from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.exceptions import DeviceError

from qdp.plugin.binding import bind, unless_single, wire_order
from qdp.plugin.circuit_kinds import circuit_for
from qdp.plugin.settings import Settings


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
    with torch.no_grad():
        (state,) = circuit_for(binding, validate)(binding.sources.arguments())
    state = binding.sources.xp.to_numpy(state)
    state = state.reshape([2] * (state.size.bit_length() - 1))
    numbers, generator = binding.sources.wire_numbers, settings.generator()
    if settings.key is not None and not qml.math.is_abstract(settings.key):
        generator = np.random.default_rng(settings.key)
    wires = qml.wires.Wires(list(numbers))
    measure = process.process_state_with_shots
    if settings.is_mixed:
        measure = process.process_density_matrix_with_shots
    return unless_single([measure(state, wires, shots, rng=generator) for shots in tape.shots])
