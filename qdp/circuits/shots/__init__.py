"""Circuits that are measured a finite number of times."""
