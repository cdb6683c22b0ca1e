"""PennyLane's measurements and observables, as the core's readings."""
