"""Numba kernels, vectorised for the host and run on torch's number of threads."""

from qdp.backends.cpu.amplitude import encode_amplitude
from qdp.backends.cpu.circuit import Writer, saved_bytes
from qdp.backends.cpu.driver import run
from qdp.backends.cpu.host import available_bytes, machine
from qdp.backends.cpu.staircases import fit_staircases

__all__ = [
    "Writer",
    "available_bytes",
    "encode_amplitude",
    "fit_staircases",
    "machine",
    "run",
    "saved_bytes",
]
