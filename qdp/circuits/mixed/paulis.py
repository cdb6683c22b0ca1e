"""The Pauli basis, and the matrix form of an operator in it.

A word's digit on each wire is its letter's place in LETTERS. On k wires the digit's high bit lies k
places above its low bit in the word's number, and wire 0 has the highest of each. So a vector of
weights is a 2**k by 2**k matrix, of the high bits by the low bits.

The *real form* of a Hermitian matrix is its real part plus its imaginary part, and tr(AB) is the
dot product of real forms. With Y taken as the real matrix −iY, each wire is converted on its own,
by TO_MATRIX. The powers of i left out of the words are a Twist.
"""

from collections.abc import Iterable
from functools import cache, reduce
from itertools import product

import numpy as np

LETTERS = "IXYZ"
_MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
TO_MATRIX = (_MATRICES.real + _MATRICES.imag).reshape(4, 4).T


@cache
def basis(wires: int) -> np.ndarray:
    """The words' matrices, in the order of a map's rows: the first wire's digit is the highest."""
    return np.array([reduce(np.kron, word) for word in product(_MATRICES, repeat=wires)])


def transfer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The map of ρ → left · ρ · right, or its real part."""
    words = basis(len(left).bit_length() - 1)
    found: np.ndarray = np.einsum("iab,jba->ij", words, left @ words @ right).real / len(left)
    return found


def matrix_of(letters: Iterable[str]) -> np.ndarray:
    return reduce(np.kron, (_MATRICES[LETTERS.index(letter)] for letter in letters), np.eye(1))


def bits_of(wire: int, wires: int) -> tuple[int, int]:
    return 1 << 2 * wires - 1 - wire, 1 << wires - 1 - wire


def number_of(word: Iterable[tuple[int, str]], wires: int) -> int:
    number = 0
    for wire, letter in word:
        (high, low), digit = bits_of(wire, wires), LETTERS.index(letter)
        number |= high * (digit >> 1) | low * (digit & 1)
    return number
