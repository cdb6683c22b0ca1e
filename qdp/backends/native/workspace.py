"""Memory for states that the user never sees, kept from one step to the next.

torch keeps freed GPU memory, but hands large host blocks back to the system. Touching fresh pages
at every step then costs as much as the kernels do.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

SMALLEST_BYTES = 1 << 20
_KEPT_BYTES = 1 << 27

# Oldest first. Finalisers run on any thread at any time, so only a deque's atomic methods are used.
_idle: deque[np.ndarray] = deque()


def work_bytes(size: int) -> np.ndarray:
    """Uninitialised host memory. It returns to the pool when its last user has gone."""
    if not SMALLEST_BYTES <= size <= _KEPT_BYTES * 3 // 4:
        return _new(size)
    block = _take(size)
    lease = block.view()
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease


def _take(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block = _idle.pop()
            if block.nbytes == size:
                return block
            _idle.appendleft(block)
    return _new(size)


def _new(size: int) -> np.ndarray:
    """New memory, aligned to a cache line."""
    block = np.empty(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


def _give_back(block: np.ndarray) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(kept.nbytes for kept in _idle.copy()) > _KEPT_BYTES:
            _idle.popleft()
