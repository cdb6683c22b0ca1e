"""CUDA kernels and their launchers. CuPy is loaded on first use, so this imports anywhere."""

from qdp.backends.cuda import amplitude, circuit, draws, formulas, staircases, sums
from qdp.backends.cuda.circuit import Writer, machine, saved_bytes
from qdp.backends.cuda.runtime import available_bytes, run
from qdp.backends.cuda.staircases import fit_staircases

_LAUNCHERS = circuit, sums, formulas, draws, staircases, amplitude
KERNELS = [kernel for launcher in _LAUNCHERS for kernel in launcher.KERNELS]

__all__ = ["Writer", "available_bytes", "fit_staircases", "machine", "run", "saved_bytes"]
