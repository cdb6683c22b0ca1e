"""The launcher of amplitude.cu: state = pad(x) / ‖pad(x)‖."""

from collections.abc import Callable

from qdp.backends.cuda.elements import ELEMENT_TYPES, REAL_TYPES
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.executable import Array, Launch
from qdp.backends.plan import Preparation

_BLOCK = 256  # BLOCK in amplitude.cu.
# A row is split only into parts that are worth a block, and only until the GPU is full. Every
# block reads all the partial sums of its row, so their number is capped too.
_SMALLEST_PART = 8192
_BLOCKS_PER_MULTIPROCESSOR = 8
_MOST_PARTS = 1024


def _variants(function: str) -> dict[tuple[str, str], Kernel]:
    return {
        (data_dtype, state_dtype): Kernel("amplitude.cu", f"{function}<{element}, {real}>")
        for data_dtype, element in ELEMENT_TYPES.items()
        for state_dtype, real in REAL_TYPES.items()
    }


_SUM_PARTS = _variants("sum_parts")
_ENCODE_ROWS = _variants("encode_rows")
KERNELS = sorted({*_SUM_PARTS.values(), *_ENCODE_ROWS.values()})


def encoding(
    rows: Array,
    out: Array,
    preparation: Preparation,
    flagging: tuple[Array, int],
    multiprocessors: int,
    new_doubles: Callable[[tuple[int, int]], Array],
) -> list[Launch]:
    """`flagging` is where a bad row's number goes, and what is added to it."""
    element = rows.dtype.names[0] if rows.dtype.names else rows.dtype.name
    variant, (batch, size) = (element, out.dtype.name), out.shape
    lanes = _lanes_per_row(batch, size, multiprocessors)
    blocks = -(-batch * lanes // _BLOCK)
    source, launches, parts = (rows, *rows.strides, rows.shape[1], lanes), [], None
    if lanes > _BLOCK:
        parts = new_doubles((blocks, 3))  # A Part is 24 bytes.
        launches.append(Launch(_SUM_PARTS[variant], blocks, _BLOCK, (*source, parts)))
    _, pad, normalize, grounds = preparation
    settings = float(pad.real), float(pad.imag), bool(normalize), bool(grounds)
    arguments = (*source, parts, out, batch, size, *settings, *flagging)
    return [*launches, Launch(_ENCODE_ROWS[variant], blocks, _BLOCK, arguments)]


def _lanes_per_row(batch: int, size: int, multiprocessors: int) -> int:
    """How many threads share a row: a power of two."""
    if size < 4 * _SMALLEST_PART:
        # Eight amplitudes a thread, but enough lanes that short rows are stored in long runs.
        return min(max(size // 8, 8), size // 2, _BLOCK)
    resident = multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
    wanted = 1 << (max(resident // batch, 1).bit_length() - 1)
    return _BLOCK * min(wanted, size // _SMALLEST_PART, _MOST_PARTS)
