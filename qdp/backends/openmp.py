"""torch's GNU OpenMP runtime, whose threads the CPU kernels borrow, and what a fork does to it.

A forked child inherits the runtime's list of threads but not the threads, so its first large torch
operation waits for them for ever. Dismissing them before each fork prevents that; the parent
starts new ones when it next needs them.
"""

import ctypes
import multiprocessing
import os
from typing import Any

import torch  # noqa: F401  It loads the runtime.

_PAUSE_SOFT = 1  # omp_pause_soft: threads end, and settings stay.
_IMPORTING_PROCESS = os.getpid()


def _runtime() -> Any:
    is_forked = multiprocessing.parent_process() is not None and (
        multiprocessing.get_start_method(allow_none=True) != "spawn"
    )
    try:
        return None if is_forked else ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        return None


_library = _runtime()
if hasattr(_library, "omp_pause_resource_all"):
    os.register_at_fork(before=lambda: _library.omp_pause_resource_all(_PAUSE_SOFT))


def parallel() -> Any:
    """GOMP_parallel(function, argument, threads, flags), or None where it may not be safe."""
    if _library is None or os.getpid() != _IMPORTING_PROCESS:
        return None
    _library.GOMP_parallel.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2]
    _library.GOMP_parallel.restype = None
    return _library.GOMP_parallel
