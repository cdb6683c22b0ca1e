"""torch's GNU OpenMP runtime, whose threads the CPU kernels borrow, and what a fork does to it.

A forked child inherits the runtime's list of threads but not the threads, so its first large torch
operation waits for them for ever. Dismissing them before each fork prevents that; the parent
starts new ones when it next needs them.
"""

import ctypes
import multiprocessing
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PAUSE_SOFT = 1  # omp_pause_soft: threads end, and settings stay.
_IMPORTING_PROCESS = os.getpid()
# Then the parent may not have dismissed its threads, and any call into the runtime could hang.
_IS_FORKED = multiprocessing.parent_process() is not None and (
    multiprocessing.get_start_method(allow_none=True) != "spawn"
)


def _loaded() -> Any:
    try:
        return None if _IS_FORKED else ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        return None


def _dismiss_threads() -> None:
    if pause := getattr(_loaded(), "omp_pause_resource_all", None):
        pause(_PAUSE_SOFT)


@cache
def parallel() -> Any:
    """GOMP_parallel(function, argument, threads, flags), or None where it may not be safe."""
    if _IS_FORKED or os.getpid() != _IMPORTING_PROCESS:
        return None
    if (library := _loaded()) is None and (torch := find_spec("torch")) and torch.origin:
        # These threads start sooner than a pool's. Only torch's own copy will do, since a later
        # `import torch` gets whichever is loaded.
        with suppress(OSError):
            library = ctypes.CDLL(str(Path(torch.origin).parent / "lib" / "libgomp.so.1"))
    if library is None:
        return None
    library.GOMP_parallel.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2]
    library.GOMP_parallel.restype = None
    return library.GOMP_parallel


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss_threads, after_in_child=parallel.cache_clear)
