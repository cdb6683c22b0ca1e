"""Turning arrays of data into batches of quantum states."""
