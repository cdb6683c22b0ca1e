"""Observables as sums of Pauli words, which the kernels measure, or else as maps on the state."""

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import getval
from pennylane.exceptions import DeviceError
from pennylane.ops import LinearCombination, Prod, SProd, Sum, SymbolicOp
from pennylane.ops.qubit.observables import BasisStateProjector

from qdp.circuits.dense import apply_matrix, dagger, on_wires
from qdp.circuits.mixed.paulis import LETTERS, matrix_of
from qdp.circuits.readings import Action
from qdp.circuits.sources import Sources
from qdp.circuits.structure import word_of
from qdp.circuits.terms import PauliTerm, multiply
from qdp.pennylane.operations.operator_matrices import operator_matrix
from qdp.pennylane.parameters import holds_arrays

Places = Mapping[int, int]
_MAX_MATRIX_WIRES = 3
_LETTERS = (qml.X, qml.Y, qml.Z, qml.Identity)


def pauli_terms(obs: Any, sources: Sources) -> list[PauliTerm] | None:
    """The observable as a sum, or None if that would be long or cannot be had.

    PennyLane's `pauli_rep` is no use here: it holds the coefficients' values at construction.
    """
    if type(obs) in (qml.X, qml.Y, qml.Z):
        return [PauliTerm(1, None, ((sources.wires(obs.wires)[0], obs.name[-1]),))]
    if type(obs) is qml.Identity:
        return [PauliTerm(1, None, ())]
    if isinstance(obs, Sum):
        parts = [
            multiply(_scalar(c, sources), pauli_terms(op, sources)) for c, op in _summands(obs)
        ]
        return None if None in parts else [term for part in parts for term in part or ()]
    if isinstance(obs, SProd):
        return multiply(_scalar(obs.scalar, sources), pauli_terms(obs.base, sources))
    if isinstance(obs, Prod):
        return reduce(multiply, (pauli_terms(op, sources) for op in obs.operands))
    if len(obs.wires) > _MAX_MATRIX_WIRES or not obs.has_matrix or holds_arrays(sources.xp, obs):
        return None
    matrix, wires = np.asarray(operator_matrix(sources.xp, obs)), sources.wires(obs.wires)
    if matrix.ndim != 2:
        return None
    terms = []
    for letters in itertools.product(LETTERS, repeat=len(wires)):
        word = tuple(sorted(word_of(wires, letters)))
        terms.append(PauliTerm(np.vdot(matrix_of(letters), matrix) / len(matrix), None, word))
    if type(obs) is qml.Hermitian:
        terms = [term._replace(factor=term.factor.real) for term in terms]
    return [term for term in terms if term.factor]


def is_of_paulis(obs: Any) -> bool:
    if isinstance(obs, Sum | Prod):
        return all(map(is_of_paulis, obs.operands))
    return is_of_paulis(obs.base) if isinstance(obs, SProd) else type(obs) in _LETTERS


def measured_apart(obs: Any, sources: Sources) -> list[tuple[list[PauliTerm], Any]]:
    """The observable as a sum of products of a Pauli sum and of None, or of a number and an
    operator that is measured in its own eigenbasis."""
    if is_of_paulis(obs) and (terms := pauli_terms(obs, sources)) is not None:
        return [(terms, None)]
    pairs = _summands(obs) if isinstance(obs, Sum) else []
    pairs = [(obs.scalar, obs.base)] if isinstance(obs, SProd) else pairs
    scalars = [_scalar(scalar, sources) for scalar, _ in pairs]
    if not pairs or None in scalars:
        return [([PauliTerm(1, None, ())], obs)]
    return [
        (multiply(scalar, terms) or [], rest)
        for scalar, (_, op) in zip(scalars, pairs, strict=True)
        for terms, rest in measured_apart(op, sources)
    ]


def is_surely_hermitian(obs: Any) -> bool:
    """Whether its form alone shows that it is Hermitian, with no look at any value."""
    if isinstance(obs, Sum | SProd):
        parts = _summands(obs) if isinstance(obs, Sum) else [(obs.scalar, obs.base)]
        return all(_is_real(scalar) and is_surely_hermitian(op) for scalar, op in parts)
    if isinstance(obs, Prod):
        return not obs.has_overlapping_wires and all(map(is_surely_hermitian, obs.operands))
    # Preprocessing has checked every other kind.
    return not isinstance(obs, SymbolicOp)


def _is_real(scalar: Any) -> bool:
    scalar = getval(scalar)
    return "complex" not in str(getattr(scalar, "dtype", None) or np.asarray(scalar).dtype)


def _summands(obs: Sum) -> list[tuple[Any, Any]]:
    if isinstance(obs, LinearCombination):
        return list(zip(obs.coeffs, obs.ops, strict=True))
    return [(1.0, operand) for operand in obs.operands]


def _scalar(value: Any, sources: Sources) -> list[PauliTerm] | None:
    if not sources.xp.owns(value):
        return None if np.ndim(value) else [PauliTerm(complex(value), None, ())]
    value = sources.xp.array(value)
    return None if value.ndim or not _is_real(value) else [PauliTerm(1, value, ())]


def action_of(obs: Any, sources: Sources, places: Places, is_adjoint: bool = False) -> Action:
    """`places` says where each wire is in the states."""
    given = sources, places, is_adjoint
    if isinstance(obs, Sum):
        parts = [_scaled(scalar, op, *given) for scalar, op in _summands(obs)]
        return lambda states, arrays: reduce(operator.add, (part(states, arrays) for part in parts))
    if isinstance(obs, SProd):
        return _scaled(obs.scalar, obs.base, *given)
    if isinstance(obs, Prod):
        operands = obs.operands if is_adjoint else reversed(obs.operands)
        parts = [action_of(operand, *given) for operand in operands]
        return lambda states, arrays: reduce(lambda s, part: part(s, arrays), parts, states)
    if type(obs) is qml.Identity:
        return lambda states, _: states
    xp, wires, form = sources.xp, tuple(places[w] for w in sources.wires(obs.wires)), "dense"
    if isinstance(obs, qml.Projector):
        return _projection(obs, wires, sources)
    if obs.has_matrix and not isinstance(obs, qml.SparseHamiltonian):
        index = sources.array(operator_matrix(xp, obs), 2)
    elif obs.has_sparse_matrix:
        matrix = obs.sparse_matrix()
        index, form = sources.array(matrix.conj().T if is_adjoint else matrix, 2), "sparse"
    else:
        raise DeviceError(
            f"the observable {obs.name} has no matrix, so qdp cannot measure it. Use the "
            "device that it was made for, such as default.gaussian for continuous variables."
        )
    if is_adjoint and form == "dense":
        return lambda states, arrays: apply_matrix(xp, states, dagger(xp, arrays[index]), wires)
    return lambda states, arrays: apply_matrix(xp, states, arrays[index], wires, (), form)


def _scaled(scalar: Any, obs: Any, sources: Sources, places: Places, is_adjoint: bool) -> Action:
    index, action = sources.array(scalar, 0), action_of(obs, sources, places, is_adjoint)
    xp, dtype = sources.xp, sources.dtype

    def scaled(states: Any, arrays: Sequence[Any]) -> Any:
        factor = xp.cast(arrays[index], dtype, copy=True)[..., None]
        return (xp.conj(factor) if is_adjoint else factor) * action(states, arrays)

    return scaled


def _projection(obs: Any, wires: tuple[int, ...], sources: Sources) -> Action:
    """|φ⟩⟨φ| from the vector alone: the matrix would be its square in size."""
    vector = obs.data[0]
    if isinstance(obs, BasisStateProjector):
        vector = np.zeros(1 << len(wires))
        vector[_basis_index(obs.data[0])] = 1
    index, xp, dtype = sources.array(vector, 1), sources.xp, sources.dtype

    def project(states: Any, arrays: Sequence[Any]) -> Any:
        ket = xp.cast(arrays[index], dtype, copy=True)[..., None, :]
        return on_wires(xp, lambda rows: xp.matmul(rows, dagger(xp, ket)) * ket, states, wires)

    return project


def outcome_of(obs: Any) -> int | None:
    """The basis state of its wires that it projects on, or None if it is anything else."""
    parts = obs.operands if isinstance(obs, Prod) and not obs.has_overlapping_wires else [obs]
    if not all(isinstance(part, BasisStateProjector) for part in parts):
        return None
    bits = {w: bit for part in parts for w, bit in zip(part.wires, part.data[0], strict=True)}
    return _basis_index(bits[wire] for wire in obs.wires)


def _basis_index(bits: Iterable[Any]) -> int:
    return reduce(lambda index, bit: 2 * index + int(bit), bits, 0)
