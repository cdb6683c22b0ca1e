"""The PHASE step in double precision, where a sine costs several complex products.

A sample's own diagonal of few terms is *factored*. Each half of the terms gets a table of factors,
indexed by those terms' signs, and an entry of the diagonal is a product from the two tables.
"""

from typing import Any

from qdp.backends.cpu.angles import cos_sin
from qdp.backends.cpu.phases import apply_phases, multiply, turn_back
from qdp.backends.cpu.tile import add_gradients, angle_of, term_at
from qdp.backends.cpu.walsh import project, run_bits
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import multiply_add, negated, parity, scalars, shifted, splat

_HALF_BITS = 6  # The most terms in one table.


@routine
def _write_factors(tile: Any, table: Any, first: int, last: int, backward: bool) -> None:
    """In entry k, term `first + b` is negated if k has bit b."""
    table[0], table[1] = splat(1, table[0]), splat(0, table[0])
    for bit in range(last - first):
        cos, sin = cos_sin(angle_of(tile, term_at(tile.job, first + bit)), scalars(table)[0])
        sin = negated(sin) if backward else sin
        for k in range(1 << bit):
            other = k + (1 << bit)
            table[2 * other], table[2 * other + 1] = table[2 * k], table[2 * k + 1]
            multiply(table, k, cos, sin)
            multiply(table, other, cos, negated(sin))


@routine
def _signs_at(job: Any, step: Any, j: int) -> int:
    """The two tables' indices at amplitude j, the second above _HALF_BITS. They are linear in j."""
    signs, half = 0, step.length >> 1
    for index in range(step.length):
        bit = index if index < half else _HALF_BITS + index - half
        signs |= parity(j & term_at(job, step.first + index).local) << bit
    return signs


@inlined
def _entry(low: Any, high: Any, signs: int) -> Any:
    a, b = 2 * (signs & (1 << _HALF_BITS) - 1), 2 * (signs >> _HALF_BITS)
    cos = multiply_add(negated(low[a + 1]), high[b + 1], low[a] * high[b])
    return cos, multiply_add(low[a], high[b + 1], low[a + 1] * high[b])


@routine
def apply_double_phases(tile: Any, step: Any, backward: bool) -> None:
    job, bits = tile.job, run_bits(tile.job.block_bits)
    # Each table must be well below the block in size.
    is_small = step.length <= 2 * min(_HALF_BITS, job.block_bits - 2)
    if step.selectors or not (step.is_per_sample and is_small):
        apply_phases(tile, step, backward)
        return
    low, high, signs = tile.matrix, shifted(tile.matrix, 2 << _HALF_BITS), scalars(tile.angles)
    middle = step.first + (step.length >> 1)
    _write_factors(tile, low, step.first, middle, backward)
    _write_factors(tile, high, middle, step.first + step.length, backward)
    signs[0] = 0
    for bit in range(bits):
        change = _signs_at(job, step, 1 << bit)
        for j in range(1 << bit):
            signs[j + (1 << bit)] = signs[j] ^ change

    for run in range(1 << (job.block_bits - bits)):
        psi, lam = shifted(tile.psi, 2 * run << bits), shifted(tile.cotangent, 2 * run << bits)
        at_start = _signs_at(job, step, run << bits)
        if backward:
            for j in range(1 << bits):
                cos, sin = _entry(low, high, at_start ^ signs[j])
                turn_back(tile, psi, lam, j, cos, sin)
        else:
            for j in range(1 << bits):
                cos, sin = _entry(low, high, at_start ^ signs[j])
                multiply(psi, j, cos, sin)
        if backward and step.has_sinks:
            project(job, step, tile.weights, tile.term_sums, run, bits)

    if backward and step.has_sinks:
        add_gradients(tile, step, tile.owed[0])
