"""A bound tape, ready to run on any values of the same shapes, in its framework."""

import math
from collections.abc import Sequence
from copy import copy
from functools import reduce
from typing import Any

import numpy as np

from qdp.backends.executable import real_of
from qdp.engine.dense import apply_matrix
from qdp.engine.errors import Wording
from qdp.engine.operands import Operand
from qdp.engine.operations import Run, run_of
from qdp.engine.results import unless_bad, wire_ordering
from qdp.plugin.binding import Binding
from qdp.plugin.instructions import Matrix
from qdp.plugin.lowering import Moves, lower
from qdp.plugin.sources import Arguments

_LOST = "postselects an outcome that has probability zero. Postselect one that can occur."
_WITH_MATRICES = Wording(
    angle_problem=Wording().angle_problem.replace("an angle", "a matrix entry or an angle")
)


class Circuit:
    def __init__(
        self,
        binding: Binding,
        validate: bool,
        moves: Moves | None = None,
        is_per_sample: Sequence[bool] | None = None,
    ) -> None:
        """A tracer `moves` the angles into fewer operands, and says which of those are batched."""
        sources = binding.sources
        self.xp, self.dtype, self.batch_size = sources.xp, sources.dtype, sources.batch_size
        self.readings, self._starts = binding.measurements.readings, binding.starts
        self._programs, self._matrices = lower(binding.structure, moves)
        self._orderings = [p.readout and wire_ordering(self.xp, p.readout) for p in self._programs]
        self._is_per_sample = sources.is_per_sample if is_per_sample is None else is_per_sample
        self._validate, self._runs = validate, list[Run]()
        self._size = 1 if self.batch_size is None else self.batch_size
        self.values_shape: tuple[int, ...] = (self._size, self._programs[-1].outputs)

    def reshaped(self, values_shape: tuple[int, ...]) -> "Circuit":
        """One whose `evolve` gives the values in this shape, and so saves its caller a reshape."""
        other = copy(self)
        other.values_shape, other._runs = values_shape, []
        return other

    def __call__(self, arguments: Arguments) -> list[Any]:
        """One result for each measurement, shaped as PennyLane shapes it."""
        values, states, _ = self.evolve(arguments)
        return self.read(values, states, arguments)

    def read(self, values: Any, states: Any, arguments: Arguments) -> list[Any]:
        results = [reading(values, states, arguments) for reading in self.readings]
        return results if self.batch_size is not None else [result[0] for result in results]

    def evolve(self, arguments: Arguments) -> tuple[Any, Any, Any]:
        """The last Program's values and states, and the chance of passing any postselections."""
        xp, (angles, _, extras) = self.xp, arguments
        rows, survival = self._first_rows(extras) if self._starts else None, None
        for index, run in enumerate(self._runs or self._make_runs(rows, angles)):
            if index:
                rows, chance = self._apply(self._matrices[index - 1], rows, extras)
                if chance is not None:
                    survival = chance if survival is None else survival * chance
            values, states = xp.apply(run, (rows, *angles))
            if (in_order := self._orderings[index]) is None:
                return values, None, survival
            rows = in_order(states if run.batch else states[None])
        return values, rows, survival

    def _make_runs(self, rows: Any, angles: Sequence[Any]) -> list[Run]:
        batch, runs = () if self.batch_size is None else (self.batch_size,), []
        pairs = zip(angles, self._is_per_sample, strict=True)
        operands = [Operand.of(array.shape, batch, flag) for array, flag in pairs]
        first = None if rows is None else Operand.of(rows.shape, batch, rows.ndim == 2)
        checked = _WITH_MATRICES if self._programs[0].matrices else Wording()
        wording = checked if self._validate else None
        for program in self._programs:
            shape = self.values_shape if program is self._programs[-1] else (self._size, 0)
            runs.append(run_of(program, self.dtype, batch, (first, *operands), shape, wording))
            if program.readout is not None:
                first = Operand.of((self._size, 1 << len(program.readout.flips)), batch, True)
            # From here on a state of zero is a matrix's doing, not a fault of the data.
            wording = None
        self._runs = runs
        return runs

    def _first_rows(self, extras: Sequence[Any]) -> Any:
        xp, validate = self.xp, self._validate
        if len(self._starts) == 1:
            _, extra, embedding = self._starts[0]
            return embedding.checked(xp, extras[extra]) if validate else extras[extra]
        factors = [
            embedding.states(xp, extras[extra], self.dtype, validate)
            for _, extra, embedding in self._starts
        ]
        return reduce(_product_state, factors)

    def _apply(self, step: Matrix, states: Any, extras: Sequence[Any]) -> tuple[Any, Any]:
        xp, matrix = self.xp, extras[step.extra]
        if step.is_adjoint and step.form == "sparse":
            matrix, states = matrix.T, xp.conj(states)
        elif step.is_adjoint:
            matrix = xp.conj(matrix if step.form == "diagonal" else xp.swapaxes(matrix, -1, -2))
        states = apply_matrix(xp, states, matrix, step.wires, step.controls, step.form)
        if not step.is_postselection:
            return xp.conj(states) if step.is_adjoint and step.form == "sparse" else states, None
        chance = xp.real(xp.conj(states) * states).sum(1)
        # Below this, what is left of the state is rounding error.
        is_lost = xp.detach(chance) <= float(100 * np.finfo(real_of(self.dtype)).eps) ** 2
        if self._validate:
            states = unless_bad(xp, states, is_lost, lambda _: _LOST)
        return states / xp.sqrt(xp.where(is_lost, math.nan, chance))[:, None], chance


def _product_state(left: Any, right: Any) -> Any:
    product = left[..., :, None] * right[..., None, :]
    return product.reshape((*product.shape[:-2], left.shape[-1] * right.shape[-1]))
