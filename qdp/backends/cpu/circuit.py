"""The launchers of the engine's passes."""

import ctypes
import threading

import torch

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
_CHUNK_BYTES = 1 << 22
_SAVED_BYTES = 1 << 27
# Amplitudes × steps in a tile's pass: the least that repays waking a thread.
_WORK_PER_THREAD = 4096
_TICKETS_PER_THREAD = 8

_scratch = threading.local()


def _lanes(dtype: torch.dtype) -> int:
    return host.vector_unit()[1] * 8 // dtype.itemsize


def geometry(dtype: torch.dtype, device: torch.device) -> Geometry:
    # Undoing three rotations at once takes more than AVX2's 16 registers.
    backward_group = 3 if host.vector_unit()[0] in ("AVX-512", "NEON") else 2
    return Geometry(_BLOCK_BITS, _BLOCK_BITS, MIN_QUBITS, 3, backward_group)


def chunking(plan: Plan, batch: Batch) -> tuple[int, int]:
    state_bytes, lanes = batch.dtype.itemsize << plan.num_qubits, _lanes(batch.dtype)
    if plan.num_qubits == plan.block_bits:
        return _SAVED_BYTES // 4 // state_bytes, _SAVED_BYTES
    chunk_bytes = _CHUNK_BYTES * max(1, torch.get_num_threads() // 2)
    # With a sample in every lane, the lanes share their diagonals. That is worth some cache misses.
    fewest = lanes if lanes * state_bytes <= _SAVED_BYTES // 4 else 1
    return max(fewest, min(chunk_bytes, _SAVED_BYTES // 4) // state_bytes), _SAVED_BYTES


class _Launch:
    """The job that a plan's passes share, cut to suit the batch and the threads."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        lanes, blocks = _lanes(batch.dtype), 1 << (plan.num_qubits - plan.block_bits)
        steps = 1 + sum(len(current.steps) for current in plan.passes)
        work = (-(-batch.size * blocks // lanes) * steps) << plan.block_bits
        self.threads = threads.threads_for(work / _WORK_PER_THREAD)
        most_tickets = self.threads * _TICKETS_PER_THREAD
        self.slices = min(blocks, 1 << ((most_tickets * lanes - 1) // batch.size).bit_length())
        groups = -(-batch.size * self.slices // lanes)
        self.threads = min(self.threads, groups)
        groups_per_ticket = max(1, groups // most_tickets)
        self.tickets = -(-groups // groups_per_ticket)
        self.kernel = pass_kernel(amplitude.REAL_NAMES[batch.dtype], lanes)

        each = -(-scratch_bytes(plan.block_bits, lanes * batch.dtype.itemsize // 2) // 64) * 64
        memory = getattr(_scratch, "memory", None)
        if memory is None or memory.nbytes < each * self.threads:
            memory = torch.empty(each * self.threads, dtype=torch.uint8, device="cpu")
            _scratch.memory = memory
        self.job = PassJob(
            first_bad=NO_BAD_ROW,
            scratch=memory.data_ptr(),
            scratch_bytes=each,
            num_qubits=plan.num_qubits,
            block_bits=plan.block_bits,
            rows=batch.size,
            slices=self.slices,
            groups_per_ticket=groups_per_ticket,
            shared=address(batch.shared),
            per_sample=address(batch.per_sample),
            columns=0 if batch.per_sample is None else batch.per_sample.shape[1],
            outputs=plan.outputs,
        )

    def run(self, current: Pass) -> None:
        job = self.job
        if "cpu" not in current.prepared:
            tables = (current.steps, current.terms, current.walks)
            current.prepared["cpu"] = [table.ctypes.data for table in tables]
        job.steps, job.terms, job.walks = current.prepared["cpu"]
        job.step_count = len(current.steps)
        job.ticket = job.threads_started = 0
        threads.run(self.kernel, job, self.threads)


def _new_sums(parts: int, shape: tuple[int, ...]) -> torch.Tensor:
    shape = shape if parts == 1 else (parts, *shape)
    return torch.zeros(shape, dtype=torch.float64, device="cpu")


def _total(sums: torch.Tensor, parts: int, batch: Batch) -> torch.Tensor:
    return (sums if parts == 1 else sums.sum(0)).to(batch.dtype.to_real())


def run_forward(
    plan: Plan, batch: Batch, states: torch.Tensor | None, validate: bool
) -> tuple[torch.Tensor, int]:
    launch = _Launch(plan, batch)
    job = launch.job
    values = _new_sums(launch.slices, (batch.size, plan.outputs))
    job.values = values.data_ptr()
    is_whole, is_kept = plan.num_qubits == plan.block_bits, states is not None
    if states is None and not is_whole:
        states = batch.new_states(plan.num_qubits)

    if plan.preparation is not None and batch.rows is not None:
        qubits, pad_with, normalize = plan.preparation
        rows, rule = amplitude.readable(batch.rows), NORMALISE if normalize else KEEP
        encoder, encoder_job = amplitude.prepare_job(
            rows, batch.dtype, 1 << qubits, 1 << plan.num_qubits, pad_with, rule
        )
        if is_whole or states is None:
            job.encoder, job.encoder_job = encoder.address, ctypes.addressof(encoder_job)
        else:
            amplitude.launch(encoder, encoder_job, states)
            job.first_bad, job.source = encoder_job.first_bad, states.data_ptr()

    for current in plan.passes:
        is_read_later = is_kept or current is not plan.passes[-1]
        is_new = current.changes_state or not job.source
        job.target = address(states) if is_read_later and is_new else 0
        launch.run(current)
        job.source = address(states)
    return _total(
        values, launch.slices, batch
    ), -1 if job.first_bad == NO_BAD_ROW else job.first_bad


def run_backward(
    plan: Plan,
    batch: Batch,
    states: torch.Tensor,
    grad_values: torch.Tensor,
    grad_states: torch.Tensor | None,
    wanted: Wanted,
) -> Gradients:
    launch = _Launch(plan, batch)
    job = launch.job
    shared = per_sample = start = None
    if wanted.shared and batch.shared is not None:
        shared, job.shared_count = (
            _new_sums(launch.tickets, batch.shared.shape),
            batch.shared.numel(),
        )
    if wanted.per_sample and batch.per_sample is not None:
        per_sample = _new_sums(launch.slices, batch.per_sample.shape)
    job.backward, job.grad_values = 1, grad_values.data_ptr()
    job.grad_shared, job.grad_per_sample = address(shared), address(per_sample)
    for current, state, cotangent in backward_route(plan, batch, states, grad_states, wanted.start):
        job.source, job.target = map(address, state)
        job.cotangent_source, job.cotangent_target = map(address, cotangent)
        launch.run(current)
        start = cotangent[1]
    return Gradients(
        None if shared is None else _total(shared, launch.tickets, batch),
        None if per_sample is None else _total(per_sample, launch.slices, batch),
        start,
    )
