"""Memory for states that the user never sees, kept from one step to the next.

torch keeps freed GPU memory, but hands large host blocks back to the system. Touching fresh pages
at every step then costs as much as the kernels do.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

_SMALLEST_BYTES = 1 << 20
_KEPT_BYTES = 1 << 27

# Oldest first. Finalisers run on any thread at any time, so only a deque's atomic methods are used.
_idle: deque[np.ndarray] = deque()


def work_array(shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """As `torch.empty`."""
    size = shape[0] * shape[1] * dtype.itemsize
    if not _SMALLEST_BYTES <= size <= _KEPT_BYTES // 2 or device.type != "cpu":
        return torch.empty(*shape, dtype=dtype, device=device)
    block = _take(size)
    # The tensor's storage holds `lease`, and lets go of it when the last view has gone.
    lease = block.view()
    weakref.finalize(lease, _give_back, block).atexit = False
    return torch.frombuffer(lease, dtype=dtype).view(shape)


def _take(size: int) -> np.ndarray:
    with suppress(IndexError):
        for _ in range(len(_idle)):
            block = _idle.pop()
            if block.nbytes == size:
                return block
            _idle.appendleft(block)
    return torch.empty(size, dtype=torch.uint8, device="cpu").numpy()


def _give_back(block: np.ndarray) -> None:
    _idle.append(block)
    with suppress(IndexError):
        while sum(kept.nbytes for kept in _idle.copy()) > _KEPT_BYTES:
            _idle.popleft()
