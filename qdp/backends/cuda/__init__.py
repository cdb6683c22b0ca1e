"""CUDA kernels and their launchers. CuPy is loaded on first use, so this imports anywhere."""

from qdp.backends.cuda import amplitude, circuit, formulas, staircases, sums
from qdp.backends.cuda.circuit import Writer, machine, saved_bytes
from qdp.backends.cuda.runtime import available_bytes, run
from qdp.backends.cuda.staircases import fit_staircases

KERNELS = [
    *circuit.KERNELS,
    *sums.KERNELS,
    *formulas.KERNELS,
    *staircases.KERNELS,
    *amplitude.KERNELS,
]

__all__ = [
    "KERNELS",
    "Writer",
    "available_bytes",
    "fit_staircases",
    "machine",
    "run",
    "saved_bytes",
]
