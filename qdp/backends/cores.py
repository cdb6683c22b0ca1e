"""How many threads the CPU kernels may use: torch's number, less any that the caller needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_busy = ContextVar("busy", default=0)


def usable() -> int:
    return max(1, torch.get_num_threads() - _busy.get())


@contextmanager
def leaving(count: int) -> Iterator[None]:
    """Leave `count` cores to other threads. A kernel's idle workers would spin on them."""
    token = _busy.set(count)
    try:
        yield
    finally:
        _busy.reset(token)
