"""The ROTATE and CONTROLLED steps (see backends/plan.py), forward and backward."""

from typing import Any

import numpy as np

from qdp.backends.cpu import simd
from qdp.backends.cpu.angles import cos_sin
from qdp.backends.cpu.butterflies import rotate, unrotate
from qdp.backends.cpu.jit import inlined, routine
from qdp.backends.cpu.simd import negated, pointer, scalars, splat, trailing_zeros, where
from qdp.backends.cpu.tile import add_gradient, angle_of, selector_bits, term_at
from qdp.backends.plan import ROTATE


@inlined
def _amplitude_bytes(tile: Any) -> int:
    return int(simd.width_of(tile.psi[0]) * simd.bits_of(tile.psi[0]) // 4)


@inlined
def _sweep(tile: Any, walk: Any, flips: Any, turns: Any) -> None:
    psi, size, offset = tile.psi, _amplitude_bytes(tile), 0
    for visited in range(1, 1 + (1 << (tile.job.block_bits - len(flips)))):
        rotate(psi, offset, flips, turns)
        offset ^= walk[trailing_zeros(visited)] * size


@inlined
def _sweep_back(tile: Any, walk: Any, flips: Any, turns: Any, sums: Any) -> None:
    psi, cotangent, size, offset = tile.psi, tile.cotangent, _amplitude_bytes(tile), 0
    for visited in range(1, 1 + (1 << (tile.job.block_bits - len(flips)))):
        sums = unrotate(psi, cotangent, offset, flips, turns, sums)
        offset ^= walk[trailing_zeros(visited)] * size
    for index in range(len(flips)):
        tile.term_sums[index] = sums[index]


@routine
def _sweep_controlled(tile: Any, step: Any, walk: Any, backward: bool) -> None:
    """Where a control does not hold, the turn is by zero."""
    psi, size, place = tile.psi, _amplitude_bytes(tile), 0
    cos, sin, flips = tile.cos[0], tile.sin[0], (step.flip0 * size,)
    zero, one = splat(0, cos), splat(1, cos)
    at_origin = selector_bits(tile, step.first + 1, step.count - 1)
    total = zero
    for visited in range(1, 1 + (1 << (tile.job.block_bits - 1))):
        idle = at_origin ^ (place >> 32)
        turns = ((where(idle, one, cos), where(idle, zero, sin)),)
        offset = np.int32(place) * size
        if backward:
            (gradient,) = unrotate(psi, tile.cotangent, offset, flips, turns, (zero,))
            total = total + where(idle, zero, gradient)
        else:
            rotate(psi, offset, flips, turns)
        place ^= walk[trailing_zeros(visited)]
    tile.term_sums[0] = total


@routine
def apply_rotations(tile: Any, step: Any, backward: bool) -> None:
    job, cos, sin, size = tile.job, tile.cos, tile.sin, _amplitude_bytes(tile)
    count = step.count if step.kind == ROTATE else 1
    for index in range(count):
        angle = angle_of(tile, term_at(job, step.first + index))
        cos[index], sin[index] = cos_sin(negated(angle) if backward else angle, scalars(cos)[0])
    # A cosine of zero becomes one so small that no result can tell, and tangents stay in range.
    least = splat(1e-12 if simd.bits_of(cos[0]) == 32 else 1e-50, cos[0])
    for index in range(count - 1):
        factor = cos[index] + simd.with_sign_of(least, cos[index])
        sin[index] = sin[index] / factor
        cos[count - 1], sin[count - 1] = cos[count - 1] * factor, sin[count - 1] * factor
    walk = simd.shifted(pointer(job.walks, 0), step.walk)
    f0, f1, f2 = step.flip0 * size, step.flip1 * size, step.flip2 * size
    t0, t1, t2, zero = (cos[0], sin[0]), (cos[1], sin[1]), (cos[2], sin[2]), splat(0, cos[0])
    if step.kind != ROTATE:
        _sweep_controlled(tile, step, walk, backward)
    elif not backward:
        if count == 3:
            _sweep(tile, walk, (f0, f1, f2), (t0, t1, t2))
        elif count == 2:
            _sweep(tile, walk, (f0, f1), (t0, t1))
        else:
            _sweep(tile, walk, (f0,), (t0,))
    elif count == 3:
        _sweep_back(tile, walk, (f0, f1, f2), (t0, t1, t2), (zero, zero, zero))
    elif count == 2:
        _sweep_back(tile, walk, (f0, f1), (t0, t1), (zero, zero))
    else:
        _sweep_back(tile, walk, (f0,), (t0,), (zero,))
    for index in range(count if backward else 0):
        add_gradient(tile, term_at(job, step.first + index), tile.term_sums[index])
