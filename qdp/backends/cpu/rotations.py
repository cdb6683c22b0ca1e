"""The ROTATE and CONTROLLED steps (see backends/plan.py), forward and backward."""

from typing import Any

import numpy as np

from qdp.backends.cpu.angles import cos_sin
from qdp.backends.cpu.butterflies import rotate, unrotate
from qdp.backends.cpu.tile import (
    add_gradient,
    amplitude_bytes,
    angle_of,
    fetch_ahead,
    selector_bits,
    term_at,
)
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import negated, pointer, scalars, splat, trailing_zeros, where


@inlined
def _visits(tile: Any, step: Any) -> int:
    return int(1 << (tile.job.block_bits - step.length - step.run_bits))


@inlined
def _sweep(tile: Any, walk: Any, visits: int, start: int, flips: Any, turns: Any) -> None:
    psi, size = tile.psi, amplitude_bytes(tile)
    fetched, wanted = tile.lanes.fetched, tile.lanes.wanted
    for group in range(1 << tile.bits - tile.job.block_bits):
        offset = start + (group * size << tile.job.block_bits)
        for visited in range(1, 1 + visits):
            fetched = fetch_ahead(tile, fetched, wanted, 1 if len(flips) < 3 else 2)
            rotate(psi, offset, flips, turns)
            offset ^= walk[trailing_zeros(visited)] * size
    tile.lanes.fetched = fetched


@inlined
def _sweep_back(
    tile: Any, walk: Any, visits: int, start: int, flips: Any, turns: Any, sums: Any
) -> Any:
    psi, cotangent, size = tile.psi, tile.cotangent, amplitude_bytes(tile)
    fetched, wanted = tile.lanes.fetched, tile.lanes.wanted
    for group in range(1 << tile.bits - tile.job.block_bits):
        offset = start + (group * size << tile.job.block_bits)
        for visited in range(1, 1 + visits):
            fetched = fetch_ahead(tile, fetched, wanted, 1 if len(flips) < 3 else 3)
            sums = unrotate(psi, cotangent, offset, flips, turns, sums)
            offset ^= walk[trailing_zeros(visited)] * size
    tile.lanes.fetched = fetched
    return sums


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
        idle = at_origin ^ (place >> 32)
        turns = ((where(idle, one, cos), where(idle, zero, sin)),)
        offset = np.int32(place) * size
        if simd.all_set(idle):
            pass
        elif backward:
            (gradient,) = unrotate(psi, tile.cotangent, offset, flips, turns, (zero,))
            total = total + where(idle, zero, gradient)
        else:
            rotate(psi, offset, flips, turns)
        place ^= walk[trailing_zeros(visited)]
    if backward:
        add_gradient(tile, term, total)


@routine
def _sweep_singly(tile: Any, step: Any, walk: Any, backward: bool) -> None:
    size, visits = amplitude_bytes(tile), _visits(tile, step)
    flips = (step.flip0 * size, step.flip1 * size, step.flip2 * size)
    for index in range(step.length):
        flip, turn = (flips[index],), ((tile.cos[index], tile.sin[index]),)
        sums = (splat(0, tile.cos[0]),)
        for corner in range(1 << step.length):
            if corner >> index & 1:
                continue
            start = (
                flips[0] * (corner & 1) ^ flips[1] * (corner >> 1 & 1) ^ flips[2] * (corner >> 2)
            )
            if backward:
                sums = _sweep_back(tile, walk, visits, start, flip, turn, sums)
            else:
                _sweep(tile, walk, visits, start, flip, turn)
        tile.term_sums[index] = sums[0]


@inlined
def _sweep_together(tile: Any, step: Any, walk: Any, backward: bool) -> None:
    cos, sin, sums, size = tile.cos, tile.sin, tile.term_sums, amplitude_bytes(tile)
    last, visits = step.length - 1, _visits(tile, step)
    for index in range(last):
        sin[index] = sin[index] / cos[index]
        cos[last], sin[last] = cos[last] * cos[index], sin[last] * cos[index]
    f0, f1, f2 = step.flip0 * size, step.flip1 * size, step.flip2 * size
    t0, t1, t2, zero = (cos[0], sin[0]), (cos[1], sin[1]), (cos[2], sin[2]), splat(0, cos[0])
    if not backward and last == 2:
        _sweep(tile, walk, visits, 0, (f0, f1, f2), (t0, t1, t2))
    elif not backward:
        _sweep(tile, walk, visits, 0, (f0, f1), (t0, t1))
    elif last == 2:
        zeros = zero, zero, zero
        sums[0], sums[1], sums[2] = _sweep_back(
            tile, walk, visits, 0, (f0, f1, f2), (t0, t1, t2), zeros
        )
    else:
        sums[0], sums[1] = _sweep_back(tile, walk, visits, 0, (f0, f1), (t0, t1), (zero, zero))


@routine
def apply_rotations(tile: Any, step: Any, backward: bool) -> None:
    job, cos, sin = tile.job, tile.cos, tile.sin
    for index in range(step.length):
        angle = angle_of(tile, term_at(job, step.first + index))
        cos[index], sin[index] = cos_sin(negated(angle) if backward else angle, scalars(cos)[0])
    walk = simd.shifted(pointer(job.walks, 0), step.walk)
    # Until the last rotation, values lack the earlier cosines, and must not overflow for that.
    deferred = cos[0] * cos[1] if step.length == 3 else cos[0]
    least = 1e-6 if simd.bits_of(deferred) == 32 else 1e-30
    if step.length == 1 or simd.any_below(deferred * deferred, least * least):
        _sweep_singly(tile, step, walk, backward)
    else:
        _sweep_together(tile, step, walk, backward)
    for index in range(step.length if backward and step.has_sinks else 0):
        add_gradient(tile, term_at(job, step.first + index), tile.term_sums[index])
