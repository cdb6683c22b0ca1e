"""PennyLane circuits on the engine: the two devices, and tapes lowered to Programs."""

from qdp.pennylane.later_jax import restore_names

restore_names()
