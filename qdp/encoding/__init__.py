"""Turning arrays of data into batches of quantum states."""

from qdp.encoding.api import encode

__all__ = ["encode"]
