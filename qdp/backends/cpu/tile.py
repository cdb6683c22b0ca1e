"""A pass's job, and the tile on which one thread works.

Each sample's blocks are split into `slices` parts, and one such part is a *unit*. A tile takes a
*group* of units, one in each lane, and one block of each in a *round*. So small states have samples
in the lanes, and large ones have blocks in them. The steps see only the signs that each lane's base
gives. Spare lanes repeat earlier ones, and are left out of every sum.
"""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.cpu.amplitude_kernel import EncodeJob
from qdp.backends.cpu.angles import fixed_point
from qdp.backends.native import simd
from qdp.backends.native.driver import JOB_BYTES
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import negated, parity, pointer, scalars, splat, where, width_of
from qdp.backends.native.threads import JOB_HEAD, integer_fields
from qdp.backends.plan import MAX_DENSE_WIRES, MAX_TERMS, PER_SAMPLE, SHARED, TERM


class PassJob(ctypes.Structure):
    """Addresses are 0 where there is nothing. `encoder` and `step_kernels` hold directory keys.

    The passes of a plan add to two tables of doubles, which the first clears: `unit_sums` is
    (slices, rows, unit_width), for values or per-sample gradients, and `ticket_sums` is (tickets,
    ticket_width), for shared gradients. `as_tiles` has a bit for each of the four sources and
    targets, which is set where that holds whole tiles and not states.
    """

    _fields_ = (
        *integer_fields(f"{JOB_HEAD} cancelled backward is_first"),
        *integer_fields("steps step_kernels step_count terms walks"),
        *integer_fields("num_qubits block_bits rows slices groups_per_ticket"),
        *integer_fields("shared per_sample columns outputs grad_values"),
        *integer_fields("source target cotangent_source cotangent_target as_tiles"),
        *integer_fields("unit_sums unit_width ticket_sums ticket_width"),
        *integer_fields("staging_bytes spare_tile_bytes encoder"),
        ("encoder_job", EncodeJob),
    )


PASS_JOB = np.dtype([(name, np.int64) for name, *_ in PassJob._fields_[:-1]])
_TERM_BYTES = TERM.itemsize


class Lanes(ctypes.Structure):
    """What a thread's lanes are working on. `origins` is (row << num_qubits) | base.

    In the next round each base is XORed with `next_base`, which is 0 if this is the last. That
    round will load `wanted` lines, of which `fetched` have been prefetched.
    """

    _fields_ = (
        *integer_fields("valid step next_base fetched wanted"),
        ("units", ctypes.c_int64 * 16),
        ("rows", ctypes.c_int64 * 16),
        ("origins", ctypes.c_int64 * 16),
    )


# Diagonals are expanded, and projected on their terms, this many amplitudes at a time.
TABLE_SIZE = 64
LANES_BYTES = 512
_SPARE_BYTES = 64  # `fetch_ahead` may read a few addresses too many, which does no harm.
# Beside the two tiles: the bases, a value and a sum for each term, and four tables.
WORK_VECTORS = 1 + 2 * MAX_TERMS + 4 * TABLE_SIZE
_MATRIX_VECTORS = 2 << 2 * MAX_DENSE_WIRES
_LANES = np.dtype([(name, np.int64) for name, kind in Lanes._fields_ if kind is ctypes.c_int64])
_UNITS, _ROWS, _ORIGINS = Lanes.units.offset, Lanes.rows.offset, Lanes.origins.offset


class Tile(NamedTuple):
    job: Any
    lanes: Any
    units: Any
    rows: Any
    origins: Any
    psi: Any
    cotangent: Any
    bases: Any  # One integer vector.
    term_angles: Any  # Integer vectors.
    term_sums: Any
    angles: Any  # A table of integer vectors.
    cos: Any
    sin: Any
    weights: Any
    ahead: Any  # The addresses of the lines that the next round will load.
    matrix: Any  # Room for the largest matrix, and then for its gradient.
    staging: Any  # Work area for reals.py, of `staging_bytes`. The spare tiles follow.


def scratch_bytes(block_bits: int, vector_bytes: int) -> int:
    """What one thread needs, but for its staging and spare tiles."""
    vectors = WORK_VECTORS + 1 + (4 << block_bits) + 2 * _MATRIX_VECTORS
    return LANES_BYTES + vectors * vector_bytes + (16 << block_bits) + _SPARE_BYTES


def lay_out(address: int, reals: Any, integers: Any) -> Any:
    job, size = simd.record(address, PASS_JOB), width_of(reals) * simd.bits_of(reals) // 8
    scratch = address + JOB_BYTES
    # The work area lies between the tiles, so that they do not share their cache sets.
    psi = scratch + LANES_BYTES
    work = psi + (size * 2 << job.block_bits)
    tables = work + 2 * MAX_TERMS * size
    table, cotangent = TABLE_SIZE * size, work + (WORK_VECTORS + 1) * size
    matrix = cotangent + (size * 2 << job.block_bits)
    ahead = matrix + 2 * _MATRIX_VECTORS * size
    return Tile(
        job=job,
        lanes=simd.record(scratch, _LANES),
        units=pointer(scratch + _UNITS, 0),
        rows=pointer(scratch + _ROWS, 0),
        origins=pointer(scratch + _ORIGINS, 0),
        psi=pointer(psi, reals),
        cotangent=pointer(cotangent, reals),
        bases=pointer(tables + 4 * table, integers),
        term_angles=pointer(work, integers),
        term_sums=pointer(work + MAX_TERMS * size, reals),
        angles=pointer(tables, integers),
        cos=pointer(tables + table, reals),
        sin=pointer(tables + 2 * table, reals),
        weights=pointer(tables + 3 * table, reals),
        ahead=pointer(ahead, 0),
        matrix=pointer(matrix, reals),
        staging=pointer(ahead + (16 << job.block_bits) + _SPARE_BYTES, reals),
    )


def term_at(job: Any, index: int) -> Any:
    return simd.record(job.terms + index * _TERM_BYTES, TERM)


@inlined
def amplitude_bytes(tile: Any) -> int:
    return int(simd.width_of(tile.psi[0]) * simd.bits_of(tile.psi[0]) // 4)


@inlined
def fetch_ahead(tile: Any, fetched: int, wanted: int, count: int) -> int:
    """Prefetch a few of the next round's lines, so that they arrive during the arithmetic."""
    if fetched >= wanted:
        return fetched
    for index in range(count):
        line = pointer(tile.ahead[fetched + index], tile.psi[0])
        simd.prefetch(line)
        simd.prefetch(simd.shifted(line, 1))
    return fetched + count


@inlined
def signed(tile: Any, term: Any, vector: Any) -> Any:
    """`vector`, negated in the lanes whose base makes the term's sign negative."""
    return where(parity(tile.bases[0] & term.sign), negated(vector), vector)


@routine
def angle_of(tile: Any, term: Any) -> Any:
    """The term's angle in each lane. One that is not finite turns that lane's state to NaN."""
    job, angle = tile.job, splat(0, tile.bases[0])
    real, width = scalars(tile.psi)[0], width_of(angle)
    bits, turns = simd.bits_of(angle), term.offset
    if term.source == SHARED:
        turns += term.scale * pointer(job.shared, real)[term.slot]
    if term.source != PER_SAMPLE and math.isfinite(turns):
        return signed(tile, term, splat(fixed_point(turns, bits), angle))
    for lane in range(width):
        if term.source == PER_SAMPLE:
            parameter = pointer(job.per_sample, real)[tile.rows[lane] * job.columns + term.slot]
            turns = term.offset + term.scale * parameter
        if math.isfinite(turns):
            angle = simd.with_lane(angle, lane, fixed_point(turns, bits))
            continue
        for index in range(2 << job.block_bits):
            scalars(tile.psi)[index * width + lane] = math.nan
        if term.source == PER_SAMPLE:
            job.first_bad = min(job.first_bad, tile.rows[lane])
    return signed(tile, term, angle)


@routine
def radians_of(tile: Any, term: Any) -> Any:
    """The term's angle in each lane, in radians: with no sign, and not reduced to one turn."""
    job, real = tile.job, scalars(tile.psi)[0]
    offset, scale = term.offset * math.tau, term.scale * math.tau
    if term.source == SHARED:
        offset += scale * pointer(job.shared, real)[term.slot]
    value = splat(offset, tile.cos[0])
    for lane in range(width_of(value) if term.source == PER_SAMPLE else 0):
        parameter = pointer(job.per_sample, real)[tile.rows[lane] * job.columns + term.slot]
        value = simd.with_lane(value, lane, offset + scale * parameter)
        if not math.isfinite(parameter):
            job.first_bad = min(job.first_bad, tile.rows[lane])
    return value


@inlined
def unit_sums(tile: Any, lane: int) -> Any:
    return simd.shifted(pointer(tile.job.unit_sums, 0.0), tile.units[lane] * tile.job.unit_width)


@inlined
def ticket_sums(job: Any) -> Any:
    return simd.shifted(pointer(job.ticket_sums, 0.0), job.ticket * job.ticket_width)


@routine
def add_to_units(tile: Any, slot: int, vector: Any, scale: float) -> None:
    for lane in range(tile.lanes.valid):
        unit_sums(tile, lane)[slot] += scale * simd.lane_of(vector, lane)


@routine
def add_gradient(tile: Any, term: Any, by_angle: Any) -> None:
    """Add to the term's sink, by the chain rule, given the gradient by its angle in radians."""
    job, scale, by_angle = tile.job, term.scale * math.tau, signed(tile, term, by_angle)
    if term.sink == SHARED:
        for lane in range(tile.lanes.valid, width_of(by_angle)):
            by_angle = simd.with_lane(by_angle, lane, 0.0)
        total = simd.total(simd.convert(by_angle, 0.0))
        ticket_sums(job)[term.sink_slot] += scale * total
    elif term.sink == PER_SAMPLE:
        add_to_units(tile, term.sink_slot, by_angle, scale)


@routine
def selector_bits(tile: Any, step: Any) -> Any:
    """Each lane's selector bits at amplitude 0 of its block."""
    bits = splat(0, tile.bases[0])
    for index in range(step.selectors):
        term = term_at(tile.job, step.first + step.length + index)
        bits = bits ^ ((parity(tile.bases[0] & term.sign) ^ term.inverted) << index)
    return bits


@routine
def clear_idle(tile: Any, step: Any, table: Any, start: int, count: int) -> None:
    """Clear table[j] where a selector is not 0 at amplitude start + j."""
    idle, walk = selector_bits(tile, step), simd.shifted(pointer(tile.job.walks, 0), step.walk)
    for index in range(step.selectors):
        term = term_at(tile.job, step.first + step.length + index)
        idle = idle ^ (parity(start & term.local) << index)
    for j in range(count):
        table[j] = where(idle, splat(0, table[j]), table[j])
        idle = idle ^ (walk[simd.trailing_zeros(j + 1)] >> 32)
