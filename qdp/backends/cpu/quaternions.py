"""The 4×4 algebra of one gate of a staircase (see backends/staircases.py).

Every argument points to vectors, with a sample in each lane: 8 for a gate, 16 for a matrix by rows.
"""

from typing import Any

from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import multiply_add, shifted, splat, square_root
from qdp.backends.staircases import INERTIA, NEGATIVE_PRODUCTS

SCRATCH_VECTORS = 48


@inlined
def _sign(a: int, j: int, b: int) -> float:
    """The sign of the product of the quaternion units a, j and b."""
    return 1.0 - 2.0 * ((NEGATIVE_PRODUCTS >> 4 * a + j ^ NEGATIVE_PRODUCTS >> 4 * (a ^ j) + b) & 1)


@inlined
def dot(left: Any, right: Any, stride: int) -> Any:
    """The dot product of four neighbours with four values that are `stride` apart."""
    total = left[0] * right[0]
    for index in range(1, 4):
        total = multiply_add(left[index], right[index * stride], total)
    return total


@routine
def normalise(quaternion: Any) -> None:
    length = square_root(dot(quaternion, quaternion, 1))
    for index in range(4):
        quaternion[index] = quaternion[index] / length


@routine
def write_matrix(matrix: Any, gate: Any, is_transposed: bool) -> None:
    for i in range(4):
        for j in range(4):
            total = splat(0, gate[0])
            for a in range(4):
                b = a ^ i ^ j
                total = multiply_add(gate[a] * _sign(a, j, b), gate[4 + b], total)
            matrix[4 * j + i if is_transposed else 4 * i + j] = total


@inlined
def _write_square(square: Any, matrix: Any) -> None:
    """M Mᵀ."""
    for a in range(4):
        for b in range(a + 1):
            value = dot(shifted(matrix, 4 * a), shifted(matrix, 4 * b), 1)
            square[4 * a + b] = square[4 * b + a] = value


@inlined
def _move(quaternion: Any, vector: Any, matrix: Any, scratch: Any) -> None:
    """Set `quaternion` to Mᵀ · vector, normalised."""
    for a in range(4):
        scratch[a] = multiply_add(quaternion[a], INERTIA, dot(vector, shifted(matrix, a), 4))
    for a in range(4):
        quaternion[a] = scratch[a]
    normalise(quaternion)


@routine
def improve(gate: Any, environment: Any, squarings: int, scratch: Any) -> None:
    form, power, spare = scratch, shifted(scratch, 16), shifted(scratch, 32)
    one = splat(1, gate[0])
    for a in range(4):
        for b in range(4):
            total = splat(0, one)
            for j in range(4):
                total = multiply_add(environment[4 * (a ^ j ^ b) + j], _sign(a, j, b), total)
            form[4 * a + b] = total
    _write_square(power, form)
    for _ in range(squarings):
        scale = one / (power[0] + power[5] + power[10] + power[15] + INERTIA**2)
        for index in range(16):
            spare[index] = power[index] * scale
        _write_square(power, spare)
    _move(gate, gate, power, spare)
    _move(shifted(gate, 4), gate, form, spare)
