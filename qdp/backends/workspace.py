"""Memory for states that the user never sees, kept from one step to the next.

torch keeps freed GPU memory, but hands large host blocks back to the system. Touching fresh pages
at every step then costs as much as the kernels do.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

SMALLEST_BYTES = 1 << 20
_KEPT_BYTES = 1 << 27

# Oldest first. Finalisers run on any thread at any time, so only a deque's atomic methods are used.
_idle: deque[np.ndarray] = deque()


def work_bytes(size: int) -> np.ndarray:
    """Uninitialised host memory. It returns to the pool when its last user has gone."""
    if not SMALLEST_BYTES <= size <= _KEPT_BYTES // 2:
        return np.empty(size, np.uint8)
    block = _take(size)
    lease = block.view()
    weakref.finalize(lease, _give_back, block).atexit = False
    return lease


def work_array(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As `torch.empty`."""
    size = math.prod(shape) * dtype.itemsize
    if not SMALLEST_BYTES <= size <= _KEPT_BYTES // 2 or device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.frombuffer(work_bytes(size), dtype=dtype).view(shape)


def _take(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block = _idle.pop()
            if block.nbytes == size:
                return block
            _idle.appendleft(block)
    # Cut to begin on a cache line.
    block = np.empty(size + 64, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


def _give_back(block: np.ndarray) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(kept.nbytes for kept in _idle.copy()) > _KEPT_BYTES:
            _idle.popleft()
