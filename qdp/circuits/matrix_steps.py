"""Applying a `Matrix` in the framework, between two Programs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qdp.circuits.dense import apply_matrix, dagger
from qdp.circuits.mixed.density import diagonals, flattened, replaced
from qdp.circuits.sources import Arguments
from qdp.circuits.structure import Matrix
from qdp.engine.framework import Framework
from qdp.engine.results import unless_bad

_LOST = "postselects an outcome that has probability zero. Postselect one that can occur."


def on_states(xp: Framework, step: Matrix, validate: bool, states: Any, given: Arguments) -> Any:
    states = _product(xp, step, given.arrays[step.array], states)
    if not step.is_postselection:
        return states
    chance = xp.real(xp.conj(states) * states).sum(1)
    states, divisor = surviving(xp, states, chance, True, validate)
    return states / xp.sqrt(divisor)[:, None]


def on_density_matrices(
    xp: Framework, step: Matrix, validate: bool, states: Any, given: Arguments
) -> Any:
    matrix = given.arrays[step.array]
    if step.form == "density matrix":
        return replaced(xp, states, matrix, step.wires)
    if step.form == "Kraus":
        dense = step._replace(form="dense")
        parts = [
            conjugated(xp, partial(_product, xp, dense, matrix[n]), states)
            for n in range(len(matrix))
        ]
        return sum(parts[1:], parts[0])
    states = conjugated(xp, partial(_product, xp, step, matrix), states)
    if not step.is_postselection:
        return states
    chance = xp.real(diagonals(flattened(states))).sum(1)
    states, divisor = surviving(xp, states, chance, False, validate)
    return states / divisor[:, None, None]


def _product(xp: Framework, step: Matrix, matrix: Any, states: Any) -> Any:
    if step.is_adjoint and step.form == "sparse":
        return xp.conj(_product(xp, step._replace(is_adjoint=False), matrix.T, xp.conj(states)))
    if step.is_adjoint and step.form == "preparation":
        step = step._replace(form="adjoint preparation")
    elif step.is_adjoint:
        matrix = xp.conj(matrix) if step.form == "diagonal" else dagger(xp, matrix)
    return apply_matrix(xp, states, matrix, step.wires, step.controls, step.form)


def conjugated(xp: Framework, multiply: Callable[[Any], Any], states: Any) -> Any:
    """MρM†, where `multiply` applies M to states. That is M(Mρ)†, since ρ is Hermitian."""
    half = multiply(flattened(states)).reshape(states.shape)
    return multiply(flattened(dagger(xp, half))).reshape(states.shape)


def surviving(
    xp: Framework, states: Any, chance: Any, is_square: bool, validate: bool, problem: str = _LOST
) -> Any:
    """The states and their chance of passing, which is an error or NaN if it is only rounding.
    A chance that `is_square`, of amplitudes, has only the square of their rounding."""
    epsilon = float(np.finfo(xp.dtype_of(chance)).eps)
    is_lost = xp.detach(chance) <= ((100 * epsilon) ** 2 if is_square else 10 * epsilon)
    if validate:
        states = unless_bad(xp, states, is_lost, lambda _: problem)
    return states, xp.where(is_lost, math.nan, chance)
