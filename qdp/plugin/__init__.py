"""PennyLane circuits on the engine: the `qdp.qubit` device, and tapes lowered to Programs."""
