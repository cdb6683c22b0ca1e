"""The launcher of amplitude.cu: state = pad(x) / ‖pad(x)‖."""

import torch

from qdp.backends.cuda import runtime
from qdp.backends.cuda.elements import ELEMENT_TYPES, REAL_TYPES
from qdp.backends.cuda.kernel import Kernel

_BLOCK = 256  # BLOCK in amplitude.cu.
# A row is split only into parts that are worth a block, and only until the GPU is full. Every
# block reads all the partial sums of its row, so their number is capped too.
_SMALLEST_PART = 8192
_BLOCKS_PER_MULTIPROCESSOR = 8
_MOST_PARTS = 1024


def _variants(function: str) -> dict[tuple[torch.dtype, torch.dtype], Kernel]:
    return {
        (data_dtype, state_dtype): Kernel("amplitude.cu", f"{function}<{element}, {real}>")
        for data_dtype, element in ELEMENT_TYPES.items()
        for state_dtype, real in REAL_TYPES.items()
    }


_SUM_PARTS = _variants("sum_parts")
_ENCODE_ROWS = _variants("encode_rows")
KERNELS = sorted({*_SUM_PARTS.values(), *_ENCODE_ROWS.values()})


def encode_amplitude(
    rows: torch.Tensor,
    out: torch.Tensor,
    pad_with: complex,
    ground_zero_rows: bool,
    validate: bool,
) -> int:
    if rows.dtype not in ELEMENT_TYPES:
        rows = rows.float()  # The float8 formats, which float32 holds exactly.
    device, variant = out.device, (rows.dtype, out.dtype)
    batch, size = out.shape
    lanes = _lanes_per_row(batch, size, device)
    blocks = -(-batch * lanes // _BLOCK)
    source = (rows, rows.stride(0), rows.stride(1), rows.shape[1], lanes)

    parts = None
    if lanes > _BLOCK:
        parts = out.new_empty((blocks, 2), dtype=torch.float64)  # A SquareSum is 16 bytes.
        runtime.launch(_SUM_PARTS[variant], device, blocks, _BLOCK, (*source, parts))
    first_bad_row = out.new_full((1,), -1, dtype=torch.int64) if validate else None
    settings = (float(pad_with.real), float(pad_with.imag), bool(ground_zero_rows))
    arguments = (*source, parts, out, batch, size, *settings, first_bad_row)
    runtime.launch(_ENCODE_ROWS[variant], device, blocks, _BLOCK, arguments)
    return -1 if first_bad_row is None else int(first_bad_row.item())


def _lanes_per_row(batch: int, size: int, device: torch.device) -> int:
    """How many threads share a row: a power of two."""
    if size < 4 * _SMALLEST_PART:
        # Eight amplitudes a thread, but enough lanes that short rows are stored in long runs.
        return min(max(size // 8, 8), size // 2, _BLOCK)
    resident = runtime.limits(device).multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    wanted = 1 << (max(resident // batch, 1).bit_length() - 1)
    return _BLOCK * min(wanted, size // _SMALLEST_PART, _MOST_PARTS)
