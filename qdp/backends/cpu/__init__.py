"""Numba kernels, vectorised for the host and run on torch's number of threads."""

from qdp.backends.cpu.amplitude import encode_amplitude
from qdp.backends.cpu.host import available_bytes

__all__ = ["available_bytes", "encode_amplitude"]
