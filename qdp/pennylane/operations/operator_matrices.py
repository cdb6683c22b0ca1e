"""An operator's matrix, with the right derivatives in every framework.

PennyLane's own is used except where it is wrong or has no slope: its exponentials under autograd,
and the square roots of BlockEncode.
"""

import math
from functools import cache, reduce
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.ops import (
    Adjoint,
    ChangeOpBasis,
    Controlled,
    Exp,
    LinearCombination,
    Pow,
    Prod,
    SProd,
    Sum,
)
from pennylane.ops.qubit.special_unitary import pauli_basis_matrices

from qdp.circuits.dense import dagger
from qdp.engine.framework import Framework
from qdp.frameworks.numpy import numpy
from qdp.pennylane.parameters import LABELLED, arrays_in

_DOUBLE = np.dtype(complex)


def operator_matrix(xp: Framework, op: Any) -> Any:
    """Its matrix on its own wires: a NumPy array, unless it holds the framework's arrays."""
    if not arrays_in(op):
        xp = numpy()
        if not _holds_exponential(op):
            return op.matrix()

    def wide(value: Any) -> Any:
        return xp.cast(xp.array(value), _DOUBLE)

    def part(inner: Any, factor: Any = None) -> Any:
        matrix = wide(operator_matrix(xp, inner))
        if inner.wires != op.wires:
            matrix = qml.math.expand_matrix(matrix, inner.wires, op.wires)
        return matrix if factor is None else wide(factor)[..., None, None] * matrix

    if isinstance(op, LABELLED):
        return part(op.base)
    if isinstance(op, Exp):
        return xp.exponential(part(op.base, op.coeff))
    if isinstance(op, SProd):
        return part(op.base, op.scalar)
    if isinstance(op, LinearCombination):
        return sum(map(part, op.ops, op.coeffs))
    if isinstance(op, Sum):
        return sum(map(part, op.operands))
    if isinstance(op, Prod):
        return reduce(xp.matmul, map(part, op.operands))
    if isinstance(op, ChangeOpBasis | qml.QSVT):
        return reduce(xp.matmul, map(part, reversed(op.decomposition())))
    if isinstance(op, Adjoint):
        return dagger(xp, part(op.base))
    if isinstance(op, Controlled):
        number = reduce(lambda number, bit: 2 * number + bit, op.control_values, 0)
        is_on = np.arange(1 << len(op.wires)) >> len(op.base.wires) == number
        return part(op.base) * wide(is_on) + wide(np.diag(~is_on))
    if isinstance(op, Pow) and isinstance(op.z, int):
        return _power(xp, part(op.base), op.z)
    if isinstance(op, Pow) and xp is numpy():
        return qml.pow(qml.QubitUnitary(part(op.base), op.wires), op.z).matrix()
    if type(op) is qml.SpecialUnitary:
        return special_unitaries(xp, xp.array(op.data[0]))
    if type(op) is qml.BlockEncode:
        return _block_encoding(xp, xp.array(op.data[0]), 1 << len(op.wires))
    # Hermitian.matrix() reads the values, to check them again.
    return op.data[0] if type(op) is qml.Hermitian else op.matrix()


def _holds_exponential(op: Any) -> bool:
    parts = op.operands if isinstance(op, Sum | Prod) else [op.base] if hasattr(op, "base") else []
    return isinstance(op, Exp) or any(map(_holds_exponential, parts))


def _power(xp: Framework, matrix: Any, exponent: int) -> Any:
    result = xp.cast(xp.array(np.eye(matrix.shape[-1])), _DOUBLE)
    matrix = xp.library.linalg.inv(matrix) if exponent < 0 else matrix
    for bit in f"{abs(exponent):b}":
        result = xp.matmul(result, result)
        result = xp.matmul(result, matrix) if bit == "1" else result
    return result


def special_unitaries(xp: Framework, thetas: Any) -> Any:
    """In double precision where the framework has it, so that they are unitary to rounding."""
    wires = int(thetas.shape[-1]).bit_length() // 2
    exponents = xp.matmul(xp.cast(thetas, _DOUBLE), xp.array(_generators(wires)))
    return xp.unitaries(exponents.reshape((*thetas.shape[:-1], 1 << wires, 1 << wires)))


@cache
def _generators(wires: int) -> np.ndarray:
    return 1j * np.reshape(pauli_basis_matrices(wires), (-1, 4**wires))


def _block_encoding(xp: Framework, block: Any, side: int) -> Any:
    rounding = float(np.finfo(np.result_type(xp.dtype_of(block), np.float32)).eps)
    block = xp.cast(block, _DOUBLE)
    mirrored = dagger(xp, block)
    upper = [block, _complement(xp, xp.matmul(block, mirrored), rounding)]
    lower = [_complement(xp, xp.matmul(mirrored, block), rounding), -mirrored]
    matrix = xp.concatenate([xp.concatenate(upper, -1), xp.concatenate(lower, -1)], -2)
    rest = xp.cast(xp.array(np.eye(side)), _DOUBLE)
    size = int(matrix.shape[-1])
    return xp.concatenate([xp.concatenate([matrix, rest[:size, size:]], -1), rest[size:]], -2)


def _complement(xp: Framework, square: Any, rounding: float) -> Any:
    """√(1 − square), by Newton and Schulz's iteration. Eigenvectors would have no slope where two
    eigenvalues meet."""
    one = xp.cast(xp.array(np.eye(square.shape[-1])), _DOUBLE)
    # An eigenvalue that rounding had left below zero would grow without bound.
    root, inverse = (1 + 4 * rounding) * one - square, one
    # Each round multiplies a small eigenvalue by 2.25, and the last few converge quadratically.
    for _ in range(6 + math.ceil(math.log(1 / rounding, 2.25))):
        step = (3 * one - xp.matmul(inverse, root)) / 2
        root, inverse = xp.matmul(root, step), xp.matmul(step, inverse)
    return root


def orbital_rotation(xp: Framework, orbitals: Any) -> Any:
    """The matrix that changes the basis of fermions. It is a polynomial in `orbitals`.

    A column is the vacuum, with a fermion created in each of its rotated orbitals.
    """
    orbitals, count = xp.cast(orbitals, _DOUBLE), int(orbitals.shape[-1])
    indices, bits = np.arange(1 << count), 1 << np.arange(count)[::-1]
    is_filled = (indices & bits[:, None]) != 0
    signs = is_filled * (-1.0) ** (np.cumsum(is_filled, 0) - 1)
    signs, sources = xp.cast(xp.array(signs), _DOUBLE), xp.array(indices ^ bits[:, None])
    columns = xp.cast(xp.array(indices[None] == 0), _DOUBLE)
    for orbital in reversed(range(count)):
        created = (columns[:, sources] * (orbitals[:, orbital, None] * signs)).sum(1)
        columns = xp.concatenate([columns, created], 0)
    return xp.swapaxes(columns, 0, 1)
