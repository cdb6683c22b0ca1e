"""The translator of the CPU kernels, against what Python makes of the same source."""

import itertools
import math

import numpy as np
import pytest

from qdp.backends.native.jit import compile_kernel
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.language.translator import module_for
from qdp.backends.native.language.values import TranslationError
from qdp.backends.native.simd import pointer, zeros


def arithmetic(a, b):
    return a + 2 * b - (a << 2 ^ b >> 1 | ~a & -b) + a**2 + a / 4


def division(a, b):
    return 100 * (a // b) + a % b + 7 // b if b else 0


def comparisons(a, b):
    return (a < b) + 2 * (-1 <= a < b != 3) + 4 * (not a) + 8 * ((a == b) | (a > 2))


def values_of_and_or(a, b):
    return 10 * (a and b) + (a or b or 0.5)


def branches(a, b):
    found = 1
    if a > 0:
        found = b
    elif b > 0:
        found = 0.25
        if a == -1:
            return 99
    return found


def loops(a, b):
    total = 0
    for outer in range(a, 6):
        for inner in range(b, -4, -2):
            if inner == outer:
                continue
            if inner + outer == 1:
                break
            total, a = total + a * inner, total % 5
    while True:
        total += 3
        if total > b:
            return total


def unrolled(a, b):
    total = 0.5
    for step in (a, 2, b):
        if step < 0:
            break
        total = 2 * total + step
    return total + (a, 7, b)[a & 1]


@routine
def _ordered(pair):
    if pair[0] > pair[1]:
        return pair[1], (pair[0], True)
    return pair[0], (pair[1] + 0.5, False)


@inlined
def _first_multiple(start, factor):
    for number in range(start, start + factor):
        if number % factor == 0:
            return number
    return -100


def calls(a, b):
    low, (high, is_swapped) = _ordered((a, b))
    return low - 3 * high + 20 * is_swapped + _ordered((b / 2, 1.0))[0] + _first_multiple(a, 3)


def functions(a, b):
    x = max(a, b, 0.5) + min(a / 2, b)
    return int(x * 1.3) + np.rint(a / 2) + np.sign(x) + math.tanh(x) + math.sqrt(x * x)


def narrow_integers(a, b):
    return int(np.int32(a + 6)) * (1 << 33) + int(np.int32(b)) * (1 << 40)


SOURCES = [arithmetic, division, comparisons, values_of_and_or, branches, loops, unrolled]
SOURCES += [calls, functions, narrow_integers]


@pytest.mark.parametrize("source", SOURCES)
def test_a_kernel_computes_what_python_does(source, tmp_path, monkeypatch):
    monkeypatch.setenv("QDP_CACHE_DIR", str(tmp_path))
    function = routine(source)

    def kernel(address):
        pointer(address, 0.0)[2] = function(pointer(address, 0)[0], pointer(address, 0)[1])

    compiled = compile_kernel(kernel, source.__name__)
    for a, b in itertools.product(range(-5, 6), repeat=2):
        job = np.array([a, b, 0], np.int64)
        compiled.call(job.ctypes.data)
        assert job.view(float)[2] == pytest.approx(source(a, b), rel=1e-15), (a, b)


def widens_in_a_loop(address):
    total = 0
    for _ in range(address):
        total += 0.5


def set_on_one_path(address):
    if address:
        found = 1
    return found


def reads_the_counter_afterwards(address):
    for index in range(address):  # noqa: B007
        pass
    return index


def _branching(value):
    return 1 if value else 0


def branches_in_plain_python(address):
    return _branching(address)


def mixes_vectors(address):
    return zeros(0.0, 4) + zeros(0, 4)


def has_a_list(address):
    return [address]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (widens_in_a_loop, "total changes its type"),
        (set_on_one_path, "found does not have one type on every path"),
        (reads_the_counter_afterwards, "index does not have one type"),
        (branches_in_plain_python, "can branch on a Value"),
        (mixes_vectors, "the vectors differ"),
        (has_a_list, "cannot have a List"),
    ],
)
def test_what_has_no_translation_is_refused_with_its_line(kernel, message):
    with pytest.raises(TranslationError, match=message) as caught:
        module_for(kernel, "kernel")
    assert __file__ in caught.value.__notes__[0]
