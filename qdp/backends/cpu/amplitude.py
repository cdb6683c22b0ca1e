"""The launcher of the amplitude encoder."""

from functools import lru_cache
from typing import Any

import torch

from qdp.backends import cores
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
_BYTES_PER_TICKET = 1 << 21
# An output this large would only push other data out of the cache.
_STREAMING_BYTES = 1 << 24
_SEGMENT_AMPLITUDES = 1 << 17


class Encoding:
    """A job for all of `rows`, that lacks only its `out`."""

    __slots__ = ("_rows", "_threads", "job", "kernel")

    def __init__(
        self,
        rows: torch.Tensor,
        dtype: torch.dtype,
        sizes: tuple[int, int],
        pad: complex,
        rule: int,
    ) -> None:
        """`sizes` are the amplitudes that the padding reaches, and all that a state has."""
        row_dtype, strides = rows.dtype, rows.stride()
        if row_dtype not in _ELEMENTS or (row_dtype.is_complex and strides[1] != 1):
            rows = _readable_copy(rows)
            row_dtype, strides = rows.dtype, rows.stride()
        machine = host.vector_unit()[1], cores.usable()
        self.kernel, self._threads, template = _template(
            row_dtype, rows.shape, strides, dtype, sizes, pad, rule, machine
        )
        self.job, self._rows = kernel.EncodeJob.from_buffer_copy(template), rows
        self.job.rows = rows.data_ptr()

    def write(self, out: torch.Tensor) -> int:
        """Returns the first bad row, or -1."""
        job = self.job
        job.out = out.data_ptr()
        if out.nbytes >= _STREAMING_BYTES:
            host.advise_huge_pages(job.out, out.nbytes)
            job.streaming = job.out % 64 == 0 and job.size >= 16
        if job.segments > 1:
            partials = torch.empty(2 * job.count * job.segments, dtype=torch.float64, device="cpu")
            job.partials, job.phase = partials.data_ptr(), kernel.SUM
            threads.run(self.kernel, job, self._threads)
            job.ticket, job.phase = 0, kernel.WRITE
        threads.run(self.kernel, job, self._threads)
        return -1 if job.first_bad == kernel.NO_BAD_ROW else job.first_bad


def _readable_copy(rows: torch.Tensor) -> torch.Tensor:
    if rows.is_complex():
        return rows.to(torch.promote_types(rows.dtype, torch.complex64)).contiguous()
    return rows.to(torch.float32 if rows.element_size() <= 2 else torch.float64)


@lru_cache(maxsize=512)
def _template(
    row_dtype: torch.dtype,
    shape: torch.Size,
    strides: tuple[int, int],
    dtype: torch.dtype,
    sizes: tuple[int, int],
    pad: complex,
    rule: int,
    machine: tuple[int, int],
) -> tuple[Any, int, bytes]:
    (count, features), (padded, size) = shape, sizes
    out_bytes = count * size * dtype.itemsize
    thread_count = threads.threads_for(out_bytes / _BYTES_PER_THREAD)
    # A small batch gives each thread one run of rows, which is then likely to be in its cache.
    tickets = max(thread_count, out_bytes // _BYTES_PER_TICKET)
    job = kernel.EncodeJob(
        first_bad=kernel.NO_BAD_ROW,
        count=count,
        features=features,
        row_stride=strides[0],
        column_stride=strides[1] if features > 1 else 1,
        padded=padded,
        size=size,
        rule=rule,
        rows_per_ticket=-(-count // tickets),
        # By the width alone, so that a row gets the same bits in any batch.
        segments=min(64, max(1, size // _SEGMENT_AMPLITUDES)),
        pad_real=pad.real,
        pad_imag=pad.imag,
    )
    encoder = kernel.encode_kernel(*_ELEMENTS[row_dtype], REAL_NAMES[dtype], machine[0])
    return encoder, thread_count, bytes(job)


def encode_amplitude(
    rows: torch.Tensor, out: torch.Tensor, pad_with: complex, ground_zero_rows: bool, validate: bool
) -> int:
    size, rule = out.shape[1], kernel.NORMALISE_OR_GROUND if ground_zero_rows else kernel.NORMALISE
    return Encoding(rows, out.dtype, (size, size), pad_with, rule).write(out)
