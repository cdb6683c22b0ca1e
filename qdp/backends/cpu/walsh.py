"""Evaluating Σₜ cₜ·(−1)^⟨localₜ, j⟩ at each j of a run of amplitudes, and the transpose of that.

A Walsh transform does either in `bits` additions an amplitude, however many terms there are.
`bits` is 3 or 6, and run r covers j from r << bits on.
"""

from typing import Any

from qdp.backends.cpu.butterflies import walsh8
from qdp.backends.cpu.tile import term_at
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import multiply_add, negated, parity, splat


@inlined
def run_bits(bits: int) -> int:
    return 6 if bits >= 6 else 3


@inlined
def _transform(table: Any, bits: int) -> None:
    if bits == 3:
        walsh8(table, 0, 1)
        return
    for index in range(8):
        walsh8(table, 8 * index, 1)
    for index in range(8):
        walsh8(table, index, 8)


@inlined
def _fold(table: Any, mask: int, bits: int) -> None:
    """One entry of the transform, left in table[0]."""
    for bit in range(bits - 1, -1, -1):
        sign = splat(1 - 2 * (mask >> bit & 1), table[0])
        for index in range(1 << bit):
            table[index] = multiply_add(table[index + (1 << bit)], sign, table[index])


@routine
def expand(job: Any, step: Any, terms: Any, table: Any, run: int, bits: int, shift: int) -> None:
    """Fill `table` from the coefficients `terms`, leaving out the masks' low `shift` bits."""
    if step.length == 1:
        mask, both = term_at(job, step.first).local >> shift, (terms[0], negated(terms[0]))
        table[0] = both[parity(run & (mask >> bits))]
        for bit in range(bits):
            if mask >> bit & 1:
                for index in range(1 << bit):
                    table[index + (1 << bit)] = negated(table[index])
            else:
                for index in range(1 << bit):
                    table[index + (1 << bit)] = table[index]
        return
    for index in range(1 << bits):
        table[index] = splat(0, table[0])
    for index in range(step.length):
        mask = term_at(job, step.first + index).local >> shift
        place = mask & ((1 << bits) - 1)
        if parity(run & (mask >> bits)):
            table[place] = table[place] - terms[index]
        else:
            table[place] = table[place] + terms[index]
    _transform(table, bits)


@routine
def project(job: Any, step: Any, table: Any, sums: Any, run: int, bits: int) -> None:
    """Add each term's signed sum of `table` to `sums`, which run 0 resets. Overwrites `table`."""
    low_bits = (1 << bits) - 1
    if step.length == 1:
        _fold(table, term_at(job, step.first).local, bits)
        low_bits = 0
    else:
        _transform(table, bits)
    for index in range(step.length):
        mask = term_at(job, step.first + index).local
        value = table[mask & low_bits]
        if run == 0:
            sums[index] = value
        elif parity(run & (mask >> bits)):
            sums[index] = sums[index] - value
        else:
            sums[index] = sums[index] + value
