"""The launchers of the engine's passes.

A small step is over in microseconds, so a launch does little in Python: it copies a prepared job,
and the kernel clears and adds up its own sums.
"""

import ctypes
import math
import threading
from typing import Any, NamedTuple

import torch

from qdp.backends import cores
from qdp.backends.cpu import amplitude, host, threads
from qdp.backends.cpu.amplitude_kernel import KEEP, NO_BAD_ROW, NORMALISE
from qdp.backends.cpu.circuit_kernel import pass_kernel, scratch_bytes
from qdp.backends.cpu.tile import PassJob
from qdp.backends.plan import (
    MIN_QUBITS,
    Batch,
    Geometry,
    Gradients,
    Pass,
    Plan,
    Wanted,
    address,
    backward_route,
)

# A tile and its cotangent stay in L2, and a chunk's states in L3 from one pass to the next.
_BLOCK_BITS = 11
_WHOLE_TILE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 22
_SAVED_BYTES = 1 << 27
# Amplitudes × steps in a tile's pass: the least that repays waking a thread.
_WORK_PER_THREAD = 4096
# One thread's share of a pass, in the same unit, that takes long enough to delay a Ctrl-C.
_LONG_WORK = 1 << 23
_TICKETS_PER_THREAD = 8
_MAX_PREPARED = 512
# Deferred cosines (see rotations.py) let a cotangent grow by 1e24 on the way, or 1e100 in double.
_SAFE_EXPONENT = {torch.complex64: 24, torch.complex128: 600}

_scratch = threading.local()


def _lanes(dtype: torch.dtype) -> int:
    return host.vector_unit()[1] * 8 // dtype.itemsize


def geometry(batch: Batch) -> Geometry:
    unit, floats = host.vector_unit()
    whole_bits = _BLOCK_BITS
    if batch.size >= _lanes(batch.dtype) * cores.usable():
        # Samples fill every lane. Working from L3 then beats moving blocks in and out of L2.
        whole_bits = (_WHOLE_TILE_BYTES // (8 * floats)).bit_length() - 1
    # Undoing three rotations at once takes more than AVX2's 16 registers.
    return Geometry(whole_bits, _BLOCK_BITS, MIN_QUBITS, 3, 3 if unit in ("AVX-512", "NEON") else 2)


def chunking(plan: Plan, batch: Batch) -> tuple[int, int]:
    state_bytes, most = batch.dtype.itemsize << plan.num_qubits, _SAVED_BYTES // 4
    # The kernel keeps sums in double precision for each sample.
    sample_bytes = state_bytes + 8 * plan.outputs
    if plan.num_qubits == plan.block_bits:
        return max(1, most // sample_bytes), _SAVED_BYTES
    lanes, wanted = _lanes(batch.dtype), _CHUNK_BYTES * max(1, cores.usable() // 2)
    # With a sample in every lane, the lanes share their diagonals. That is worth some cache misses.
    if lanes * state_bytes <= most:
        return lanes * max(1, min(wanted, most) // (lanes * state_bytes)), _SAVED_BYTES
    return max(1, most // state_bytes), _SAVED_BYTES


class _Launch(NamedTuple):
    """What the passes of a plan share, for one shape of batch and number of threads."""

    run: Any
    kernel: Any
    threads: int
    template: bytes
    memory_bytes: int


def _prepare(
    plan: Plan, batch: Batch, is_backward: bool, shared_count: int, columns: int
) -> _Launch:
    lanes, blocks = _lanes(batch.dtype), 1 << (plan.num_qubits - plan.block_bits)
    steps = [len(current.steps) for current in plan.passes]
    sweep = -(-batch.size * blocks // lanes) << plan.block_bits
    thread_count = threads.threads_for(sweep * (1 + sum(steps)) / _WORK_PER_THREAD)
    most_tickets = thread_count * _TICKETS_PER_THREAD if thread_count > 1 else 1
    slices = min(blocks, 1 << ((most_tickets * lanes - 1) // batch.size).bit_length())
    groups = -(-batch.size * slices // lanes)
    groups_per_ticket = max(1, groups // most_tickets)
    tickets = -(-groups // groups_per_ticket)
    thread_count = min(thread_count, tickets)
    job = PassJob(
        first_bad=NO_BAD_ROW,
        scratch_bytes=-(-scratch_bytes(plan.block_bits, 4 * host.vector_unit()[1]) // 64) * 64,
        backward=is_backward,
        num_qubits=plan.num_qubits,
        block_bits=plan.block_bits,
        rows=batch.size,
        slices=slices,
        groups_per_ticket=groups_per_ticket,
        tickets=tickets,
        shared_count=shared_count,
        columns=columns,
        outputs=plan.outputs,
        unit_width=columns if is_backward else plan.outputs,
        is_first=True,
    )
    job.unit_sums = job.scratch_bytes * thread_count
    job.ticket_sums = job.unit_sums + 8 * batch.size * slices * job.unit_width
    memory_bytes = job.ticket_sums + 8 * tickets * shared_count * is_backward
    kernel = pass_kernel(amplitude.REAL_NAMES[batch.dtype], lanes)
    is_long = sweep * max(steps) >= _LONG_WORK * thread_count
    run = threads.run_interruptibly if is_long else threads.run
    return _Launch(run, kernel, thread_count, bytes(job), memory_bytes)


def _new_job(plan: Plan, batch: Batch, is_backward: bool) -> tuple[_Launch, PassJob]:
    size, dtype, _, _, shared, per_sample = batch
    shared_count = 0 if shared is None else shared.numel()
    columns = 0 if per_sample is None else per_sample.shape[1]
    key = (size, dtype, shared_count, columns, cores.usable(), host.vector_unit())
    launch = plan.prepared.get(key)
    if launch is None:
        if len(plan.prepared) >= _MAX_PREPARED:
            plan.prepared.clear()
        launch = plan.prepared[key] = _prepare(plan, batch, is_backward, shared_count, columns)
    if getattr(_scratch, "size", 0) < launch.memory_bytes:
        _scratch.memory = torch.empty(launch.memory_bytes, dtype=torch.uint8, device="cpu")
        _scratch.size, _scratch.address = launch.memory_bytes, _scratch.memory.data_ptr()
    job = PassJob.from_buffer_copy(launch.template)
    job.scratch, job.shared, job.per_sample = _scratch.address, address(shared), address(per_sample)
    return launch, job


def _run(launch: _Launch, job: PassJob, current: Pass, is_last: bool) -> None:
    if "cpu" not in current.prepared:
        tables = (current.steps, current.terms, current.walks)
        current.prepared["cpu"] = (*(table.ctypes.data for table in tables), len(current.steps))
    job.steps, job.terms, job.walks, job.step_count = current.prepared["cpu"]
    job.is_last = is_last
    launch.run(launch.kernel, job, launch.threads)
    if not is_last:
        job.ticket = job.threads_started = job.is_first = 0


def run_forward(
    plan: Plan, batch: Batch, values: torch.Tensor, states: torch.Tensor | None, validate: bool
) -> int:
    launch, job = _new_job(plan, batch, False)
    job.unit_results = values.data_ptr()
    is_whole, is_kept = plan.num_qubits == plan.block_bits, states is not None
    if states is None and not is_whole:
        states = batch.new_states(plan.num_qubits)

    if plan.preparation is not None and batch.rows is not None:
        qubits, pad_with, normalize = plan.preparation
        sizes, rule = (1 << qubits, 1 << plan.num_qubits), NORMALISE if normalize else KEEP
        encoding = amplitude.Encoding(batch.rows, batch.dtype, sizes, pad_with, rule)
        if is_whole or states is None:
            job.encoder, job.encoder_job = encoding.kernel.address, ctypes.addressof(encoding.job)
        else:
            encoding.write(states)
            job.first_bad, job.source = encoding.job.first_bad, states.data_ptr()

    place = address(states)
    for current in plan.passes:
        is_last = current is plan.passes[-1]
        if (is_kept or not is_last) and (current.changes_state or not job.source):
            job.target = place
        _run(launch, job, current, is_last)
        job.source, job.target = place, 0
    return -1 if job.first_bad == NO_BAD_ROW else job.first_bad


def run_backward(
    plan: Plan,
    batch: Batch,
    states: torch.Tensor,
    grad_values: torch.Tensor,
    grad_states: torch.Tensor | None,
    wanted: Wanted,
) -> Gradients:
    launch, job = _new_job(plan, batch, True)
    shared, per_sample = batch.new_gradients(wanted)
    job.grad_values = grad_values.data_ptr()
    job.shared_results, job.unit_results = address(shared), address(per_sample)
    start = None
    for current, state, cotangent in backward_route(plan, batch, states, grad_states, wanted.start):
        job.source, job.target = address(state[0]), address(state[1])
        job.cotangent_source, job.cotangent_target = address(cotangent[0]), address(cotangent[1])
        _run(launch, job, current, current is plan.passes[-1])
        start = cotangent[1]
    if job.has_overflowed or wanted.start:
        # Gradients are linear in the cotangent, and scaling it by a power of two is exact.
        peak = max(_peak(grad_values), _peak(grad_states))
        if (excess := math.frexp(peak)[1] - _SAFE_EXPONENT[batch.dtype]) > 0:
            factor = 2.0**excess
            grad_states = None if grad_states is None else grad_states / factor
            scaled = run_backward(plan, batch, states, grad_values / factor, grad_states, wanted)
            return Gradients(*(None if part is None else part.mul_(factor) for part in scaled))
    return Gradients(shared, per_sample, start)


def _peak(cotangent: torch.Tensor | None) -> float:
    if cotangent is None or not cotangent.numel():
        return 0.0
    low, high = torch.aminmax(
        torch.view_as_real(cotangent) if cotangent.is_complex() else cotangent
    )
    return max(-low.item(), high.item())
