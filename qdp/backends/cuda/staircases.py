"""The launcher of staircases.cu."""

import numpy as np

from qdp.backends import devices
from qdp.backends.cuda import runtime
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.devices import Tensor
from qdp.backends.staircases import INERTIA, START_ROUNDS, START_SQUARINGS, SWEEP_SQUARINGS

_BLOCK = 256  # BLOCK in staircases.cu.
_STATIC_SHARED_BYTES = 1024
_FIT = {  # By the bytes in a number.
    4: Kernel("staircases.cu", "fit_staircases<float>"),
    8: Kernel("staircases.cu", "fit_staircases<double>"),
}
KERNELS = list(_FIT.values())


def fit_staircases(
    targets: Tensor, gates: Tensor, stairs: Tensor, new: int, losses: Tensor
) -> None:
    (rows, size), device = targets.shape, targets.device
    # By the size alone, so that a row gets the same bits in any batch. Every thread repeats the
    # 4×4 algebra, so each should have several fours of amplitudes too.
    block = min(max(size // 32, 32), _BLOCK)
    shared_bytes, work = 2 * size * targets.itemsize, None
    if shared_bytes + _STATIC_SHARED_BYTES > runtime.limits(device).shared_bytes:
        real = np.dtype(f"f{targets.itemsize}")
        shared_bytes, work = 0, devices.gpu_owner.new_array(rows * 2 * size, real, device)
    sizes = size.bit_length() - 1, len(stairs), new
    squarings = START_SQUARINGS * targets.itemsize if new else SWEEP_SQUARINGS
    arguments = targets, gates, stairs, losses, work, *sizes, squarings, START_ROUNDS, INERTIA
    runtime.launch(_FIT[targets.itemsize], device, rows, block, arguments, shared_bytes)
