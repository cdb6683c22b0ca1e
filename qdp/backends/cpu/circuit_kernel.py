"""The engine's kernel: one pass, forward or backward, tile by tile (see tile.py and steps.py)."""

from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cpu import transfers
from qdp.backends.cpu.amplitude_kernel import ENCODE_JOB
from qdp.backends.cpu.steps import NOTICE
from qdp.backends.cpu.tile import PassJob, lay_out, ticket_sums, unit_sums
from qdp.backends.native import simd
from qdp.backends.native.directory import call, find
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import pointer, scalars, shifted, splat, trailing_zeros, width_of
from qdp.backends.native.threads import NO_BAD_ROW, UNKNOWN_WORK, read
from qdp.backends.plan import STEP

_ENCODER_JOB, _STEP_BYTES = PassJob.encoder_job.offset, STEP.itemsize


@routine
def _assign_lanes(tile: Any, first: int, round_: int) -> None:
    """Give each lane the `round_`-th block of its unit."""
    job, lanes, width = tile.job, tile.lanes, width_of(tile.bases[0])
    outside, bases = shifted(pointer(job.walks, 0), job.block_bits + 1), scalars(tile.bases)
    slice_bits, near = trailing_zeros(job.slices), min(width, job.slices) - 1
    rounds = 1 << job.num_qubits - job.block_bits - slice_bits
    lanes.next_base = lanes.fetched = lanes.wanted = 0
    for bit in range(job.num_qubits - job.block_bits if round_ + 1 < rounds else 0):
        lanes.next_base |= outside[bit] * ((round_ ^ (round_ + 1)) * width >> bit & 1)
    for lane in range(width):
        unit = first + (lane if lane < lanes.valid else lane & near)
        row, slice_, base = unit >> slice_bits, unit & job.slices - 1, 0
        block = (slice_ & ~near) * rounds + round_ * (near + 1) + (slice_ & near)
        for bit in range(job.num_qubits - job.block_bits):
            base |= outside[bit] * (block >> bit & 1)
        tile.rows[lane], tile.units[lane], bases[lane] = row, slice_ * job.rows + row, base
        tile.origins[lane] = row << job.num_qubits | base


@routine
def _encode_rows(tile: Any, encoder_job: int) -> int:
    """Have the encoder write the lanes' rows into the idle cotangent tile.

    Returns the address at which row 0 would lie. For states of a single block only.
    """
    job, first, part = tile.job, tile.rows[0], simd.record(encoder_job, ENCODE_JOB)
    state_bytes = simd.bits_of(tile.psi[0]) // 4 << job.num_qubits
    part.out = simd.address_of(tile.cotangent) - first * state_bytes
    part.ticket, part.last_ticket = first, first + tile.lanes.valid - 1
    part.rows_per_ticket, part.first_bad = 1, NO_BAD_ROW
    call(find(job.encoder), encoder_job)
    job.first_bad = min(job.first_bad, part.first_bad)
    return int(part.out)


@routine
def _run_steps(tile: Any, address: int) -> None:
    job = tile.job
    for index in range(job.step_count):
        if read(job.cancelled):
            return
        tile.lanes.step = job.steps + index * _STEP_BYTES
        kernel = find(pointer(job.step_kernels, 0)[index])
        if kernel:
            call(kernel, address)
        else:
            job.first_bad = UNKNOWN_WORK


@routine
def _clear(sums: Any, count: int) -> None:
    for index in range(count):
        sums[index] = 0.0


@cache
def pass_kernel(is_whole: bool, real_name: str, width: int) -> CompiledKernel:
    """It does one ticket, in the scratch that follows its job (see native/driver.py)."""
    real = np.dtype(real_name).type(0)
    integer = np.dtype(f"i{real.itemsize}").type(0)
    move = transfers.move_states if is_whole else transfers.move_blocks

    def run_pass(address: int) -> None:
        tile = lay_out(address, simd.zeros(real, width), simd.zeros(integer, width))
        job, psi, cotangent = tile.job, tile.psi, tile.cotangent
        units, share = job.rows * job.slices, job.groups_per_ticket * width
        if job.is_first:
            _clear(ticket_sums(job), job.ticket_width)
        for first in range(job.ticket * share, min(units, (job.ticket + 1) * share), width):
            tile.lanes.valid = min(width, units - first)
            for round_ in range((1 << (job.num_qubits - job.block_bits)) // job.slices):
                if read(job.cancelled):
                    return
                _assign_lanes(tile, first, round_)
                for lane in range(tile.lanes.valid if job.is_first and round_ == 0 else 0):
                    _clear(unit_sums(tile, lane), job.unit_width)
                source = _encode_rows(tile, address + _ENCODER_JOB) if job.encoder else job.source
                move(tile, psi, source, True)
                if source == 0:
                    psi[0] = simd.where(tile.bases[0], psi[0], splat(1, psi[0]))
                if job.backward:
                    move(tile, cotangent, job.cotangent_source, True)
                _run_steps(tile, address)
                move(tile, psi, job.target, False)
                move(tile, cotangent, job.cotangent_target, False)

    return compile_kernel(run_pass, f"{is_whole:d}_{real_name}_{width}", NOTICE)
