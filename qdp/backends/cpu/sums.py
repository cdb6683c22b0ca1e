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

    _fields_ = integer_fields(f"{JOB_HEAD} sums parts count results is_double adds lanes width")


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


def _add_up_units(address: int) -> None:
    """Here `sums` is a pass's `unit_sums` (see tile.py), and a row's parts are its slices."""
    job = record(address, _SUM_JOB)
    sums, lanes, start = pointer(job.sums, 0.0), job.lanes, job.ticket * SUMS_PER_TICKET
    for index in range(start, min(job.count, start + SUMS_PER_TICKET)):
        row, slot, total = index // job.width, index % job.width, 0.0
        for unit in range(row * job.parts, (row + 1) * job.parts):
            total += sums[(unit & -lanes) * job.width + slot * lanes + (unit & lanes - 1)]
        if job.is_double:
            pointer(job.results, 0.0)[index] = total
        else:
            pointer(job.results, np.float32(0))[index] = total


@cache
def unit_sum_kernel() -> CompiledKernel:
    return compile_kernel(_add_up_units)


@cache
def sum_kernel() -> CompiledKernel:
    return compile_kernel(_add_up)
