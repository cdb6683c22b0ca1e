"""CUDA kernels and their launchers. CuPy is loaded on first use, so this imports anywhere."""

from qdp.backends.cuda.amplitude import encode_amplitude
from qdp.backends.cuda.runtime import available_bytes, require_device

__all__ = ["available_bytes", "encode_amplitude", "require_device"]
