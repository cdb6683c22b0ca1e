"""Moving amplitudes between the states in memory and a tile.

Where a block is a whole state, each lane reads its own run of neighbours, and a transposition turns
the runs into vectors. States that only other passes will read stay laid out as tiles.

Other blocks may be any subspace, so that no two of their amplitudes need be neighbours. But a
*line*, as many neighbours as there are lanes, always belongs to one tile: the lanes take the blocks
that differ in the lowest bits. So a line is shuffled into one vector. If `depth` of the block's
directions lie within a line, that many stages of a transposition follow.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qdp.backends.cpu.butterflies import pairs
from qdp.backends.native import simd
from qdp.backends.native.jit import inlined, routine
from qdp.backends.native.simd import (
    emit_permute,
    emit_shuffle,
    emit_vector_at,
    pointer,
    scalars,
    shifted,
    splat,
    trailing_zeros,
    width_of,
)


def _exchanged(builder: Any, rows: list[Any], row_bit: int, lane_bit: int) -> list[Any]:
    """One stage of a transposition: swaps a bit of the row number with a bit of the lane's."""
    rows, width, size = list(rows), len(rows), 1 << lane_bit
    lows = [lane + width - size if lane & size else lane for lane in range(width)]
    for low, high in pairs(width, row_bit):
        a, b = rows[low], rows[high]
        rows[low] = emit_shuffle(builder, a, b, lows)
        rows[high] = emit_shuffle(builder, a, b, [lane + size for lane in lows])
    return rows


def _make_transposition(to_tile: bool) -> Any:
    @intrinsic
    def transpose(_: Any, tile: Any, states: Any, origins: Any, index: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
            in_tile, in_states = [], []
            for lane in map(cgutils.intp_t, range(tile.dtype.width)):
                amplitude = builder.add(builder.load(builder.gep(args[2], [lane])), args[3])
                scalar = builder.add(amplitude, amplitude)
                in_states.append(emit_vector_at(builder, args[1], scalar, args[0].type.pointee))
                in_tile.append(builder.gep(args[0], [lane]))
            sources, targets = (in_states, in_tile) if to_tile else (in_tile, in_states)
            rows = [builder.load(place, align=1) for place in sources]
            for bit in reversed(range(len(rows).bit_length() - 1)):
                rows = _exchanged(builder, rows, bit, bit)
            for row, place in zip(rows, targets, strict=True):
                builder.store(row, place, align=1)

        return types.void(tile, states, origins, types.int64), emit

    return transpose


# Move width / 2 neighbouring amplitudes of every lane, from states[origins[lane] + index] on.
_gather, _scatter = _make_transposition(to_tile=True), _make_transposition(to_tile=False)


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


@intrinsic
def _exchange(_: Any, vectors: Any, depth: Any) -> Any:
    """In `width` amplitudes, swap `depth` low bits of their numbers with the lanes' high bits."""
    width = vectors.dtype.width
    bits = width.bit_length() - 1

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        with cgutils.for_range(builder, cgutils.intp_t(2)) as part:
            base = builder.gep(args[0], [part.index])
            places = [builder.gep(base, [cgutils.intp_t(2 * row)]) for row in range(width)]
            rows, done = [builder.load(place) for place in places], builder.append_basic_block()
            for stage in range(bits):
                rows = _exchanged(builder, rows, stage, bits - 1 - stage)
                with builder.if_then(builder.icmp_signed("==", args[1], args[1].type(stage + 1))):
                    for row, place in zip(rows, places, strict=True):
                        builder.store(row, place)
                    builder.branch(done)
            builder.branch(done)
            builder.position_at_end(done)

    return types.void(vectors, types.int64), emit


def _make_shuffle(to_tile: bool) -> Any:
    @intrinsic
    def shuffle(_: Any, amplitude: Any, line: Any, order: Any) -> Any:
        width = order.width

        def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
            in_tile, in_line = (
                [builder.gep(base, [cgutils.intp_t(n)]) for n in range(2)] for base in args[:2]
            )
            a, b = (builder.load(place, align=1) for place in (in_line if to_tile else in_tile))
            if to_tile:
                parts = [emit_shuffle(builder, a, b, range(n, 2 * width, 2)) for n in range(2)]
                parts = [emit_permute(builder, part, args[2]) for part in parts]
            else:
                a, b = (emit_permute(builder, part, args[2]) for part in (a, b))
                mixed = [lane + part * width for lane in range(width) for part in range(2)]
                parts = [emit_shuffle(builder, a, b, mixed[n : n + width]) for n in (0, width)]
            for part, place in zip(parts, in_tile if to_tile else in_line, strict=True):
                builder.store(part, place, align=1)

        return types.void(amplitude, line, order), emit

    return shuffle


# Lane t of the amplitude is line[order[t]]; line[t] is lane order[t] of the amplitude.
_read_line, _write_line = _make_shuffle(to_tile=True), _make_shuffle(to_tile=False)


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
