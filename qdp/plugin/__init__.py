"""PennyLane circuits on the engine: the two devices, and tapes lowered to Programs."""
