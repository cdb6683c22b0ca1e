"""The amplitude encoder's kernel: out[r] = pad(rows[r]) / ‖pad(rows[r])‖.

A row is read twice, for its norm and then to scale it; the second read comes from cache. A complex
row is read as twice as many reals, and must be contiguous. Amplitudes from `features` to `padded`
hold the padding, and those from `padded` to `size` are zero.

Rows that are too few to share among threads are cut into segments and take two launches: SUM leaves
each segment's sum of squares in `partials`, and WRITE combines them.
"""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np

from qdp.backends.native import simd
from qdp.backends.native.jit import compile_kernel
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import load, multiply_add, pointer, shifted, store, stream, width_of
from qdp.backends.native.threads import JOB_HEAD, add_to, integer_fields, lower_to

FUSED, SUM, WRITE = range(3)
# What becomes of a row once its norm is known.
NORMALISE, NORMALISE_OR_GROUND, KEEP = range(3)

# Single-precision work is tried in single precision. Where its squares overflow or vanish they are
# summed again as doubles; where even those do, after multiplying by a power of two, which is exact.
_QUICK_LOW, _QUICK_HIGH = 1e-20, 1e30
_BOOST = 2.0**600
_SAFE_LOW, _SAFE_HIGH = 1e-280, 1e280


class EncodeJob(ctypes.Structure):
    _fields_ = (
        *integer_fields(f"{JOB_HEAD} rows out count features row_stride column_stride"),
        *integer_fields("padded size rule rows_per_ticket streaming phase segments partials"),
        ("pad_real", ctypes.c_double),
        ("pad_imag", ctypes.c_double),
    )


ENCODE_JOB = np.dtype(EncodeJob)
_FIRST_BAD_OFFSET = EncodeJob.first_bad.offset


@inlined
def _with_square(total: Any, row: Any, index: int) -> Any:
    values = load(row, index, total)
    return multiply_add(values, values, total)


@routine
def _sum_of_squares(row: Any, stride: int, count: int, boost: float, like: Any) -> float:
    """Short plain sums, joined by Kahan's method: the error does not grow with the width."""
    width = width_of(like)
    total = lost = 0.0
    index = 0
    while index < count:
        block = 0.0
        if stride == 1 and boost == 1.0 and count - index >= width:
            a = b = c = d = like
            stop = min(count, index + 64 * width)
            while index + 4 * width <= stop:
                a, b = _with_square(a, row, index), _with_square(b, row, index + width)
                c = _with_square(c, row, index + 2 * width)
                d = _with_square(d, row, index + 3 * width)
                index += 4 * width
            while index + width <= stop:
                a = _with_square(a, row, index)
                index += width
            block = simd.total(simd.convert((a + b) + (c + d), 0.0))
        else:
            for _ in range(min(32, count - index)):
                value = np.float64(row[index * stride]) * boost
                block += value * value
                index += 1
        block -= lost
        grown = total + block
        lost = (grown - total) - block if grown < math.inf else 0.0
        total = grown
    return total


@routine
def _measure(job: Any, row: Any, start: int, stop: int, parts: int, quick: Any) -> Any:
    """(Σ |boost · x|², boost) over amplitudes `start` to `stop` of a padded row."""
    count = max(0, min(stop, job.features) - start) * parts
    padding = max(0, min(stop, job.padded) - max(start, job.features))
    values = shifted(row, start * parts * job.column_stride)
    total, boost = _sum_of_squares(values, job.column_stride, count, 1.0, quick), 1.0
    is_done = _QUICK_LOW < total < _QUICK_HIGH
    while True:
        if not is_done:
            total = _sum_of_squares(
                values, job.column_stride, count, boost, simd.convert(quick, 0.0)
            )
        if padding:
            total += padding * ((job.pad_real * boost) ** 2 + (job.pad_imag * boost) ** 2)
        if boost != 1.0 or _SAFE_LOW < total < _SAFE_HIGH:
            return total, boost
        boost, is_done = _BOOST if total <= _SAFE_LOW else 1 / _BOOST, False


@routine
def _combine(partials: Any, segments: int) -> Any:
    boost = _BOOST
    for segment in range(segments):
        boost = min(boost, partials[2 * segment + 1])
    total = 0.0
    for segment in range(segments):
        ratio = boost / partials[2 * segment + 1]
        total += partials[2 * segment] * ratio * ratio
    return total, boost


@routine
def _fill(
    out: Any, start: int, stop: int, real: Any, imag: Any, streaming: Any, quick: Any
) -> None:
    width = width_of(quick)
    pairs = quick
    for lane in range(width):
        pairs = simd.with_lane(pairs, lane, imag if lane & 1 else real)
    index = 2 * start
    while index < 2 * stop:
        if index & (width - 1) or index + width > 2 * stop:
            out[index], out[index + 1] = real, imag
            index += 2
        else:
            for _ in range((2 * stop - index) // width):
                if streaming:
                    stream(out, index, pairs)
                else:
                    store(out, index, pairs)
                index += width


@routine
def _write(
    job: Any, row: Any, out: Any, span: Any, boost: float, scale: float, parts: int, quick: Any
) -> None:
    start, stop = span
    width, stride, streaming = width_of(quick), job.column_stride, job.streaming
    index, end = start * parts, min(stop, job.features) * parts
    following = job.row_stride * parts  # The next row arrives while this one is written.
    if stride == 1 and boost == 1.0 and (simd.bits_of(quick) == 64 or 1e-30 < scale < 1e30):
        while index + width <= end:
            values = simd.convert(load(row, index, quick) * scale, out[0])
            simd.prefetch(shifted(row, index + following), 1)
            if parts == 2:
                store(out, index, values)
            elif streaming:
                stream(out, 2 * index, simd.as_complex(values))
            else:
                store(out, 2 * index, simd.as_complex(values))
            index += width
    for rest in range(index, end):
        value = np.float64(row[rest * stride]) * boost * scale
        if parts == 2:
            out[rest] = value
        else:
            out[2 * rest], out[2 * rest + 1] = value, 0
    real, imag = job.pad_real * boost * scale, job.pad_imag * boost * scale
    _fill(out, max(start, job.features), min(stop, job.padded), real, imag, streaming, quick)
    _fill(out, max(start, job.padded), stop, 0.0, 0.0, streaming, quick)


@routine
def _encode(address: int, element: Any, parts: int, real: Any, quick: Any) -> None:
    job = simd.record(address, ENCODE_JOB)
    partials = pointer(job.partials, 0.0)
    if job.out % 64:
        job.streaming = 0
    pieces, length = job.count * job.segments, job.size // job.segments
    while True:
        ticket = add_to(address, 1)
        if ticket > job.last_ticket:
            return
        first = ticket * job.rows_per_ticket
        for piece in range(first, min(pieces, first + job.rows_per_ticket)):
            index, start = piece, 0
            if job.segments > 1:
                index, start = piece // job.segments, piece % job.segments * length
            row = shifted(pointer(job.rows, element), index * job.row_stride * parts)
            out = shifted(pointer(job.out, real), index * job.size * 2)
            if job.phase == WRITE:
                total, boost = _combine(shifted(partials, 2 * index * job.segments), job.segments)
            else:
                total, boost = _measure(job, row, start, start + length, parts, quick)
            if job.phase == SUM:
                partials[2 * piece], partials[2 * piece + 1] = total, boost
            elif 0 < total < math.inf or job.rule == KEEP:
                if not 0 < total < math.inf:
                    lower_to(address + _FIRST_BAD_OFFSET, index)
                scale = 1 / math.sqrt(total)
                if job.rule == KEEP:
                    boost = scale = 1.0
                _write(job, row, out, (start, start + length), boost, scale, parts, quick)
            else:
                is_ground = total == 0 and job.rule == NORMALISE_OR_GROUND
                filler = 0.0 if is_ground else math.nan
                _fill(out, start, start + length, filler, filler, 0, quick)
                if not is_ground:
                    lower_to(address + _FIRST_BAD_OFFSET, index)
                elif start == 0:
                    out[0] = 1


@cache
def encode_kernel(element_name: str, parts: int, real_name: str, width: int) -> Any:
    """The kernel that reads `parts` (1 or 2) elements a feature and writes `real_name` pairs."""
    element, real = np.dtype(element_name).type(0), np.dtype(real_name).type(0)

    is_single = real_name == "float32" and element_name in ("uint8", "float32")
    work = np.float32(0) if is_single else np.float64(0)

    def encode(address: int) -> None:
        _encode(address, element, parts, real, simd.zeros(work, width))

    return compile_kernel(encode, f"{element_name}x{parts}_{real_name}_{width}")
