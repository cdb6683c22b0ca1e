"""The ROTATE and CONTROLLED steps (see backends/plan.py), forward and backward.

A rotation is its cosine times a matrix of ones and tangents. A ROTATE step applies the matrices,
and then all its cosines at once. Or it leaves them *owed*, for a later one to pay: if only PHASE
steps come between, and if the values, which grow without the cosines, stay far from overflow.
"""

from typing import Any

import numpy as np

from qdp.backends.cpu.angles import cos_sin
from qdp.backends.cpu.butterflies import (
    corners_of,
    loaded,
    places_of,
    rotate,
    turn_pair,
    unturn_pair,
    with_gradients,
)
from qdp.backends.cpu.tile import (
    add_gradient,
    add_gradients,
    amplitude_bytes,
    angle_of,
    fetch_ahead,
    is_common,
    selector_bits,
    term_at,
)
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import negated, pointer, scalars, splat, trailing_zeros, where
from qdp.backends.plan import PHASE, ROTATE, STEP

_STEP_BYTES = STEP.itemsize
_LEAST_COSINES, _LEAST_OWED = 1e-6, 1e-3  # So no value grows more than 1e9 times.


def most_rotations(vector_bits: int) -> int:
    """In one step. The 16 values of four need more than 16 registers, which AVX-512 surely has."""
    return 4 if vector_bits == 512 else 3


def _variants(vector: Any) -> tuple[tuple[int, bool], ...]:
    """Each number of rotations, and whether it pays. More variants would be slower to compile."""
    most = most_rotations(simd.width_of(vector) * simd.bits_of(vector))
    return (3, False), *((count, True) for count in range(2, most + 1))


@routine
def apply_controlled(tile: Any, step: Any, backward: bool) -> None:
    """In the lanes where a control does not hold, the turn is by zero."""
    psi, size, place, term = tile.psi, amplitude_bytes(tile), 0, term_at(tile.job, step.first)
    angle, flips = angle_of(tile, term), (step.flip0 * size,)
    cos, sin = cos_sin(negated(angle) if backward else angle, scalars(psi)[0])
    walk = simd.shifted(pointer(tile.job.walks, 0), step.walk)
    zero, one = splat(0, cos), splat(1, cos)
    at_origin = selector_bits(tile, step)
    total = zero
    for visited in range(1, 1 + (1 << (tile.job.block_bits - 1))):
        idle, corners = at_origin ^ (place >> 32), corners_of(np.int32(place) * size, flips)
        own_cos, own_sin = where(idle, one, cos), where(idle, zero, sin)
        if simd.all_set(idle):
            pass
        elif backward:
            gradient = unturn_pair(psi, tile.cotangent, corners, own_cos, own_sin)
            total = total + where(idle, zero, gradient)
        else:
            turn_pair(psi, corners, own_cos, own_sin)
        place ^= walk[trailing_zeros(visited)]
    if backward:
        add_gradient(tile, term, total)


@inlined
def _flips(tile: Any, step: Any) -> Any:
    size = amplitude_bytes(tile)
    return step.flip0 * size, step.flip1 * size, step.flip2 * size, step.flip3 * size


@inlined
def _visits(tile: Any, step: Any) -> int:
    return int(1 << (tile.job.block_bits - step.length - step.run_bits))


@inlined
def _sweep_pairs(tile: Any, step: Any, start: int, index: int, backward: bool) -> None:
    psi, lam, size, total = tile.psi, tile.cotangent, amplitude_bytes(tile), tile.term_sums[index]
    walk, flip = simd.shifted(pointer(tile.job.walks, 0), step.walk), _flips(tile, step)[index]
    cos, sin, fetched, wanted = (
        tile.cos[index],
        tile.sin[index],
        tile.lanes.fetched,
        tile.lanes.wanted,
    )
    for group in range(1 << tile.bits - tile.job.block_bits):
        offset = start + (group * size << tile.job.block_bits)
        for visited in range(1, 1 + _visits(tile, step)):
            fetched = fetch_ahead(tile, fetched, wanted, 1)
            if backward:
                total = total + unturn_pair(psi, lam, (offset, offset ^ flip), cos, sin)
            else:
                turn_pair(psi, (offset, offset ^ flip), cos, sin)
            offset ^= walk[trailing_zeros(visited)] * size
    tile.lanes.fetched, tile.term_sums[index] = fetched, total


@routine
def _sweep_singly(tile: Any, step: Any, backward: bool) -> None:
    """For a lone rotation, or where a cosine is nearly 0. The last pays what is owed."""
    flips, last, owed = _flips(tile, step), step.length - 1, tile.owed[0]
    tile.cos[last], tile.sin[last] = tile.cos[last] * owed, tile.sin[last] * owed
    for index in range(step.length):
        tile.term_sums[index] = splat(0, owed)
        for corner in range(1 << step.length):
            start = 0
            for bit in range(step.length):
                start ^= flips[bit] * (corner >> bit & 1)
            if not corner >> index & 1:
                _sweep_pairs(tile, step, start, index, backward)


def _first(items: Any, count: int) -> tuple[Any, ...]:
    return tuple(items[index] for index in range(count))


def _keep(table: Any, values: Any) -> None:
    for index, value in enumerate(values):
        table[index] = value


@inlined
def _sweep(tile: Any, step: Any, count: int, backward: bool, factor: Any) -> None:
    """`count` and `backward` are constants. The tangents are in `tile.sin`."""
    size, flips, tangents = (
        amplitude_bytes(tile),
        _first(_flips(tile, step), count),
        _first(tile.sin, count),
    )
    walk, visits = simd.shifted(pointer(tile.job.walks, 0), step.walk), _visits(tile, step)
    sums, fetched, wanted = (splat(0, tile.sin[0]),) * count, tile.lanes.fetched, tile.lanes.wanted
    for group in range(1 << tile.bits - tile.job.block_bits):
        offset = group * size << tile.job.block_bits
        for visited in range(1, 1 + visits):
            fetched = fetch_ahead(tile, fetched, wanted, (2 + backward << count) // 8)
            corners = corners_of(offset, flips)
            for part in (0, 1):
                psi, lam = simd.shifted(tile.psi, part), simd.shifted(tile.cotangent, part)
                if backward:
                    state = loaded(places_of(psi, corners, 0))
                    sums = with_gradients(sums, state, places_of(lam, corners, 0))
                rotate(psi, corners, tangents, factor)
                if backward:
                    rotate(lam, corners, tangents, factor)
            offset ^= walk[trailing_zeros(visited)] * size
    tile.lanes.fetched = fetched
    if backward:
        _keep(tile.term_sums, sums)


@routine
def _may_owe(tile: Any) -> bool:
    """Whether a later ROTATE step could pay. A stack's groups must all owe the same."""
    job, here = tile.job, tile.lanes.step
    for address in range(here, job.steps + job.step_count * _STEP_BYTES, _STEP_BYTES):
        step = simd.record(address, STEP)
        if (step.kind != ROTATE and step.kind != PHASE) or (
            tile.lanes.stack_bits and not is_common(tile, step)
        ):
            return False
        if step.kind == ROTATE and address != here:
            return True
    return False


@inlined
def _is_below(factor: Any, least: float) -> Any:
    return simd.any_below(factor * factor, least * least)


@routine
def apply_rotations(tile: Any, step: Any, backward: bool) -> None:
    job, cos, sin, before = tile.job, tile.cos, tile.sin, tile.owed[0]
    cosines, pays = splat(1, before), True
    for index in range(step.length):
        angle = angle_of(tile, term_at(job, step.first + index))
        cos[index], sin[index] = cos_sin(negated(angle) if backward else angle, scalars(cos)[0])
        cosines = cosines * cos[index]
    if step.length == 1 or _is_below(cosines, _LEAST_COSINES):
        _sweep_singly(tile, step, backward)
    else:
        for index in range(step.length):
            sin[index] = sin[index] / cos[index]
        tile.owed[0] = before * cosines
        pays = step.length != 3 or _is_below(tile.owed[0], _LEAST_OWED) or not _may_owe(tile)
        for count, with_factor in _variants(before):
            if step.length == count and pays == with_factor:
                factor = tile.owed[0] if with_factor else None
                if backward:
                    _sweep(tile, step, count, True, factor)
                else:
                    _sweep(tile, step, count, False, factor)
    if pays:
        tile.owed[0] = splat(1, before)
    if backward and step.has_sinks:
        add_gradients(tile, step, before)
