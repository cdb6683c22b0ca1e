"""CUDA kernels and their launchers. CuPy is loaded on first use, so this imports anywhere."""

from qdp.backends.cuda.amplitude import encode_amplitude
from qdp.backends.cuda.circuit import chunking, geometry, run_backward, run_forward
from qdp.backends.cuda.runtime import available_bytes, require_device

__all__ = [
    "available_bytes",
    "chunking",
    "encode_amplitude",
    "geometry",
    "require_device",
    "run_backward",
    "run_forward",
]
