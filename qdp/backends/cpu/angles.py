"""Angles in fixed point: a whole turn is the range of an integer as wide as the reals.

Sums wrap around exactly, so a diagonal of many terms loses nothing, and range reduction is a shift.
"""

import math
from typing import Any

import numpy as np

from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined
from qdp.backends.native.simd import bits_of, flipped, multiply_add, splat, where

# (sin x − x) / x³ and (cos x − 1) / x² as polynomials in x², on ±π/4, with the highest power first.
# Double precision takes Taylor's coefficients. Single precision takes fewer, from a minimax fit.
_SINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 3) for k in reversed(range(8)))
_COSINE = tuple((-1) ** (k + 1) / math.factorial(2 * k + 2) for k in reversed(range(8)))
_SHORT_SINE = (-1.951729800e-04, 8.332178139e-03, -1.666665494e-01)
_SHORT_COSINE = (2.439044974e-05, -1.388676378e-03, 4.166662332e-02, -4.999999973e-01)


@inlined
def fixed_point(turns: Any, bits: int) -> Any:
    """Of a finite double, or of a vector of them."""
    whole = simd.convert((turns - np.rint(turns)) * 2.0**63, 0) << 1
    return whole if bits == 64 else (whole + (1 << 31)) >> 32


@inlined
def _polynomial(x: Any, coefficients: Any) -> Any:
    value = splat(coefficients[0], x)
    for coefficient in coefficients[1:]:
        value = multiply_add(value, x, coefficient)
    return value


@inlined
def cos_sin(angle: Any, real: Any) -> Any:
    """`real` is a scalar of the wanted type."""
    bits = bits_of(angle)
    x = simd.convert(angle << 2, real) * (math.tau / 2.0**34 if bits == 32 else math.tau / 2.0**66)
    square = x * x
    if bits == 32:
        cos, sin = _polynomial(square, _SHORT_COSINE), _polynomial(square, _SHORT_SINE)
    else:
        cos, sin = _polynomial(square, _COSINE), _polynomial(square, _SINE)
    cos, sin = multiply_add(cos, square, 1.0), multiply_add(x * square, sin, x)
    quarter = 1 << bits - 2
    rounded = angle + (quarter >> 1)  # Its two highest bits count the quarter turns.
    is_odd = rounded & quarter
    cos, sin = where(is_odd, sin, cos), where(is_odd, cos, sin)
    return flipped(cos, rounded + quarter), flipped(sin, rounded)
