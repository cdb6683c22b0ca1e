"""The launcher of staircases.cu."""

import torch

from qdp.backends.cuda import runtime
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.staircases import INERTIA, START_ROUNDS, START_SQUARINGS, SWEEP_SQUARINGS

_BLOCK = 256  # BLOCK in staircases.cu.
_STATIC_SHARED_BYTES = 1024
_FIT = {
    torch.float32: Kernel("staircases.cu", "fit_staircases<float>"),
    torch.float64: Kernel("staircases.cu", "fit_staircases<double>"),
}
KERNELS = list(_FIT.values())


def fit_staircases(
    targets: torch.Tensor, gates: torch.Tensor, stairs: torch.Tensor, new: int, losses: torch.Tensor
) -> None:
    (rows, size), device = targets.shape, targets.device
    # By the size alone, so that a row gets the same bits in any batch. Every thread repeats the
    # 4×4 algebra, so each should have several fours of amplitudes too.
    block = min(max(size // 32, 32), _BLOCK)
    shared_bytes, work = 2 * size * targets.itemsize, None
    if shared_bytes + _STATIC_SHARED_BYTES > runtime.limits(device).shared_bytes:
        shared_bytes, work = 0, targets.new_empty(rows, 2 * size)
    sizes = size.bit_length() - 1, len(stairs), new
    squarings = START_SQUARINGS * targets.itemsize if new else SWEEP_SQUARINGS
    arguments = targets, gates, stairs, losses, work, *sizes, squarings, START_ROUNDS, INERTIA
    runtime.launch(_FIT[targets.dtype], device, rows, block, arguments, shared_bytes)
