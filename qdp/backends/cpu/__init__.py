"""The CPU's kernels, vectorised for the host and run on torch's number of threads."""

from qdp.backends.cpu.circuit import Writer, saved_bytes
from qdp.backends.cpu.staircases import fit_staircases
from qdp.backends.native.driver import run
from qdp.backends.native.host import available_bytes, machine

__all__ = ["Writer", "available_bytes", "fit_staircases", "machine", "run", "saved_bytes"]
