"""Moving amplitudes between the states in memory and a tile.

Where a block is a whole state, each lane reads its own run of neighbours, and a transposition turns
the runs into vectors. States that only other passes will read stay laid out as tiles.

Other blocks may be any subspace, so that no two of their amplitudes need be neighbours. But a
*line*, as many neighbours as there are lanes, always belongs to one tile: the lanes take the blocks
that differ in the lowest bits. So a line is shuffled into one vector. If `depth` of the block's
directions lie within a line, that many stages of a transposition follow.
"""

from typing import Any

from qdp.backends.cpu.butterflies import loaded, pairs, put
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.language.values import shuffled
from qdp.backends.native.simd import (
    load,
    permuted,
    pointer,
    scalars,
    shifted,
    splat,
    store,
    trailing_zeros,
    width_of,
)


def _exchanged(vectors: Any, row_bit: int, lane_bit: int) -> tuple[Any, ...]:
    """One stage of a transposition: swaps a bit of the row number with a bit of the lane's."""
    rows, width, size = list(vectors), len(vectors), 1 << lane_bit
    lows = [lane + width - size if lane & size else lane for lane in range(width)]
    for low, high in pairs(width, row_bit):
        a, b = rows[low], rows[high]
        rows[low], rows[high] = shuffled(a, b, lows), shuffled(a, b, [n + size for n in lows])
    return tuple(rows)


def _transposed(rows: Any) -> Any:
    for bit in reversed(range(trailing_zeros(len(rows)))):
        rows = _exchanged(rows, bit, bit)
    return rows


def _gather(tile: Any, states: Any, origins: Any, index: Any) -> None:
    """Loads width / 2 neighbouring amplitudes of every lane, from origins[lane] + index on."""
    lanes = range(width_of(tile))
    rows = [load(states, 2 * (origins[lane] + index), tile) for lane in lanes]
    put([tile + lane for lane in lanes], _transposed(rows))


def _scatter(tile: Any, states: Any, origins: Any, index: Any) -> None:
    places = [2 * (origins[lane] + index) for lane in range(width_of(tile))]
    rows = _transposed([tile[lane] for lane in range(len(places))])
    for place, row in zip(places, rows, strict=True):
        store(states, place, row)


@inlined
def _is_missing(tile: Any, vectors: Any, address: int, loading: bool) -> bool:
    """A missing source is all zeros, and a missing target is not written."""
    for index in range(2 << tile.job.block_bits if loading and not address else 0):
        vectors[index] = splat(0, vectors[0])
    return not address


@routine
def move_states(tile: Any, vectors: Any, address: int, loading: bool) -> None:
    if _is_missing(tile, vectors, address, loading):
        return
    width, states = width_of(vectors[0]), pointer(address, scalars(vectors)[0])
    is_cotangent = simd.address_of(vectors) == simd.address_of(tile.cotangent)
    if tile.job.as_tiles >> (2 * is_cotangent + (not loading)) & 1:
        kept = pointer(simd.address_of(shifted(states, 2 * tile.origins[0])), vectors[0])
        source, target = (kept, vectors) if loading else (vectors, kept)
        for index in range(2 << tile.job.block_bits):
            target[index] = source[index]
        return
    for first in range(0, 2 << tile.job.block_bits, width):
        if loading:
            _gather(shifted(vectors, first), states, tile.origins, first // 2)
        else:
            _scatter(shifted(vectors, first), states, tile.origins, first // 2)


def _write_square(tile: Any, results: Any, first: Any) -> None:
    """As many slots of each lane's sums as there are lanes."""
    width = width_of(tile.psi)
    slots = [load(tile.unit_sums, (first + n) * width, tile.psi) for n in range(width)]
    for lane, row in enumerate(_transposed(slots)):
        store(results, lane * tile.job.unit_width + first, row)


@routine
def write_sums(tile: Any) -> None:
    width, count = width_of(tile.psi), tile.job.unit_width
    results = shifted(pointer(tile.job.unit_results, scalars(tile.psi)[0]), tile.rows[0] * count)
    in_squares = count & -width if tile.lanes.valid == width else 0
    for first in range(0, in_squares, width):
        _write_square(tile, results, first)
    for slot in range(in_squares, count):
        for lane in range(tile.lanes.valid):
            results[lane * count + slot] = tile.unit_sums[slot * width + lane]


def _every_other(vectors: Any) -> list[Any]:
    return [vectors + 2 * row for row in range(width_of(vectors))]


@inlined
def _exchange(vectors: Any, depth: Any) -> None:
    """In `width` amplitudes, swap `depth` low bits of their numbers with the lanes' high bits."""
    bits = trailing_zeros(width_of(vectors))
    for part in range(2):
        places = _every_other(shifted(vectors, part))
        rows = tuple(loaded(places))
        for stage in tuple(range(bits)):
            rows = _exchanged(rows, stage, bits - 1 - stage)
            if depth == stage + 1:
                put(places, rows)
                break


def _read_line(amplitude: Any, line: Any, order: Any) -> None:
    """Lane t of the amplitude is line[order[t]]."""
    width = width_of(line)
    a, b = (load(scalars(line), start, line) for start in (0, width))
    parts = [permuted(shuffled(a, b, range(n, 2 * width, 2)), order) for n in range(2)]
    put([amplitude, amplitude + 1], parts)


def _write_line(amplitude: Any, line: Any, order: Any) -> None:
    """line[t] is lane order[t] of the amplitude."""
    width, (a, b) = width_of(line), (permuted(amplitude[part], order) for part in range(2))
    mixed = [lane + part * width for lane in range(width) for part in range(2)]
    for start in 0, width:
        store(scalars(line), start, shuffled(a, b, mixed[start : start + width]))


@inlined
def _direction(walk: Any, bit: int) -> int:
    return int(walk[bit] ^ (walk[bit - 1] if bit else 0))


@routine
def _plan_lines(tile: Any, places: Any, order: Any, loading: bool) -> int:
    """For the first `width` amplitudes: where each one's line is, and the order within a line."""
    walk, width = pointer(tile.job.walks, 0), width_of(tile.psi[0])
    outside, bits, depth = shifted(walk, tile.job.block_bits + 1), trailing_zeros(width), 0
    while depth < bits and _direction(walk, depth) < width:
        depth += 1
    for number in range(width):
        lane = place = within = 0
        for bit in range(bits):
            is_set, mirrored = number >> bit & 1, bits - 1 - bit
            if bit < depth:
                lane |= is_set << mirrored
            else:
                place ^= is_set * _direction(walk, bit)
            within ^= is_set * (_direction(walk, mirrored) if mirrored < depth else outside[bit])
        places[number] = tile.origins[lane] ^ place
        order[number if loading else within] = within if loading else number
    return depth


@routine
def move_blocks(tile: Any, vectors: Any, address: int, loading: bool) -> None:
    if _is_missing(tile, vectors, address, loading):
        return
    width, places = width_of(vectors[0]), pointer(simd.address_of(tile.cos), 0)
    depth = _plan_lines(tile, places, scalars(tile.angles), loading)
    order, bits, lines = tile.angles[0], trailing_zeros(width), pointer(address, vectors[0])
    walk, here = shifted(pointer(tile.job.walks, 0), bits), 0
    groups = 1 << tile.job.block_bits - bits
    upcoming, next_base = shifted(tile.ahead, tile.lanes.wanted), tile.lanes.next_base
    if loading and next_base:
        tile.lanes.wanted += width * groups
    for group in range(groups):
        there = here ^ walk[trailing_zeros(group + 1)] ^ walk[-1] if group + 1 < groups else here
        amplitudes = shifted(vectors, 2 * width * group)
        if depth and not loading:
            _exchange(amplitudes, depth)
        for number in range(width):
            # The hardware cannot guess these addresses.
            ahead = shifted(lines, 2 * ((places[number] ^ there) >> bits))
            simd.prefetch(ahead)
            simd.prefetch(shifted(ahead, 1))
            place, amplitude = places[number] ^ here, shifted(amplitudes, 2 * number)
            line, skew = shifted(lines, 2 * (place >> bits)), place & width - 1
            if loading:
                _read_line(amplitude, line, order ^ skew)
                later = shifted(lines, 2 * ((place ^ next_base) >> bits))
                upcoming[width * group + number] = simd.address_of(later)
            else:
                _write_line(amplitude, line, order ^ scalars(tile.angles)[skew])
        if depth and loading:
            _exchange(amplitudes, depth)
        here = there
