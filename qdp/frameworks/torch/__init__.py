"""The engine under torch."""
