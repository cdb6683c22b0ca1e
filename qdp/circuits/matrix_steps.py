"""Applying a `Matrix` in the framework, between two Programs."""

import math
from typing import Any

import numpy as np

from qdp.circuits.dense import apply_matrix, dagger
from qdp.circuits.mixed.density import diagonals, flattened, replaced
from qdp.circuits.structure import Matrix
from qdp.engine.framework import Framework
from qdp.engine.results import unless_bad

_LOST = "postselects an outcome that has probability zero. Postselect one that can occur."


def on_states(xp: Framework, step: Matrix, states: Any, matrix: Any, validate: bool) -> Any:
    states = _product(xp, step, states, matrix)
    if not step.is_postselection:
        return states
    chance = xp.real(xp.conj(states) * states).sum(1)
    states, divisor = surviving(xp, states, chance, False, validate)
    return states / xp.sqrt(divisor)[:, None]


def on_density_matrices(
    xp: Framework, step: Matrix, states: Any, matrix: Any, validate: bool
) -> Any:
    if step.form == "density matrix":
        return replaced(xp, states, matrix, step.wires)
    if step.form == "Kraus":
        dense = step._replace(form="dense")
        parts = [_conjugated(xp, dense, states, matrix[n]) for n in range(len(matrix))]
        return sum(parts[1:], parts[0])
    states = _conjugated(xp, step, states, matrix)
    if not step.is_postselection:
        return states
    chance = xp.real(diagonals(flattened(states))).sum(1)
    states, divisor = surviving(xp, states, chance, True, validate)
    return states / divisor[:, None, None]


def _product(xp: Framework, step: Matrix, states: Any, matrix: Any) -> Any:
    if step.is_adjoint and step.form == "sparse":
        return xp.conj(_product(xp, step._replace(is_adjoint=False), xp.conj(states), matrix.T))
    if step.is_adjoint and step.form == "preparation":
        step = step._replace(form="adjoint preparation")
    elif step.is_adjoint:
        matrix = xp.conj(matrix) if step.form == "diagonal" else dagger(xp, matrix)
    return apply_matrix(xp, states, matrix, step.wires, step.controls, step.form)


def _conjugated(xp: Framework, step: Matrix, states: Any, matrix: Any) -> Any:
    """MρM† is M(Mρ)†, since ρ is Hermitian."""
    half = _product(xp, step, flattened(states), matrix).reshape(states.shape)
    return _product(xp, step, flattened(dagger(xp, half)), matrix).reshape(states.shape)


def surviving(xp: Framework, states: Any, chance: Any, is_mixed: bool, validate: bool) -> Any:
    """The states and their chance of passing, which is an error or NaN if it is only rounding."""
    epsilon = float(np.finfo(xp.dtype_of(chance)).eps)
    is_lost = xp.detach(chance) <= (10 * epsilon if is_mixed else (100 * epsilon) ** 2)
    if validate:
        states = unless_bad(xp, states, is_lost, lambda _: _LOST)
    return states, xp.where(is_lost, math.nan, chance)
