"""Applying a `Matrix` in the framework, between two Programs."""

import math
from typing import Any

import numpy as np

from qdp.engine.dense import apply_matrix, dagger
from qdp.engine.framework import Framework
from qdp.engine.noise.matrices import diagonals, flattened, replaced
from qdp.engine.results import unless_bad
from qdp.plugin.instructions import Matrix

_LOST = "postselects an outcome that has probability zero. Postselect one that can occur."


def on_states(xp: Framework, step: Matrix, states: Any, matrix: Any, validate: bool) -> Any:
    """The new states, and the chance of passing if the step postselects."""
    states = _product(xp, step, states, matrix)
    if not step.is_postselection:
        return states, None
    chance = xp.real(xp.conj(states) * states).sum(1)
    # Below this, what is left of the state is rounding error.
    least = float(100 * np.finfo(xp.dtype_of(chance)).eps) ** 2
    states, divisor = _surviving(xp, states, chance, least, validate)
    return states / xp.sqrt(divisor)[:, None], chance


def on_density_matrices(
    xp: Framework, step: Matrix, states: Any, matrix: Any, validate: bool
) -> Any:
    """As `on_states`."""
    if step.form == "density matrix":
        return replaced(xp, states, matrix, step.wires), None
    if step.form == "Kraus":
        dense = step._replace(form="dense")
        parts = [_conjugated(xp, dense, states, matrix[n]) for n in range(len(matrix))]
        return sum(parts[1:], parts[0]), None
    states = _conjugated(xp, step, states, matrix)
    if not step.is_postselection:
        return states, None
    chance = xp.real(diagonals(flattened(states))).sum(1)
    least = float(10 * np.finfo(xp.dtype_of(chance)).eps)
    states, divisor = _surviving(xp, states, chance, least, validate)
    return states / divisor[:, None, None], chance


def both_chances(first: Any, second: Any) -> Any:
    """None stands for a certainty."""
    return second if first is None else first if second is None else first * second


def _product(xp: Framework, step: Matrix, states: Any, matrix: Any) -> Any:
    if step.is_adjoint and step.form == "sparse":
        return xp.conj(_product(xp, step._replace(is_adjoint=False), xp.conj(states), matrix.T))
    if step.is_adjoint:
        matrix = xp.conj(matrix) if step.form == "diagonal" else dagger(xp, matrix)
    return apply_matrix(xp, states, matrix, step.wires, step.controls, step.form)


def _conjugated(xp: Framework, step: Matrix, states: Any, matrix: Any) -> Any:
    """MρM† is M(Mρ)†, since ρ is Hermitian."""
    half = _product(xp, step, flattened(states), matrix).reshape(states.shape)
    return _product(xp, step, flattened(dagger(xp, half)), matrix).reshape(states.shape)


def _surviving(xp: Framework, states: Any, chance: Any, least: float, validate: bool) -> Any:
    is_lost = xp.detach(chance) <= least
    if validate:
        states = unless_bad(xp, states, is_lost, lambda _: _LOST)
    return states, xp.where(is_lost, math.nan, chance)
