"""Letting PennyLane 0.45 trace a circuit under JAX 0.11 and later.

It asks `jax.core.is_concrete` about every traced array, and those versions have dropped the name.
The first such array comes before any device sees the circuit, so the name goes back on import.
"""

import sys
from typing import Any

import pennylane  # noqa: F401  It imports JAX, if that is installed.


def restore_is_concrete() -> None:
    jax: Any = sys.modules.get("jax")
    if jax is None or jax.__version_info__ < (0, 11) or hasattr(jax.core, "is_concrete"):
        return

    def is_concrete(value: Any) -> bool:
        return not isinstance(value, jax.core.Tracer) or value.to_concrete_value() is not None

    jax.core.is_concrete = is_concrete
