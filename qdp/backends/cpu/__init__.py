"""Numba kernels, vectorised for the host and run on torch's number of threads."""

from qdp.backends.cpu.amplitude import encode_amplitude
from qdp.backends.cpu.circuit import chunking, geometry, run_backward, run_forward
from qdp.backends.cpu.host import available_bytes

__all__ = [
    "available_bytes",
    "chunking",
    "encode_amplitude",
    "geometry",
    "run_backward",
    "run_forward",
]
