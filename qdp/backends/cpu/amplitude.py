"""The launcher of the amplitude encoder."""

from typing import Any

import numpy as np

from qdp.backends.cpu import amplitude_kernel as kernel
from qdp.backends.executable import Array, real_of
from qdp.backends.native import host, threads
from qdp.backends.native.jit import CompiledKernel
from qdp.backends.plan import Preparation

_BYTES_PER_THREAD = 1 << 17
_BYTES_PER_TICKET = 1 << 21
_SEGMENT_AMPLITUDES = 1 << 17


def encoding(
    rows: Array, out: Array, preparation: Preparation, machine: tuple[str, int, int]
) -> tuple[CompiledKernel, int, dict[str, Any]]:
    """The kernel, its number of threads, and the fields of its job but for the addresses."""
    (count, features), size, (_, floats, usable) = rows.shape, out.shape[1], machine
    thread_count = threads.threads_for(out.nbytes / _BYTES_PER_THREAD, usable)
    # A small batch gives each thread one run of rows, which is then likely to be in its cache.
    rows_per_ticket = -(-count // max(thread_count, out.nbytes // _BYTES_PER_TICKET))
    # This depends on the width alone, so that a row gets the same bits in any batch.
    segments = min(64, max(1, size // _SEGMENT_AMPLITUDES))
    rule = kernel.NORMALISE_OR_GROUND if preparation.grounds_zero_rows else kernel.NORMALISE
    fields = {
        "last_ticket": (count * segments - 1) // rows_per_ticket,
        "first_bad": threads.NO_BAD_ROW,
        "count": count,
        "features": features,
        "row_stride": rows.strides[0],
        "column_stride": rows.strides[1] if features > 1 else 1,
        "padded": 1 << preparation.qubits,
        "size": size,
        "rule": rule if preparation.normalize else kernel.KEEP,
        "rows_per_ticket": rows_per_ticket,
        "streaming": out.nbytes >= host.LARGE_BYTES and size >= 16,
        "segments": segments,
        "pad_real": float(preparation.pad_with.real),
        "pad_imag": float(preparation.pad_with.imag),
    }
    parts = 2 if rows.dtype.kind == "c" else 1
    element = np.dtype(np.uint8) if rows.dtype.kind == "b" else rows.dtype
    element = real_of(element) if parts == 2 else element
    encoder = kernel.encode_kernel(element.name, parts, real_of(out.dtype).name, floats)
    return encoder, thread_count, fields
