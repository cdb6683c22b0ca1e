"""The launcher of staircases.cu."""

from qdp.backends.cuda import runtime
from qdp.backends.cuda.elements import for_each_real
from qdp.backends.devices import Tensor
from qdp.backends.staircases import INERTIA, START_ROUNDS, START_SQUARINGS, SWEEP_SQUARINGS

_BLOCK = 256  # BLOCK in staircases.cu.
_STATIC_SHARED_BYTES = 1024
_FIT = for_each_real("staircases.cu", "fit_staircases")
KERNELS = list(_FIT.values())


def fit_staircases(
    targets: Tensor, gates: Tensor, stairs: Tensor, new: int, losses: Tensor
) -> None:
    (rows, size), device = targets.shape, targets.device
    # This depends on the size alone, so that a row gets the same bits in any batch. Every thread
    # repeats the 4×4 algebra, so each should have 32 amplitudes or more to make that worth while.
    block = min(max(size // 32, 32), _BLOCK)
    shared_bytes, work = 2 * size * targets.itemsize, None
    if shared_bytes + _STATIC_SHARED_BYTES > runtime.limits(device).shared_bytes:
        shared_bytes, work = 0, targets.new_empty(rows, 2 * size)
    sizes = size.bit_length() - 1, len(stairs), new
    squarings = START_SQUARINGS * targets.itemsize if new else SWEEP_SQUARINGS
    arguments = targets, gates, stairs, losses, work, *sizes, squarings, START_ROUNDS, INERTIA
    kernel = _FIT[f"complex{16 * targets.itemsize}"]
    runtime.launch(kernel, device, rows, block, arguments, shared_bytes)
