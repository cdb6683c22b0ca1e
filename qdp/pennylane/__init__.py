"""PennyLane circuits on the engine: the two devices, and tapes lowered to Programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qdp.pennylane.later_jax import restore_names

if TYPE_CHECKING:
    from qdp.pennylane.device import QdpMixed, QdpQubit

__all__ = ["QdpMixed", "QdpQubit"]

restore_names()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'qdp.pennylane' has no attribute {name!r}")
    return getattr(import_module("qdp.pennylane.device"), name)
