"""Giving `jax.core` back the names that PennyLane 0.45 uses and JAX has dropped since 0.10.

PennyLane needs one of them for the first traced array of a circuit, before any device sees it. So
they go back when the plugin is imported.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pennylane  # noqa: F401  It imports JAX, if that is installed.

_MOVED = "TraceTag", "concrete_or_error", "set_current_trace"


def restore_names() -> None:
    jax: Any = sys.modules.get("jax")
    if jax is None or jax.__version_info__ < (0, 10):
        return

    def is_concrete(value: Any) -> bool:
        return not isinstance(value, jax.core.Tracer) or value.to_concrete_value() is not None

    @contextmanager
    def take_current_trace() -> Iterator[Any]:
        """PennyLane makes arrays within it, and from 0.11 JAX's own leaves no trace to do that."""
        with home["take_current_trace"]() as trace, jax.core.eval_context():
            yield trace

    home, names = vars(import_module("jax.extend.core")), vars(jax.core)
    names.setdefault("take_current_trace", take_current_trace)
    names.setdefault("is_concrete", is_concrete)
    for name in home.keys() & _MOVED:
        names.setdefault(name, home[name])
