"""Uniform and binomial random numbers (see backends/draws.py).

A *stream* is the two words of a key, and the last two words of a counter.
"""

import math
from typing import Any

from qdp.backends.draws import LARGEST_INVERTED_MEAN
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine

_WORD = 0xFFFFFFFF
_MOST_INVERTED = 100  # Beyond it lies only rounding.


def philox(counter: Any, key: Any) -> tuple[Any, ...]:
    a, b, c, d = (word & _WORD for word in counter)
    for turn in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = (second >> 32 ^ b ^ key[0] + turn * 0x9E3779B9) & _WORD
        c = (first >> 32 ^ d ^ key[1] + turn * 0xBB67AE85) & _WORD
        b, d = second & _WORD, first & _WORD
    return a, b, c, d


def random_bits(stream: Any, first: Any, second: Any) -> tuple[Any, Any]:
    a, b, c, d = philox((first, second, *stream[2:]), stream[:2])
    return a << 20 | b >> 12, c << 20 | d >> 12


def uniform(bits: Any) -> Any:
    """It is neither 0 nor 1."""
    return (simd.small_as_real(bits) + 0.5) * 2.0**-52


@routine
def folded(words: Any, count: int) -> tuple[int, int]:
    low = high = 0
    for index in range(count):
        low, high, _, _ = philox((words[index], index, 0, 0), (low, high))
    return low, high


@routine
def _stirling_rest(whole: float) -> float:
    """log(whole!) less (whole + ½) log(whole + 1) − (whole + 1) + ½ log 2π."""
    x, rest = whole + 1, 0.0
    while x < 16:
        x, rest = x + 1, rest + (x + 0.5) * math.log1p(1 / x) - 1
    return rest + (1 / 12 - (1 / 360 - 1 / 1260 / (x * x)) / (x * x)) / x


@inlined
def _log_ratio(n: float, p: float, k: float, mode: float) -> float:
    """Of the chances of k and of the mode, with no difference of large numbers."""
    gap = k - mode
    found = (n - mode + 0.5) * math.log1p(gap / (n - k + 1))
    found -= (mode + 0.5) * math.log1p(gap / (mode + 1))
    found += gap * math.log((n - k + 1) * p / ((k + 1) * (1 - p)))
    found += _stirling_rest(mode) + _stirling_rest(n - mode)
    return found - _stirling_rest(k) - _stirling_rest(n - k)


@routine
def binomial(stream: Any, place: int, count: int, p: float) -> int:
    """`p` is above 0, and at most ½."""
    n = float(count)
    if n * p < LARGEST_INVERTED_MEAN:
        left, chance = uniform(random_bits(stream, place, 0)[0]), math.exp(n * math.log1p(-p))
        found, odds = 0, p / (1 - p)
        while left > chance and found < min(count, _MOST_INVERTED):
            left, found = left - chance, found + 1
            chance *= (n - found + 1) / found * odds
        return found
    spread = math.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a, attempt, k = -0.0873 + 0.0248 * b + 0.01 * p, 0, -1.0
    while k < 0:
        first, second = random_bits(stream, place, attempt)
        u, v, attempt = uniform(first) - 0.5, uniform(second), attempt + 1
        edge = 0.5 - max(u, -u)
        k = math.floor((2 * a / edge + b) * u + n * p + 0.5)
        if k < 0 or k > n:
            k = -1.0
        elif edge < 0.07 or v > 0.92 - 4.2 / b:
            height = v * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
            if math.log(height) > _log_ratio(n, p, k, math.floor((n + 1) * p)):
                k = -1.0
    return int(k)
