"""The engine's kernel: one pass, forward or backward, tile by tile (see tile.py and steps.py)."""

from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cpu import simd
from qdp.backends.cpu.amplitude_kernel import ENCODE_JOB
from qdp.backends.cpu.butterflies import gather, scatter
from qdp.backends.cpu.directory import call, find
from qdp.backends.cpu.jit import Kernel, compile_kernel, inlined, routine
from qdp.backends.cpu.simd import pointer, scalars, shifted, splat, trailing_zeros, width_of
from qdp.backends.cpu.steps import NOTICE
from qdp.backends.cpu.threads import NO_BAD_ROW, UNKNOWN_WORK, read
from qdp.backends.cpu.tile import PassJob, lay_out, ticket_sums, unit_sums
from qdp.backends.plan import STEP

_ENCODER_JOB, _STEP_BYTES = PassJob.encoder_job.offset, STEP.itemsize


@routine
def _assign_lanes(tile: Any, round_: int) -> None:
    """Give each lane the `round_`-th block of its unit."""
    job, lanes = tile.job, tile.lanes
    outside = shifted(pointer(job.walks, 0), job.block_bits + 1)
    bases = scalars(tile.bases)
    lanes.same_base = 1
    for lane in range(width_of(tile.bases[0])):
        unit = lanes.first_unit + (lane if lane < lanes.valid else 0)
        block, base = unit // job.rows + round_ * job.slices, 0
        for bit in range(job.num_qubits - job.block_bits):
            base |= outside[bit] * (block >> bit & 1)
        tile.rows[lane], bases[lane] = unit % job.rows, base
        tile.origins[lane] = tile.rows[lane] << job.num_qubits | base
        lanes.same_base &= base == bases[0]


@routine
def _transfer(tile: Any, vectors: Any, address: int, loading: bool) -> None:
    width, states = width_of(vectors[0]), pointer(address, scalars(vectors)[0])
    if address == 0:
        for index in range(2 << tile.job.block_bits if loading else 0):
            vectors[index] = splat(0, vectors[0])
        return
    # A vector holds width / 2 amplitudes, so the walk's first steps are taken all at once.
    walk = shifted(pointer(tile.job.walks, 0), trailing_zeros(width // 2))
    origins, index = tile.origins, 0
    for visited in range((2 << tile.job.block_bits) // width):
        if loading:
            gather(shifted(vectors, visited * width), states, origins, index)
        else:
            scatter(shifted(vectors, visited * width), states, origins, index)
        index ^= walk[trailing_zeros(visited + 1)] & -(width // 2)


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


@inlined
def _run_block(tile: Any, address: int, source: int) -> None:
    job, backward = tile.job, tile.job.backward != 0
    _transfer(tile, tile.psi, source, True)
    if source == 0:
        tile.psi[0] = simd.where(tile.bases[0], tile.psi[0], splat(1, tile.psi[0]))
    if backward:
        _transfer(tile, tile.cotangent, job.cotangent_source, True)
    for index in range(job.step_count):
        if read(job.cancelled):
            return
        tile.lanes.step = job.steps + index * _STEP_BYTES
        kernel = find(pointer(job.step_kernels, 0)[index])
        if kernel:
            call(kernel, address)
        else:
            job.first_bad = UNKNOWN_WORK
    _transfer(tile, tile.psi, job.target, False)
    _transfer(tile, tile.cotangent, job.cotangent_target, False)


@routine
def _clear(sums: Any, count: int) -> None:
    for index in range(count):
        sums[index] = 0.0


@cache
def pass_kernel(real_name: str, width: int) -> Kernel:
    """It does one ticket, in the scratch that follows its job (see driver.py)."""
    real = np.dtype(real_name).type(0)
    integer = np.dtype(f"i{real.itemsize}").type(0)

    def run_pass(address: int) -> None:
        tile = lay_out(address, simd.zeros(real, width), simd.zeros(integer, width))
        job, lanes = tile.job, tile.lanes
        units, share = job.rows * job.slices, job.groups_per_ticket * width
        start = job.ticket * share
        stop = min(units, start + share)
        if job.is_first:
            _clear(unit_sums(job, start), (stop - start) * job.unit_width)
            _clear(ticket_sums(job), job.ticket_width)
        for first_unit in range(start, stop, width):
            lanes.first_unit, lanes.valid = first_unit, min(width, units - first_unit)
            for round_ in range((1 << (job.num_qubits - job.block_bits)) // job.slices):
                if read(job.cancelled):
                    return
                _assign_lanes(tile, round_)
                source = _encode_rows(tile, address + _ENCODER_JOB) if job.encoder else job.source
                _run_block(tile, address, source)

    return compile_kernel(run_pass, f"{real_name}_{width}", NOTICE)
