"""What a device adds to a tape."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

PURE, MIXED = "qdp.qubit", "qdp.mixed"


class Settings(NamedTuple):
    is_mixed: bool = False
    readout_prob: float = 0.0
    # Shots are drawn from the words of a JAX key if there is one, and else from this generator.
    generator: Callable[[], np.random.Generator] = np.random.default_rng
    key: Any = None
    fills_shots: bool = False  # Whether postselection leaves the number of shots as it is.

    def for_tape(self, number: int) -> "Settings":
        """With the key as a vector of small integers, which differs from the other tapes'."""
        if self.key is None:
            return self
        jax = import_module("jax")
        library = jax.numpy if qml.math.is_abstract(self.key) else np
        with jax.ensure_compile_time_eval():
            data = library.asarray(jax.random.key_data(self.key)).reshape(-1)
        parts = data >> 16, data & 0xFFFF, np.array([number + 1], np.uint32)
        return self._replace(key=library.concatenate(parts).astype(np.int32))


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
    """Those of one of our devices, or of the PennyLane simulator that the engine stands in for."""
    # Each attribute is spelled out, so that a tracer's guard watches it.
    key = device._prng_key if hasattr(device, "_prng_key") else None
    key = device._key if hasattr(device, "_key") else key
    readout_prob = float(device.readout_err or 0) if is_mixed else 0.0
    return Settings(is_mixed, readout_prob, lambda: device._rng, key)
