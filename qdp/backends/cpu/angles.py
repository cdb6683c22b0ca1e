"""Angles in fixed point: a whole turn is the range of an integer as wide as the reals.

Sums wrap around exactly, so a diagonal of many terms loses nothing, and range reduction is a shift.
"""

import math
from typing import Any

import numpy as np

from qdp.backends.cpu import simd
from qdp.backends.cpu.jit import inlined
from qdp.backends.cpu.simd import bits_of, multiply_add, negated, splat, where

# Taylor's coefficients, highest first. On ±π/4 single precision needs only the last five.
_SINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 3) for k in reversed(range(8)))
_COSINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 2) for k in reversed(range(8)))


@inlined
def fixed_point(turns: float, bits: int) -> int:
    """`turns` must be finite."""
    whole = np.int64((turns - np.rint(turns)) * 2.0**63) << 1
    return int(whole if bits == 64 else (whole + (1 << 31)) >> 32)


@inlined
def _series(square: Any, c: Any) -> Any:
    value = splat(c[3], square)
    if bits_of(square) == 64:
        value = multiply_add(splat(c[0], square), square, c[1])
        value = multiply_add(multiply_add(value, square, c[2]), square, c[3])
    value = multiply_add(multiply_add(value, square, c[4]), square, c[5])
    return multiply_add(multiply_add(value, square, c[6]), square, c[7]) * square


@inlined
def cos_sin(angle: Any, real: Any) -> Any:
    """`real` is a scalar of the wanted type."""
    bits = bits_of(angle)
    quadrant = (angle + (1 << (bits - 3))) >> (bits - 2)
    rest = simd.convert(angle - (quadrant << (bits - 2)), real)
    x = rest * (math.tau / 2.0**32 if bits == 32 else math.tau / 2.0**64)
    square = x * x
    cos, sin = _series(square, _COSINE) + 1.0, multiply_add(x, _series(square, _SINE), x)
    cos, sin = where(quadrant & 1, negated(sin), cos), where(quadrant & 1, cos, sin)
    return where(quadrant & 2, negated(cos), cos), where(quadrant & 2, negated(sin), sin)
