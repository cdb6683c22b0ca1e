"""The engine's kernel: one pass, forward or backward, interpreted tile by tile (see tile.py)."""

from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cpu import simd
from qdp.backends.cpu.amplitude_kernel import ENCODE_JOB
from qdp.backends.cpu.butterflies import gather, scatter
from qdp.backends.cpu.directory import call, find
from qdp.backends.cpu.driver import JOB_BYTES
from qdp.backends.cpu.jit import Kernel, compile_kernel, inlined, macro, routine
from qdp.backends.cpu.measurements import apply_marginal, measure_words, seed_words
from qdp.backends.cpu.phases import apply_phases, weigh_phases
from qdp.backends.cpu.rotations import apply_rotations
from qdp.backends.cpu.shears import apply_shear
from qdp.backends.cpu.simd import pointer, scalars, shifted, splat, trailing_zeros, width_of
from qdp.backends.cpu.threads import NO_BAD_ROW, UNKNOWN_WORK, read
from qdp.backends.cpu.tile import (
    LANES_BYTES,
    PASS_JOB,
    TABLE_SIZE,
    WORK_VECTORS,
    Lanes,
    PassJob,
    Tile,
    angle_of,
    term_at,
    ticket_sums,
    unit_sums,
)
from qdp.backends.plan import (
    CHECK,
    CONTROLLED,
    MARGINAL,
    MAX_TERMS,
    PHASE,
    ROTATE,
    SHEAR,
    STEP,
    WORDS,
)

_LANES = np.dtype([(name, np.int64) for name, *_ in Lanes._fields_[:3]])
_ROWS, _ORIGINS, _ENCODER_JOB = Lanes.rows.offset, Lanes.origins.offset, PassJob.encoder_job.offset
_STEP_BYTES = STEP.itemsize


def scratch_bytes(block_bits: int, vector_bytes: int) -> int:
    """What one thread needs."""
    return LANES_BYTES + (WORK_VECTORS + 1 + (4 << block_bits)) * vector_bytes


@macro
def _lay_out(address: int, reals: Any, integers: Any) -> Any:
    job, size = simd.record(address, PASS_JOB), width_of(reals) * simd.bits_of(reals) // 8
    scratch = address + JOB_BYTES
    # The work area lies between the tiles, so that they do not share their cache sets.
    psi = scratch + LANES_BYTES
    work = psi + (size * 2 << job.block_bits)
    tables = work + 2 * MAX_TERMS * size
    table = TABLE_SIZE * size
    return Tile(
        job=job,
        lanes=simd.record(scratch, _LANES),
        rows=pointer(scratch + _ROWS, 0),
        origins=pointer(scratch + _ORIGINS, 0),
        psi=pointer(psi, reals),
        cotangent=pointer(work + (WORK_VECTORS + 1) * size, reals),
        bases=pointer(tables + 4 * table, integers),
        term_angles=pointer(work, integers),
        term_sums=pointer(work + MAX_TERMS * size, reals),
        angles=pointer(tables, integers),
        cos=pointer(tables + table, reals),
        sin=pointer(tables + 2 * table, reals),
        weights=pointer(tables + 3 * table, reals),
    )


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
def _run_block(tile: Any, source: int) -> None:
    job, backward = tile.job, tile.job.backward != 0
    _transfer(tile, tile.psi, source, True)
    if source == 0:
        tile.psi[0] = simd.where(tile.bases[0], tile.psi[0], splat(1, tile.psi[0]))
    if backward:
        _transfer(tile, tile.cotangent, job.cotangent_source, True)
    for index in range(job.step_count):
        if read(job.cancelled):
            return
        step = simd.record(job.steps + index * _STEP_BYTES, STEP)
        is_last = index == job.step_count - 1 and not (job.target or job.cotangent_target)
        if step.kind == PHASE and backward and is_last:
            weigh_phases(tile, step)
        elif step.kind == PHASE:
            apply_phases(tile, step, backward)
        elif step.kind in (ROTATE, CONTROLLED):
            apply_rotations(tile, step, backward)
        elif step.kind == SHEAR:
            apply_shear(tile, step, backward)
        elif step.kind == WORDS and backward:
            seed_words(tile, step)
        elif step.kind == WORDS:
            measure_words(tile, step)
        elif step.kind == MARGINAL:
            apply_marginal(tile, step, backward)
        elif step.kind == CHECK:
            for term in range(step.first, step.first + step.length):
                angle_of(tile, term_at(job, term))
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
        tile = _lay_out(address, simd.zeros(real, width), simd.zeros(integer, width))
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
                _run_block(tile, source)

    notice = f"qdp: compiling the {real_name} circuit kernels for this CPU. This happens once."
    return compile_kernel(run_pass, f"{real_name}_{width}", notice)
