"""The WORDS and MARGINAL steps (see backends/plan.py).

Backward, an observable O with gradient g adds 2·g·Oψ to the cotangent.
"""

from typing import Any

import numpy as np

from qdp.backends.cpu.tile import add_to_units, of_each_row, selector_bits, signed, term_at
from qdp.backends.cpu.walsh import expand, project, run_bits
from qdp.backends.native import simd
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import multiply_add, negated, pointer, scalars, splat


@routine
def _measure_words(tile: Any, step: Any) -> None:
    job, psi, weights = tile.job, tile.psi, tile.weights
    bits, flip, is_odd = run_bits(job.block_bits), step.flip0, step.is_imaginary
    # Amplitudes j and j ^ flip add the same. If they lie in two runs, one run counts for both.
    mirrored = (flip >> bits) & -(flip >> bits)
    for run in range(1 << (job.block_bits - bits)):
        if run & mirrored:
            continue
        for j in range(1 << bits):
            here = 2 * ((run << bits) + j)
            there = here ^ (2 * flip)
            if is_odd:
                product = psi[there + 1] * psi[here]
                weights[j] = multiply_add(negated(psi[there]), psi[here + 1], product)
            else:
                weights[j] = multiply_add(psi[there], psi[here], psi[there + 1] * psi[here + 1])
        project(job, step, weights, tile.term_sums, run, bits)
    for index in range(step.length):
        term = term_at(job, step.first + index)
        value = signed(tile, term, tile.term_sums[index])
        add_to_units(tile, term.output, value, 2 * term.scale if mirrored else term.scale)


@routine
def _seed_words(tile: Any, step: Any) -> None:
    job, psi, lam, weights = tile.job, tile.psi, tile.cotangent, tile.weights
    gradients = pointer(job.grad_values, scalars(psi)[0])
    for index in range(step.length):
        term = term_at(job, step.first + index)
        seed = of_each_row(tile, gradients, job.outputs, term.output)
        tile.term_sums[index] = signed(tile, term, seed * (2 * term.scale))
    bits, flip, is_odd = run_bits(job.block_bits), step.flip0, step.is_imaginary
    for run in range(1 << (job.block_bits - bits)):
        expand(job, step, tile.term_sums, weights, run, bits, 0)
        for j in range(1 << bits):
            here = 2 * ((run << bits) + j)
            there = here ^ (2 * flip)
            real, imag = psi[here], psi[here + 1]
            if is_odd:
                real, imag = negated(imag), real
            lam[there] = multiply_add(real, weights[j], lam[there])
            lam[there + 1] = multiply_add(imag, weights[j], lam[there + 1])


@routine
def apply_words(tile: Any, step: Any, backward: bool) -> None:
    if backward:
        _seed_words(tile, step)
    else:
        _measure_words(tile, step)


@routine
def apply_marginal(tile: Any, step: Any, backward: bool) -> None:
    job, psi, lam = tile.job, tile.psi, tile.cotangent
    walk = simd.shifted(pointer(job.walks, 0), step.walk)
    gradients = pointer(job.grad_values, scalars(psi)[0])
    at_origin = selector_bits(tile, step)
    # Short runs keep the sums in working precision accurate.
    bits, flip = min(step.run_bits, 6), 2 * step.flip0
    place = visited = 0
    for _ in range(1 << (job.block_bits - bits)):
        slots, weight = (at_origin ^ (place >> 32)) + step.first_output, splat(0, psi[0])
        for lane in range(simd.width_of(weight) if backward else 0):
            gradient = gradients[tile.rows[lane] * job.outputs + simd.lane_of(slots, lane)]
            weight = simd.with_lane(weight, lane, 2 * gradient)
        for _ in range(1 << bits):
            here = 2 * np.int32(place)
            real, imag = psi[here ^ flip], psi[(here ^ flip) + 1]
            if backward:
                lam[here] = multiply_add(real, weight, lam[here])
                lam[here + 1] = multiply_add(imag, weight, lam[here + 1])
            else:
                weight = weight + multiply_add(real, psi[here], imag * psi[here + 1])
            visited += 1
            place ^= walk[simd.trailing_zeros(visited)]
        if not backward and job.slices == 1:
            add_to_units(tile, simd.lane_of(slots, 0), weight, 1.0)
        elif not backward:
            for lane in range(simd.width_of(weight)):
                tile.unit_sums[simd.lane_of(slots, lane) * simd.width_of(weight) + lane] += (
                    simd.lane_of(weight, lane)
                )
