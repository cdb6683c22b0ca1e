"""Circuits that are run a few wires at a time (see docs/contributing/wide.md).

A circuit is cut into *parts*, each of which gives some values, and its outputs are formulas of
those. A *cone* runs whole, as a smaller circuit. A *sweep* goes through its steps in an order that
keeps few wires *live*, and gives each finished wire's *slot* to a new one. A *network* is a
sweep's maps as tensors, joined in any order.

Here a word may also have the letters 0 and 1, which stand for the projectors on those outcomes.
"""
