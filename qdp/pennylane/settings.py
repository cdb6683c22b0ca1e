"""What a device adds to a tape."""

import sys
from importlib import import_module
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from qdp.circuits.settings import Settings

PURE, MIXED = "qdp.qubit", "qdp.mixed"


def for_tape(settings: Settings, number: int) -> Settings:
    """The settings with their JAX key, if any, made a vector of small integers for this tape."""
    if settings.key is None:
        return settings
    jax = import_module("jax")
    library = jax.numpy if qml.math.is_abstract(settings.key) else np
    with jax.ensure_compile_time_eval():
        data = library.asarray(jax.random.key_data(settings.key)).reshape(-1)
    parts = data >> 16, data & 0xFFFF, np.array([number + 1], np.uint32)
    return settings._replace(key=library.concatenate(parts).astype(np.int32))


def is_under_jax() -> bool:
    """Whether a transform of JAX's is at work. It starts none of JAX's backends."""
    if "jax" not in sys.modules:
        return False
    core = import_module("jax.core")
    with core.take_current_trace() as current:
        pass
    with core.eval_context(), core.take_current_trace() as outermost:
        return current is not outermost


def settings_of(device: Any, is_mixed: bool) -> Settings:
    """For one of our devices, or for the PennyLane simulator that the engine stands in for."""
    # Each attribute is spelled out, so that a tracer's guard watches it.
    key = device._prng_key if hasattr(device, "_prng_key") else None
    key = device._key if hasattr(device, "_key") else key
    readout_prob = float(device.readout_err or 0) if is_mixed else 0.0
    return Settings(is_mixed, readout_prob, lambda: device._rng, key, error=DeviceError)
