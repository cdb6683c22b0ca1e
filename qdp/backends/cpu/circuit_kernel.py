"""The engine's kernel: one pass, forward or backward, tile by tile (see tile.py and steps.py)."""

from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cpu import transfers
from qdp.backends.cpu.amplitude_kernel import ENCODE_JOB
from qdp.backends.cpu.steps import NOTICE
from qdp.backends.cpu.tile import PassJob, lay_out, part_of_stack, ticket_sums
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
    for lane in range(width << lanes.stack_bits):
        unit = first + (lane if lane % width < lanes.valid else lane & near)
        row, slice_, base = unit >> slice_bits, unit & job.slices - 1, 0
        block = (slice_ & ~near) * rounds + round_ * (near + 1) + (slice_ & near)
        for bit in range(job.num_qubits - job.block_bits):
            base |= outside[bit] * (block >> bit & 1)
        tile.rows[lane], bases[lane % width] = row, base
        tile.origins[lane] = row << job.num_qubits | base


@routine
def _encode_rows(tile: Any, encoder_job: int) -> int:
    """Have the encoder write the lanes' rows into the idle cotangent tile.

    Returns the address at which row 0 would lie. For states of a single block only.
    """
    job, first, part = tile.job, tile.rows[0], simd.record(encoder_job, ENCODE_JOB)
    state_bytes = simd.bits_of(tile.psi[0]) // 4 << job.num_qubits
    part.out = simd.address_of(tile.cotangent) - first * state_bytes
    part.rows_per_ticket, part.first_bad = width_of(tile.psi), NO_BAD_ROW
    part.ticket = first // width_of(tile.psi)
    part.last_ticket = part.ticket + (1 << tile.lanes.stack_bits) - 1
    call(find(job.encoder), encoder_job)
    job.first_bad = min(job.first_bad, part.first_bad)
    return int(part.out)


@routine
def _run_steps(tile: Any, address: int) -> None:
    job, tile.owed[0] = tile.job, splat(1, tile.psi[0])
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


@routine
def _take_stack(tile: Any, first: int, stop: int) -> None:
    """As many groups from that unit on as are full, in a power of two; or else one."""
    job, lanes, width = tile.job, tile.lanes, width_of(tile.psi)
    lanes.valid, lanes.stack_bits = min(width, stop - first), 0
    while lanes.stack_bits < job.stack_bits and 2 * width << lanes.stack_bits <= stop - first:
        lanes.stack_bits += 1
    is_reused = job.is_first and job.unit_results
    place = job.ticket * width << job.stack_bits if is_reused else first
    lanes.sums = job.unit_sums + 8 * place * job.unit_width
    if job.is_first:
        _clear(pointer(lanes.sums, 0.0), width * job.unit_width << lanes.stack_bits)


@cache
def pass_kernel(is_whole: bool, real_name: str, width: int) -> CompiledKernel:
    """It does one ticket, in the scratch that follows its job (see native/driver.py)."""
    real = np.dtype(real_name).type(0)
    integer = np.dtype(f"i{real.itemsize}").type(0)
    move = transfers.move_states if is_whole else transfers.move_blocks

    def run_pass(address: int) -> None:
        reals, integers = simd.zeros(real, width), simd.zeros(integer, width)
        job = lay_out(address, reals, integers).job
        first = job.ticket * job.groups_per_ticket * width
        stop = min(job.rows * job.slices, first + job.groups_per_ticket * width)
        if job.is_first:
            _clear(ticket_sums(job), job.ticket_width)
        while first < stop:
            _take_stack(lay_out(address, reals, integers), first, stop)
            tile = lay_out(address, reals, integers)
            for round_ in range((1 << (job.num_qubits - job.block_bits)) // job.slices):
                if read(job.cancelled):
                    return
                _assign_lanes(tile, first, round_)
                source = _encode_rows(tile, address + _ENCODER_JOB) if job.encoder else job.source
                for group in range(1 << tile.lanes.stack_bits):
                    own = part_of_stack(tile, group, tile.bits)
                    move(own, own.psi, source, True)
                    if source == 0:
                        own.psi[0] = simd.where(own.bases[0], own.psi[0], splat(1, own.psi[0]))
                    if job.backward:
                        move(own, own.cotangent, job.cotangent_source, True)
                _run_steps(tile, address)
                for group in range(1 << tile.lanes.stack_bits):
                    own = part_of_stack(tile, group, tile.bits)
                    move(own, own.psi, job.target, False)
                    move(own, own.cotangent, job.cotangent_target, False)
                    if job.unit_results:
                        transfers.write_sums(own)
            first += width << tile.lanes.stack_bits

    return compile_kernel(run_pass, f"{is_whole:d}_{real_name}_{width}", NOTICE, not is_whole)
