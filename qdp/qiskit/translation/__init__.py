"""From a QuantumCircuit to the core, in two stages.

`outline.py` reads the circuit into hashable Steps. That is quick, and is done in every call, so
nothing that is kept for an Outline can be stale. `wiring.py` drafts the core's circuit from those.
"""
