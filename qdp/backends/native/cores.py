"""How many threads the CPU kernels may use: torch's number, less any that the caller needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

followed: Any = None  # The library whose `get_num_threads` decides. torch's adapter sets it.
_busy = ContextVar("busy", default=0)


def usable() -> int:
    return max(1, (followed.get_num_threads() if followed else _default()) - _busy.get())


@cache
def _default() -> int:
    """What torch would take: the physical cores that this process may use, or fewer if asked."""
    try:
        siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({Path(siblings.format(cpu)).read_text() for cpu in os.sched_getaffinity(0)})
    except (AttributeError, OSError):
        import psutil

        cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        asked = os.environ.get(name, "").partition(",")[0].strip()
        if asked.isdecimal() and int(asked):
            return min(cores, int(asked))
    return cores


@contextmanager
def leaving(count: int) -> Iterator[None]:
    """Leave `count` cores to other threads. A kernel's idle workers would spin on them."""
    token = _busy.set(count)
    try:
        yield
    finally:
        _busy.reset(token)
