"""Evolutions and powers, as rotations where they can be, so that they have the usual shifts."""

from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml
import scipy.linalg
from pennylane.ops import Controlled, Evolution, Exp

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.circuits.gates import pauli_rotation, z_words
from qdp.circuits.sources import Sources
from qdp.circuits.structure import Node, PauliWord
from qdp.circuits.terms import PauliTerm
from qdp.engine.builder import Controls
from qdp.frameworks.placement import is_array
from qdp.pennylane.measurements.observables import pauli_terms
from qdp.pennylane.operations.gates import RULES
from qdp.pennylane.operations.operator_matrices import operator_matrix
from qdp.pennylane.parameters import arrays_in, parameters_in

_ROUNDING = 1e-14


def evolution(op: Any, sources: Sources, controls: Controls) -> list[Any] | None:
    """The evolution as nodes and operations, or None if only its matrix will do."""
    xp, time = sources.xp, op.param
    time = xp.array(time) if xp.owns(time) else np.asarray(time)
    if (xp.dtype_of(time) if xp.owns(time) else time.dtype).kind == "c":
        return None
    terms = pauli_terms(op.base, sources)
    if terms is not None and _are_rotations(terms):
        return [_rotation(term, time, sources, controls) for term in terms]
    if arrays_in(op.base) or not op.base.has_matrix or not (xp.owns(time) or time.ndim):
        return None
    generator = np.asarray(operator_matrix(xp, op.base))
    if generator.ndim > 2 or not _is_near(generator, generator.conj().T):
        return None
    levels, basis = np.linalg.eigh(generator)
    phases = _phases(op.wires, levels, time, sources, controls)
    return [qml.QubitUnitary(basis.conj().T, op.wires), *phases, qml.QubitUnitary(basis, op.wires)]


def _is_near(left: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.abs(left - right).max() <= _ROUNDING * len(left) * np.abs(left).max())


def _are_rotations(terms: list[PauliTerm]) -> bool:
    """Whether the words have real factors, and all commute."""
    return not any(term.factor.imag for term in terms) and all(
        _commute(dict(left.word), right.word) for left, right in combinations(terms, 2)
    )


def _commute(left: dict[int, str], right: PauliWord) -> bool:
    return sum(left.get(wire, letter) != letter for wire, letter in right) % 2 == 0


def _rotation(term: PauliTerm, time: Any, sources: Sources, controls: Controls) -> Node:
    xp, factor, word = sources.xp, 2 * float(term.factor.real), dict(term.word)
    if term.array is not None:
        time = term.array * (xp.array(time) if xp.owns(time) or time.ndim else float(time))
    elif not xp.owns(time):
        time, factor = time * factor, 1
    settings = "".join(word.values()), factor
    return Node(pauli_rotation, tuple(word), controls, (sources.angles(time),), settings)


def _phases(
    labels: Any, levels: np.ndarray, time: Any, sources: Sources, controls: Controls
) -> list[Any]:
    """exp(−i · time · levels), on the diagonal."""
    xp, wires = sources.xp, sources.wires(labels)
    if len(wires) > MAX_DENSE_WIRES:
        exponents = xp.cast(xp.array(time), np.dtype(complex))[..., None] * xp.array(-1j * levels)
        return [qml.DiagonalQubitUnitary(xp.library.exp(exponents), labels)]
    factors = scipy.linalg.hadamard(len(levels)) @ levels / len(levels)
    return [
        _rotation(PauliTerm(factor, None, word), time, sources, controls)
        for factor, word in zip(factors, z_words(wires), strict=True)
        if abs(factor) > _ROUNDING * np.abs(levels).max()
    ]


def power(op: Any, sources: Sources, controls: Controls) -> list[Any] | None:
    """The power as other operations, or None to leave it to its matrix.

    As on `default.qubit`, a fractional power multiplies the angle of a gate that is trained, and is
    otherwise the principal power of the matrix.
    """
    base, exponent = op.base, op.z
    if is_array(exponent) and not arrays_in(base):
        return _trained_exponent(op, sources)
    is_whole = isinstance(exponent, int)
    is_trained = is_array(exponent) or any(map(qml.math.requires_grad, parameters_in(base)))
    if not (is_whole or is_trained):
        return None
    if type(base) is Evolution:
        return [Evolution(base.base, base.param * exponent)]
    if type(base) is Exp:
        return [Exp(base.base, base.coeff * exponent)]
    core = base.base if isinstance(base, Controlled) else base
    is_named = type(core) in RULES or type(core) in (qml.PauliRot, qml.PCPhase)
    if (is_named or not (arrays_in(op) or isinstance(core, Exp))) and op.has_decomposition:
        return list(op.decomposition())
    if is_whole and not (base.has_matrix and len(op.wires) <= MAX_DENSE_WIRES):
        return [base if exponent > 0 else qml.adjoint(base)] * abs(exponent)
    return None


def _trained_exponent(op: Any, sources: Sources) -> list[Any] | None:
    """Uᶻ is an evolution for the time z, under i · log U."""
    matrix = np.asarray(operator_matrix(sources.xp, op.base) if op.has_matrix else (), complex)
    if matrix.ndim != 2 or not _is_near(matrix @ matrix.conj().T, np.eye(len(matrix))):
        return None
    triangle, basis = scipy.linalg.schur(matrix, "complex")
    angles = np.angle(np.diag(triangle))
    # The principal logarithm of −1 is iπ, on whichever side rounding has left it.
    angles[angles < -np.pi * (1 - _ROUNDING)] = np.pi
    generator = qml.Hermitian((basis * -angles) @ basis.conj().T, op.wires)
    return [Evolution(generator, op.z)]
