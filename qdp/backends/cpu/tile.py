"""A pass's job, and the tile on which one thread works.

Each sample's blocks are split into `slices` parts, and one such part is a *unit*. A tile takes a
*group* of units, one in each lane, and one block of each in a *round*. So small states have samples
in the lanes, and large ones have blocks in them. The steps see only the signs that each lane's base
gives. Spare lanes repeat earlier ones, and are left out of every sum.

Where states are small, a tile holds a *stack* of full groups, one after another. A step that is the
same for every sample takes them all as one larger block, and so is set up only once.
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
    (groups, unit_width, lanes), for values or per-sample gradients, and `ticket_sums` is (tickets,
    ticket_width), for shared gradients. Where a unit is a sample, the last pass copies its sums to
    `unit_results`. If that is also the first, `unit_sums` has only one stack for each ticket.

    `as_tiles` has a bit for each of the four sources and targets, which is set where that holds
    whole tiles and not states.
    """

    _fields_ = (
        *integer_fields(f"{JOB_HEAD} cancelled backward is_first"),
        *integer_fields("steps step_kernels step_count terms walks"),
        *integer_fields("num_qubits block_bits stack_bits rows slices groups_per_ticket"),
        *integer_fields("shared per_sample columns outputs grad_values"),
        *integer_fields("source target cotangent_source cotangent_target as_tiles"),
        *integer_fields("unit_sums unit_width unit_results ticket_sums ticket_width"),
        *integer_fields("staging_bytes spare_tile_bytes encoder"),
        ("encoder_job", EncodeJob),
    )


PASS_JOB = np.dtype([(name, np.int64) for name, *_ in PassJob._fields_[:-1]])
_TERM_BYTES = TERM.itemsize


MOST_STACK_BITS = 4


class Lanes(ctypes.Structure):
    """What a thread's lanes are working on, for each group of the stack. `origins` is
    (row << num_qubits) | base, and `sums` the address of the first group's unit sums.

    In the next round each base is XORed with `next_base`, which is 0 if this is the last. That
    round will load `wanted` lines, of which `fetched` have been prefetched.
    """

    _fields_ = (
        *integer_fields("valid stack_bits sums step next_base fetched wanted"),
        ("rows", ctypes.c_int64 * (16 << MOST_STACK_BITS)),
        ("origins", ctypes.c_int64 * (16 << MOST_STACK_BITS)),
    )


# Diagonals are expanded, and projected on their terms, this many amplitudes at a time.
TABLE_SIZE = 64
LANES_BYTES = -(-ctypes.sizeof(Lanes) // 128) * 128
_SPARE_BYTES = 64  # `fetch_ahead` may read a few addresses too many, which does no harm.
# Beside the two tiles: the bases, `owed`, a value and a sum for each term, and four tables.
WORK_VECTORS = 2 + 2 * MAX_TERMS + 4 * TABLE_SIZE
_MATRIX_VECTORS = 2 << 2 * MAX_DENSE_WIRES
_LANES = np.dtype([(name, np.int64) for name, kind in Lanes._fields_ if kind is ctypes.c_int64])
_ROWS, _ORIGINS = Lanes.rows.offset, Lanes.origins.offset


class Tile(NamedTuple):
    job: Any
    lanes: Any
    bits: Any  # Of the block, or of the stack where a step takes it whole.
    unit_sums: Any
    rows: Any
    origins: Any
    psi: Any
    cotangent: Any
    bases: Any  # One integer vector.
    owed: Any  # One vector: the factor that both tiles lack (see rotations.py).
    term_angles: Any  # Integer vectors.
    term_sums: Any
    angles: Any  # A table of integer vectors.
    cos: Any
    sin: Any
    weights: Any
    ahead: Any  # The addresses of the lines that the next round will load.
    matrix: Any  # Room for the largest matrix, and then for its gradient.
    staging: Any  # Work area for reals.py, of `staging_bytes`. The spare tiles follow.


def scratch_bytes(tile_bits: int, vector_bytes: int) -> int:
    """What one thread needs, but for its staging and spare tiles."""
    vectors = WORK_VECTORS + (4 << tile_bits) + 2 * _MATRIX_VECTORS
    return LANES_BYTES + vectors * vector_bytes + (16 << tile_bits) + _SPARE_BYTES


def lay_out(address: int, reals: Any, integers: Any) -> Any:
    job, size = simd.record(address, PASS_JOB), width_of(reals) * simd.bits_of(reals) // 8
    scratch = address + JOB_BYTES
    # The work area lies between the tiles, so that they do not share their cache sets.
    psi = scratch + LANES_BYTES
    lanes, tile_bytes = simd.record(scratch, _LANES), size * 2 << job.block_bits + job.stack_bits
    work = psi + tile_bytes
    tables = work + 2 * MAX_TERMS * size
    table, cotangent = TABLE_SIZE * size, work + WORK_VECTORS * size
    matrix = cotangent + tile_bytes
    ahead = matrix + 2 * _MATRIX_VECTORS * size
    return Tile(
        job=job,
        lanes=lanes,
        bits=job.block_bits,
        unit_sums=pointer(lanes.sums, 0.0),
        rows=pointer(scratch + _ROWS, 0),
        origins=pointer(scratch + _ORIGINS, 0),
        psi=pointer(psi, reals),
        cotangent=pointer(cotangent, reals),
        bases=pointer(tables + 4 * table, integers),
        owed=pointer(tables + 4 * table + size, reals),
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


def part_of_stack(tile: Any, group: Any, bits: Any) -> Any:
    """The tile from that group on, for so many bits."""
    width, first = width_of(tile.psi), 2 * group << tile.job.block_bits
    return tile._replace(
        bits=bits,
        unit_sums=tile.unit_sums + group * width * tile.job.unit_width,
        rows=tile.rows + group * width,
        origins=tile.origins + group * width,
        psi=tile.psi + first,
        cotangent=tile.cotangent + first,
    )


def term_at(job: Any, index: int) -> Any:
    return simd.record(job.terms + index * _TERM_BYTES, TERM)


@routine
def is_common(tile: Any, step: Any) -> bool:
    """Whether the step has no controls, and neither reads nor gives anything of one sample."""
    is_own = step.is_per_sample | step.selectors != 0
    for term in range(step.first, step.first + step.length * step.has_sinks):
        is_own |= term_at(tile.job, term).sink == PER_SAMPLE
    return not is_own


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


def of_each_row(tile: Any, table: Any, columns: Any, slot: Any) -> Any:
    """In each lane, that slot of its row."""
    found = simd.zeros(table[0], width_of(tile.psi))
    for lane in range(width_of(found)):
        found = simd.with_lane(found, lane, (table + slot)[tile.rows[lane] * columns])
    return found


def _own_parameters(tile: Any, term: Any) -> Any:
    table = pointer(tile.job.per_sample, scalars(tile.psi)[0])
    return simd.convert(of_each_row(tile, table, tile.job.columns, term.slot), 0.0)


@routine
def _spoil(tile: Any, term: Any, turns: Any) -> None:
    """Turns the state to NaN in the lanes whose angle is not finite."""
    for lane in range(width_of(turns)):
        if math.isfinite(simd.lane_of(turns, lane)):
            continue
        for index in range(2 << tile.bits):
            scalars(tile.psi)[index * width_of(turns) + lane] = math.nan
        if term.source == PER_SAMPLE:
            tile.job.first_bad = min(tile.job.first_bad, tile.rows[lane])


@routine
def angle_of(tile: Any, term: Any) -> Any:
    """The term's angle in each lane. One that is not finite turns that lane's state to NaN."""
    like, turns = tile.bases[0], term.offset
    if term.source == SHARED:
        turns += term.scale * pointer(tile.job.shared, scalars(tile.psi)[0])[term.slot]
    if term.source != PER_SAMPLE and math.isfinite(turns):
        return signed(tile, term, splat(fixed_point(turns, simd.bits_of(like)), like))
    each = splat(turns, simd.zeros(0.0, width_of(like)))
    if term.source == PER_SAMPLE:
        each = each + term.scale * _own_parameters(tile, term)
    if not simd.all_finite(each):
        _spoil(tile, term, each)
        each = where(math.isfinite(each), each, 0.0)
    return signed(tile, term, splat(fixed_point(each, simd.bits_of(like)), like))


@routine
def radians_of(tile: Any, term: Any) -> Any:
    """The term's angle in each lane, in radians: with no sign, and not reduced to one turn."""
    job, offset, scale = tile.job, term.offset * math.tau, term.scale * math.tau
    if term.source == SHARED:
        offset += scale * pointer(job.shared, scalars(tile.psi)[0])[term.slot]
    if term.source != PER_SAMPLE:
        return splat(offset, tile.cos[0])
    own = _own_parameters(tile, term)
    for lane in range(0 if simd.all_finite(own) else width_of(own)):
        if not math.isfinite(simd.lane_of(own, lane)):
            job.first_bad = min(job.first_bad, tile.rows[lane])
    return splat(offset + scale * own, tile.cos[0])


@inlined
def ticket_sums(job: Any) -> Any:
    return simd.shifted(pointer(job.ticket_sums, 0.0), job.ticket * job.ticket_width)


@inlined
def add_to_units(tile: Any, slot: int, vector: Any, scale: float) -> None:
    place, added = slot * width_of(vector), simd.convert(vector, 0.0) * scale
    simd.store(tile.unit_sums, place, simd.load(tile.unit_sums, place, added) + added)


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


@inlined
def add_gradients(tile: Any, step: Any, owed: Any) -> None:
    """Those in `term_sums`. Each is a product of the two tiles, which both lacked `owed`."""
    for index in range(step.length):
        gradient = tile.term_sums[index] * (owed * owed)
        add_gradient(tile, term_at(tile.job, step.first + index), gradient)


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
