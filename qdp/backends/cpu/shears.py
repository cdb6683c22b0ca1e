"""The SHEAR step (see backends/plan.py), forward and backward.

It is not unitary: the state is taken back by its inverse, and the cotangent by its adjoint.
"""

from typing import Any

from qdp.backends.cpu.tile import add_gradient, clear_idle, radians_of, signed, term_at
from qdp.backends.cpu.walsh import expand, project, run_bits
from qdp.backends.native import simd
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import multiply_add, negated, pointer


@routine
def apply_shear(tile: Any, step: Any, backward: bool) -> None:
    job, psi, lam, factors, weights = tile.job, tile.psi, tile.cotangent, tile.cos, tile.weights
    angles = pointer(simd.address_of(tile.term_angles), psi[0])
    for index in range(step.length):
        term = term_at(job, step.first + index)
        angles[index] = signed(tile, term, radians_of(tile, term))
    bits, flip = run_bits(simd.trailing_zeros(step.raised)), 2 * step.flip0
    is_imaginary = step.is_imaginary
    for run in range(1 << (job.block_bits - bits)):
        start = run << bits
        if start & step.raised:
            continue
        expand(job, step, angles, factors, run, bits, 0)
        if step.selectors:
            clear_idle(tile, step, factors, start, 1 << bits)
        for j in range(1 << bits):
            here = 2 * (start + j)
            there, factor, real, imag = here ^ flip, factors[j], psi[here], psi[here + 1]
            if is_imaginary:
                real, imag = negated(imag), real
            if backward:
                back_real, back_imag = lam[there], lam[there + 1]
                weights[j] = multiply_add(back_real, real, back_imag * imag)
                if is_imaginary:
                    back_real, back_imag = back_imag, negated(back_real)
                lam[here] = multiply_add(back_real, factor, lam[here])
                lam[here + 1] = multiply_add(back_imag, factor, lam[here + 1])
                factor = negated(factor)
            psi[there] = multiply_add(real, factor, psi[there])
            psi[there + 1] = multiply_add(imag, factor, psi[there + 1])
        if backward and step.has_sinks:
            if step.selectors:
                clear_idle(tile, step, weights, start, 1 << bits)
            project(job, step, weights, tile.term_sums, run, bits)
    for index in range(step.length if backward and step.has_sinks else 0):
        add_gradient(tile, term_at(job, step.first + index), tile.term_sums[index])
