"""Fitting staircases (see backends/staircases.py), with a sample in each lane.

Lanes never meet, and every sum has a fixed order, so a row gets the same bits in any batch. A
thread's workspace is vectors: the state, the goal, the gates, and room for the 4×4 algebra.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cpu.quaternions import SCRATCH_VECTORS, dot, improve, normalise, write_matrix
from qdp.backends.devices import Tensor
from qdp.backends.native import cores, host, threads
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import (
    bits_of,
    lane_of,
    multiply_add,
    pointer,
    record,
    scalars,
    shifted,
    splat,
    width_of,
    zeros,
)
from qdp.backends.native.threads import add_to, read
from qdp.backends.native.workspace import work_bytes
from qdp.backends.staircases import START_ROUNDS, START_SQUARINGS, SWEEP_SQUARINGS

_SMALL_VECTORS = 48 + SCRATCH_VECTORS
# Long sums are taken in runs, since float32 stops growing after 2**24 equal terms.
_RUN = 1 << 10
# A lone state of this size is not worth the memory of a whole vector for each amplitude.
_LARGE_STATE = 1 << 16
# In amplitudes times gates, for one vector of samples: about a tenth of a second.
_LONG_WORK = 1 << 25


class FitJob(ctypes.Structure):
    _fields_ = threads.integer_fields(
        "ticket started is_cancelled targets gates stairs losses rows qubits count new work stride"
    )


_JOB = np.dtype(FitJob)
_STARTED, _IS_CANCELLED = FitJob.started.offset, FitJob.is_cancelled.offset


@inlined
def _corner(number: int, bit: int, low: int) -> int:
    """The first amplitude of the `number`-th four that a gate mixes."""
    number <<= low
    return (number >> bit << bit + 2) | (number & (1 << bit) - 1)


@inlined
def _four(vectors: Any, first: int, stride: int) -> tuple[Any, Any, Any, Any]:
    at = shifted(vectors, first)
    return at[0], at[stride], at[2 * stride], at[3 * stride]


@routine
def _apply(matrix: Any, state: Any, bit: int, low: int, high: int) -> None:
    """Apply a gate to the amplitudes whose index has no bit outside `low` to `high`."""
    a, b, c, d = _four(matrix, 0, 1), _four(matrix, 4, 1), _four(matrix, 8, 1), _four(matrix, 12, 1)
    stride = 1 << bit
    for number in range(1 << high - low - 2):
        at = shifted(state, _corner(number, bit, low))
        x = _four(at, 0, stride)
        at[0], at[stride] = dot(a, x, 1), dot(b, x, 1)
        at[2 * stride], at[3 * stride] = dot(c, x, 1), dot(d, x, 1)


@inlined
def _plus_multiple(sums: Any, x: Any, factor: Any) -> tuple[Any, Any, Any, Any]:
    return (
        multiply_add(x[0], factor, sums[0]),
        multiply_add(x[1], factor, sums[1]),
        multiply_add(x[2], factor, sums[2]),
        multiply_add(x[3], factor, sums[3]),
    )


@routine
def _write_environment(out: Any, goal: Any, state: Any, bit: int, low: int, high: int) -> None:
    zero, stride, count = splat(0, state[0]), 1 << bit, 1 << high - low - 2
    for index in range(16):
        out[index] = zero
    for start in range(0, count, _RUN):
        for row in range(0, 4, 2):  # Eight sums at a time stay in registers.
            upper = lower = (zero, zero, zero, zero)
            for number in range(start, min(count, start + _RUN)):
                first = _corner(number, bit, low)
                x = _four(state, first, stride)
                upper = _plus_multiple(upper, x, goal[first + row * stride])
                lower = _plus_multiple(lower, x, goal[first + (row + 1) * stride])
            for j in range(4):
                out[4 * row + j] = out[4 * row + j] + upper[j]
                out[4 * row + 4 + j] = out[4 * row + 4 + j] + lower[j]


@routine
def _start(gate: Any, density: Any, cleared: int, small: Any) -> None:
    matrix, wanted, scratch = small, shifted(small, 32), shifted(small, 48)
    for _ in range(START_ROUNDS):
        write_matrix(matrix, gate, False)
        for i in range(4):
            for j in range(4):
                value = dot(shifted(matrix, 4 * i), shifted(density, j), 4)
                wanted[4 * i + j] = splat(0, value) if i & cleared else value
        improve(gate, wanted, START_SQUARINGS * bits_of(gate[0]) // 8, scratch)


@routine
def _fit(address: int, state: Any, goal: Any, gates: Any, small: Any) -> None:
    job = record(address, _JOB)
    qubits, count, new, stairs = job.qubits, job.count, job.new, pointer(job.stairs, 0)
    matrix, environment, scratch = small, shifted(small, 16), shifted(small, 48)
    for index in range(2 * count):
        normalise(shifted(gates, 4 * index))
    for index in range(1 << qubits):
        goal[index] = splat(index == 0, state[0])
    for index in range(-1 if new else count - 1, -1, -1):
        if read(address + _IS_CANCELLED):
            return
        bit, low, high, _ = _four(stairs, 4 * index, 1)
        write_matrix(matrix, shifted(gates, 8 * index), True)
        _apply(matrix, goal, bit, low, high)
    for index in range(count):
        if read(address + _IS_CANCELLED):
            return
        gate, (bit, low, high, cleared) = shifted(gates, 8 * index), _four(stairs, 4 * index, 1)
        if not new:
            write_matrix(matrix, gate, False)
            _apply(matrix, goal, bit, low, high)
            _write_environment(environment, goal, state, bit, low, high)
            improve(gate, environment, SWEEP_SQUARINGS, scratch)
        elif index >= count - new:
            _write_environment(environment, state, state, bit, 0, qubits)
            _start(gate, environment, cleared, small)
        write_matrix(matrix, gate, False)
        _apply(matrix, state, bit, 0, qubits)


@routine
def _into_lanes(vectors: Any, rows: Any, length: int, filled: int) -> None:
    """Spare lanes repeat the last row."""
    width, flat = width_of(vectors[0]), scalars(vectors)
    for lane in range(width):
        row = shifted(rows, min(lane, filled - 1) * length)
        for index in range(length):
            flat[index * width + lane] = row[index]


@routine
def _run(address: int, scalar: Any, like: Any) -> None:
    job = record(address, _JOB)
    size, length, width = 1 << job.qubits, 8 * job.count, width_of(like)
    state = pointer(job.work + add_to(address + _STARTED, 1) * job.stride, like)
    goal, gates = shifted(state, size), shifted(state, 2 * size)
    while not read(address + _IS_CANCELLED):
        first = add_to(address, 1) * width
        filled = min(width, job.rows - first)
        if filled <= 0:
            return
        stored = shifted(pointer(job.gates, scalar), first * length)
        _into_lanes(state, shifted(pointer(job.targets, scalar), first * size), size, filled)
        _into_lanes(gates, stored, length, filled)
        _fit(address, state, goal, gates, shifted(gates, length))
        loss = splat(0, like)
        for start in range(1, size, _RUN):
            part = splat(0, like)
            for index in range(start, min(size, start + _RUN)):
                part = multiply_add(state[index], state[index], part)
            loss = loss + part
        for lane in range(filled):
            pointer(job.losses, scalar)[first + lane] = lane_of(loss, lane)
            for index in range(length):
                stored[lane * length + index] = scalars(gates)[index * width + lane]


@cache
def fit_kernel(real: str, width: int) -> CompiledKernel:
    scalar = np.dtype(real).type(0)

    def fit(address: int) -> None:
        _run(address, scalar, zeros(scalar, width))

    notice = "qdp: compiling the kernel that fits loading circuits. It is then cached."
    return compile_kernel(fit, f"{real}_{width}", notice)


def fit_staircases(
    targets: Tensor, gates: Tensor, stairs: Tensor, new: int, losses: Tensor
) -> None:
    (rows, size), count, itemsize = targets.shape, len(stairs), targets.itemsize
    width = 1 if rows == 1 and size >= _LARGE_STATE else host.vector_unit()[1] * 4 // itemsize
    thread_count = threads.threads_for(-(-rows // width), cores.usable())
    each = (2 * size + 8 * count + _SMALL_VECTORS) * width * itemsize
    work = work_bytes(thread_count * each)
    addresses = (tensor.data_ptr() for tensor in (targets, gates, stairs, losses))
    job = FitJob(
        0, 0, 0, *addresses, rows, size.bit_length() - 1, count, new, work.ctypes.data, each
    )
    is_long = size * count * -(-rows // (width * thread_count)) > _LONG_WORK
    run = threads.run_interruptibly if is_long else threads.run
    run(fit_kernel(f"float{8 * itemsize}", width), job, thread_count)
