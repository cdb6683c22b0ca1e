"""The launcher of the amplitude encoder."""

from functools import lru_cache
from typing import Any

import torch

from qdp.backends.cpu import amplitude_kernel as kernel
from qdp.backends.cpu import host, threads

_ELEMENTS = {
    torch.bool: ("uint8", 1),
    torch.uint8: ("uint8", 1),
    torch.int32: ("int32", 1),
    torch.int64: ("int64", 1),
    torch.float32: ("float32", 1),
    torch.float64: ("float64", 1),
    torch.complex64: ("float32", 2),
    torch.complex128: ("float64", 2),
}
REAL_NAMES = {torch.complex64: "float32", torch.complex128: "float64"}

_BYTES_PER_THREAD = 1 << 17
_BYTES_PER_TICKET = 1 << 16
# An output this large would only push other data out of the cache.
_STREAMING_BYTES = 1 << 24
_SEGMENT_AMPLITUDES = 1 << 17


def readable(rows: torch.Tensor) -> torch.Tensor:
    """`rows` itself if the kernel can read it, else an exact copy that it can."""
    if rows.dtype not in _ELEMENTS:
        if rows.is_complex():
            return rows.to(torch.complex64, memory_format=torch.contiguous_format)
        return rows.to(torch.float32 if rows.element_size() <= 2 else torch.float64)
    return rows.contiguous() if rows.is_complex() and rows.stride(1) != 1 else rows


def prepare_job(
    rows: torch.Tensor, dtype: torch.dtype, padded: int, size: int, pad_with: complex, rule: int
) -> tuple[Any, kernel.EncodeJob]:
    """The kernel for `readable` rows, and a job for all of them that lacks only its `out`."""
    layout = (rows.dtype, rows.shape, rows.stride())
    encoder, template = _template(layout, dtype, padded, size, pad_with, rule, host.vector_unit()[1])
    job = kernel.EncodeJob.from_buffer_copy(template)
    job.rows = rows.data_ptr()
    return encoder, job


@lru_cache(maxsize=64)
def _template(
    layout: Any, dtype: torch.dtype, padded: int, size: int, pad_with: complex, rule: int, width: int
) -> tuple[Any, bytes]:
    row_dtype, (count, features), (row_stride, column_stride) = layout
    job = kernel.EncodeJob(
        first_bad=kernel.NO_BAD_ROW,
        count=count,
        features=features,
        row_stride=row_stride,
        column_stride=column_stride if features > 1 else 1,
        padded=padded,
        size=size,
        rule=rule,
        rows_per_ticket=1 + _BYTES_PER_TICKET // (size * dtype.itemsize),
        segments=1,
        pad_real=pad_with.real,
        pad_imag=pad_with.imag,
    )
    return kernel.encode_kernel(*_ELEMENTS[row_dtype], REAL_NAMES[dtype], width), bytes(job)


def launch(encoder: Any, job: kernel.EncodeJob, out: torch.Tensor) -> int:
    """Run a prepared job into `out`, and return the first bad row or -1."""
    job.out = out.data_ptr()
    out_bytes = out.nbytes
    thread_count = threads.threads_for(out_bytes / _BYTES_PER_THREAD)
    if out_bytes >= _STREAMING_BYTES:
        job.streaming = job.out % 64 == 0 and job.size >= 16
        job.rows_per_ticket *= 8 if job.count >= 64 * job.rows_per_ticket * thread_count else 1
    # Segments depend on the width alone, so that a row gets the same bits in any batch.
    if job.size > _SEGMENT_AMPLITUDES:
        job.segments = min(64, job.size // _SEGMENT_AMPLITUDES)
        partials = torch.empty(2 * job.count * job.segments, dtype=torch.float64, device="cpu")
        job.partials, job.phase = partials.data_ptr(), kernel.SUM
        threads.run(encoder, job, thread_count)
        job.ticket, job.phase = 0, kernel.WRITE
    threads.run(encoder, job, thread_count)
    return -1 if job.first_bad == kernel.NO_BAD_ROW else job.first_bad


def encode_amplitude(
    rows: torch.Tensor, out: torch.Tensor, pad_with: complex, ground_zero_rows: bool, validate: bool
) -> int:
    rows, size = readable(rows), out.shape[1]
    rule = kernel.NORMALISE_OR_GROUND if ground_zero_rows else kernel.NORMALISE
    return launch(*prepare_job(rows, out.dtype, size, size, pad_with, rule), out)
