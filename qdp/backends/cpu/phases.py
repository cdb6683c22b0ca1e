"""The PHASE step (see backends/plan.py), forward and backward.

The diagonal is never stored: it is expanded from its terms a run at a time. Where every lane has
the same diagonal, the lanes compute neighbouring entries instead of copies of one.
"""

from typing import Any

from qdp.backends.cpu.angles import cos_sin
from qdp.backends.cpu.tile import add_gradients, angle_of, clear_idle, term_at
from qdp.backends.cpu.walsh import expand, project, run_bits
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import multiply_add, negated, parity, scalars, shifted, splat, where
from qdp.backends.plan import STEP

_STEP_BYTES = STEP.itemsize


@inlined
def multiply(tile: Any, index: int, cos: Any, sin: Any) -> None:
    real, imag = tile[2 * index], tile[2 * index + 1]
    tile[2 * index] = multiply_add(negated(imag), sin, real * cos)
    tile[2 * index + 1] = multiply_add(real, sin, imag * cos)


@inlined
def _weight(psi: Any, lam: Any, j: int) -> Any:
    return multiply_add(negated(lam[2 * j]), psi[2 * j + 1], lam[2 * j + 1] * psi[2 * j])


@inlined
def turn_back(tile: Any, psi: Any, lam: Any, j: int, cos: Any, sin: Any) -> None:
    weight = _weight(psi, lam, j)
    multiply(psi, j, cos, sin)
    multiply(lam, j, cos, sin)
    tile.weights[j] = weight


@inlined
def _multiply_by_table(tile: Any, start: int, count: int, within: int, backward: bool) -> None:
    """The factors are the scalars in `cos` and `sin` from `within` on, the same in every lane."""
    psi, lam = shifted(tile.psi, 2 * start), shifted(tile.cotangent, 2 * start)
    cos, sin = shifted(scalars(tile.cos), within), shifted(scalars(tile.sin), within)
    if backward:
        for j in range(count):
            turn_back(tile, psi, lam, j, splat(cos[j], psi[0]), splat(sin[j], psi[0]))
    else:
        for j in range(count):
            multiply(psi, j, cos[j], sin[j])


@inlined
def _multiply_by_angles(tile: Any, start: int, count: int, backward: bool) -> None:
    psi, lam = shifted(tile.psi, 2 * start), shifted(tile.cotangent, 2 * start)
    for j in range(count):
        cos, sin = cos_sin(tile.angles[j], scalars(psi)[0])
        if backward:
            turn_back(tile, psi, lam, j, cos, sin)
        else:
            multiply(psi, j, cos, sin)


@routine
def apply_phases(tile: Any, step: Any, backward: bool) -> None:
    job, cos, sin = tile.job, tile.cos, tile.sin
    bits = run_bits(tile.bits)
    is_last = tile.lanes.step == job.steps + (job.step_count - 1) * _STEP_BYTES
    # If nothing will read the state or the cotangent afterwards, the step need not be undone.
    only_gradients = backward and is_last and not (job.target or job.cotangent_target)
    lane_numbers = splat(0, tile.bases[0])
    for lane in range(simd.width_of(lane_numbers)):
        lane_numbers = simd.with_lane(lane_numbers, lane, lane)
    shift = simd.trailing_zeros(simd.width_of(lane_numbers))
    table_bits = run_bits(job.block_bits - shift)
    table_bits = table_bits if table_bits + shift >= bits else bits
    if job.slices > 1 or step.is_per_sample or step.selectors:
        shift, table_bits = 0, bits

    for index in range(0 if only_gradients else step.length):
        term = term_at(job, step.first + index)
        angle = angle_of(tile, term)
        is_negated = parity(lane_numbers & (term.local if shift else 0)) ^ backward
        tile.term_angles[index] = where(is_negated, negated(angle), angle)

    covered = table_bits + shift
    for run in range(1 << (tile.bits - bits)):
        start = run << bits
        within = start & ((1 << covered) - 1)
        # The groups of a stack have the same diagonal.
        is_known = start != 0 and job.block_bits <= covered
        if within == 0 and not (only_gradients or is_known):
            expand(job, step, tile.term_angles, tile.angles, start >> covered, table_bits, shift)
            if step.selectors:
                clear_idle(tile, step, tile.angles, start, 1 << bits)
            for j in range(min(1 << table_bits, -(-1 << tile.bits >> shift)) if shift else 0):
                cos[j], sin[j] = cos_sin(tile.angles[j], scalars(cos)[0])
        if only_gradients:
            for j in range(1 << bits):
                tile.weights[j] = _weight(tile.psi, tile.cotangent, start + j)
        elif shift:
            _multiply_by_table(tile, start, 1 << bits, within, backward)
        else:
            _multiply_by_angles(tile, start, 1 << bits, backward)
        if backward and step.has_sinks:
            if step.selectors:
                clear_idle(tile, step, tile.weights, start, 1 << bits)
            project(job, step, tile.weights, tile.term_sums, run, bits)

    if backward and step.has_sinks:
        add_gradients(tile, step, tile.owed[0])
