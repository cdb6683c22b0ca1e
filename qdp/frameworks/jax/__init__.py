"""The engine under JAX."""
