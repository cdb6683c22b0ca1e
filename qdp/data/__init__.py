"""From files to batches of states."""

from qdp.data.loader import StateLoader

__all__ = ["StateLoader"]
