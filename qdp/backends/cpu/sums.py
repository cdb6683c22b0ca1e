"""Adding up what the passes left in double precision: results[i] = Σₚ sums[p, i], in order."""

import ctypes
from functools import cache

import numpy as np

from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.simd import pointer, record
from qdp.backends.native.threads import JOB_HEAD, integer_fields

SUMS_PER_TICKET = 1 << 14


class SumJob(ctypes.Structure):
    """With `adds`, the results' present values count too."""

    _fields_ = integer_fields(f"{JOB_HEAD} sums parts count results is_double adds")


_SUM_JOB = np.dtype(SumJob)


def _add_up(address: int) -> None:
    job = record(address, _SUM_JOB)
    sums, parts, count, adds = pointer(job.sums, 0.0), job.parts, job.count, job.adds
    doubles, singles = pointer(job.results, 0.0), pointer(job.results, np.float32(0))
    start = job.ticket * SUMS_PER_TICKET
    stop = min(count, start + SUMS_PER_TICKET)
    for part in range(1, parts):
        for index in range(start, stop):
            sums[index] += sums[part * count + index]
    if job.is_double:
        for index in range(start, stop):
            doubles[index] = sums[index] + (doubles[index] if adds else 0.0)
    else:
        for index in range(start, stop):
            singles[index] = sums[index] + (singles[index] if adds else 0.0)


@cache
def sum_kernel() -> CompiledKernel:
    return compile_kernel(_add_up)
