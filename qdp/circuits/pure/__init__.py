"""Circuits on state vectors."""
