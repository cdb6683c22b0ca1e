"""On density matrices: operations that are known only by their matrix, or their Kraus matrices."""

from functools import cache
from typing import Any

import numpy as np
import pennylane as qml

from qdp.circuits.channels import name_of
from qdp.circuits.mixed.maps import Map
from qdp.circuits.mixed.parameters import Bound
from qdp.circuits.mixed.paulis import basis, transfer
from qdp.circuits.mixed.polynomials import affine, function_of
from qdp.circuits.pure.matrices import (
    by_angles,
    in_framework,
    is_exponential,
    is_for_the_framework,
    is_surely_unitary,
)
from qdp.circuits.sources import Angles, Sources
from qdp.circuits.structure import Instruction, Matrix, Node
from qdp.engine.builder import Controls
from qdp.engine.framework import Framework
from qdp.engine.program import Angle
from qdp.pennylane.operations.operator_matrices import operator_matrix, special_unitaries
from qdp.pennylane.parameters import arrays_in

_Wires = tuple[int, ...]
_Places = tuple[tuple[int, int], ...]
MAX_MAP_WIRES = 2
_MAX_CONTROLS_AS_ANGLES = 2
# PennyLane allows 1e-5 on the diagonal of Σ K†K.
_TRACE_TOLERANCE = 2e-5


def by_noisy_matrix(op: Any, wires: _Wires, sources: Sources, controls: Controls) -> Node | Matrix:
    """A Node where the kernels can apply it."""
    xp, count = sources.xp, 16 ** len(wires)
    # A map with one entry shifted could give negative chances, and a matrix cannot.
    is_shifted = sources.has_shots and any(map(qml.math.requires_grad, arrays_in(op)))
    if not 1 <= len(wires) <= MAX_MAP_WIRES or is_for_the_framework(op) or is_shifted:
        return in_framework(op, wires, sources, controls)
    if is_exponential(op, xp) and not controls:
        return _of_entries(sources.entries(op.data[0], 1, count, _of_exponents), wires, True)
    matrix = operator_matrix(xp, op)
    is_constant = not xp.owns(matrix) and np.ndim(matrix) == 2
    if controls:
        is_small = len(wires) == 1 and len(controls) <= _MAX_CONTROLS_AS_ANGLES
        if is_constant and is_small and is_surely_unitary(matrix := np.array(matrix, complex)):
            return by_angles(matrix, wires, sources, controls, not op.data)
        return Matrix(sources.extra(matrix, 2), wires, controls)
    if is_constant:
        matrix = np.array(matrix, complex)
        return _of_constants([matrix], wires, sources, is_surely_unitary(matrix), not op.data)
    return _of_entries(sources.entries(xp.array(matrix), 2, count, _of_matrices), wires, False)


def by_kraus_matrices(op: Any, sources: Sources) -> Node | Matrix:
    xp, wires, matrices = sources.xp, sources.wires(op.wires), op.kraus_matrices()
    if any(np.shape(matrix) != (1 << len(wires),) * 2 for matrix in matrices):
        side = 1 << len(wires)
        raise ValueError(f"each Kraus matrix of {name_of(op)} must have shape ({side}, {side}).")
    if not any(map(xp.owns, matrices)):
        stack = np.array(matrices, complex)
        if len(wires) <= MAX_MAP_WIRES:
            keeps_trace = is_surely_unitary(np.concatenate(stack).conj().T)
            return _of_constants(stack, wires, sources, keeps_trace, False)
    else:
        stack = xp.stack([xp.cast(xp.array(matrix), sources.dtype) for matrix in matrices])
    if len(wires) > MAX_MAP_WIRES:
        return Matrix(sources.extra(stack, 3), wires, (), "Kraus")
    entries = sources.entries(stack, 3, 16 ** len(wires), _of_kraus_matrices)
    return _of_entries(entries, wires, False, name_of(op))


def _of_constants(
    matrices: Any, wires: _Wires, sources: Sources, keeps_trace: bool, is_fixed: bool
) -> Node:
    with np.errstate(invalid="ignore", over="ignore"):
        entries = np.sum([transfer(matrix, matrix.conj().T) for matrix in matrices], 0)
    places = tuple((row, column) for row, column in np.argwhere(~(abs(entries) < 1e-15)).tolist())
    values = sources.numbers([entries[place] for place in places], is_fixed)
    return Node(_map, wires, (), (values,), (places, keeps_trace, ""))


def _of_entries(parts: Angles, wires: _Wires, keeps_trace: bool, channel: str = "") -> Node:
    """`parts` are those of complex numbers that are all real."""
    places = tuple(np.ndindex((4 ** len(wires),) * 2))
    entries = Angles(parts.operand, parts.items[::2])
    return Node(_map, wires, (), (entries,), (places, keeps_trace, channel))


def _map(
    places: _Places, keeps_trace: bool, channel: str, wires: _Wires, _: Controls, *entries: Angle
) -> list[Instruction]:
    """A named `channel` must keep the trace in each call."""
    values = {place: function_of("plain", a) for place, a in zip(places, entries, strict=True)}
    subject, limit = f"the change that {channel} makes to the trace", _TRACE_TOLERANCE
    bounds = [
        Bound(
            (affine(entry, -(not column), 1), Angle()), -limit, limit, subject, "Σ K†K must be 1."
        )
        for (row, column), entry in zip(places, entries, strict=True)
        if channel and not row
    ]
    return [*bounds, Map.of(wires, values, keeps_trace)]


def _of_exponents(xp: Framework, thetas: Any) -> Any:
    return _of_matrices(xp, special_unitaries(xp, thetas))


def _of_matrices(xp: Framework, matrices: Any) -> Any:
    return _of_kraus_matrices(xp, matrices[..., None, :, :])


def _of_kraus_matrices(xp: Framework, matrices: Any) -> Any:
    """The maps of stacks (..., Kraus matrices, row, column)."""
    matrices, side = xp.cast(matrices, np.dtype(complex)), int(matrices.shape[-1])
    pairs = matrices[..., :, None, :, None] * xp.conj(matrices)[..., None, :, None, :]
    both_sides = pairs.sum(-5).reshape((*matrices.shape[:-3], side**2, side**2))
    left, right = map(xp.array, _changes_of_basis(side))
    return xp.matmul(xp.matmul(left, both_sides), right)


@cache
def _changes_of_basis(side: int) -> tuple[np.ndarray, np.ndarray]:
    words = basis(side.bit_length() - 1).reshape(side**2, side**2)
    return words.conj() / side, words.T
