"""A lowered tape, ready to run on any values of its tensors.

It is usually one Program. A matrix that the kernels cannot take cuts it in two, and torch applies
that matrix to the states in between.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch

from qdp.backends.plan import Preparation
from qdp.engine.amplitude import BadRowError
from qdp.engine.dense import apply_matrix
from qdp.engine.run import Runner
from qdp.plugin.instructions import Dense, Instruction, Outputs, Rotate, Shift, build_program
from qdp.plugin.lowering import Lowered
from qdp.plugin.sources import Arguments

# For each source of angles, where each slot of its table has moved to.
SlotMaps = Mapping[int, Sequence[int]]


class Circuit:
    def __init__(self, lowered: Lowered, slot_maps: SlotMaps | None = None) -> None:
        sources = lowered.sources
        self.dtype, self.device, self.batch_size = sources.dtype, sources.device, sources.batch_size
        self.readings, self._starts = lowered.measurements.readings, lowered.starts
        num_wires = len(sources.wire_numbers)

        self._dense: list[Dense] = []
        runs: list[list[Instruction]] = [[]]
        for step in lowered.instructions:
            if isinstance(step, Dense):
                self._dense.append(step)
                runs.append([])
            else:
                runs[-1].append(_moved(step, slot_maps) if slot_maps else step)

        wires = tuple(wire for start in self._starts for wire in start.wires)
        preparation = Preparation(len(wires), 0j, False) if wires else None
        if len(self._starts) == 1:
            preparation = self._starts[0].embedding.preparation
        self._size = 1 if self.batch_size is None else self.batch_size
        self.runners = []
        for steps in runs:
            outputs = lowered.measurements.outputs if steps is runs[-1] else Outputs()
            program = build_program(num_wires, wires, preparation, tuple(steps), outputs)
            self.runners.append(Runner(program, self._size, self.dtype, self.device))
            wires, preparation = tuple(range(num_wires)), Preparation(num_wires, 0j, False)

    def evolve(self, arguments: Arguments, validate: bool) -> tuple[torch.Tensor, Any, Any]:
        """The last Program's values and states, and the chance of passing every postselection."""
        shared, per_sample, _, extras = arguments
        rows, survival = self._first_rows(extras, self._size, validate), 1.0
        states: Any
        values, states = self.runners[0](rows, shared, per_sample, validate)
        for index, step in enumerate(self._dense, start=1):
            rows, chance = _apply(step, states, extras, validate)
            survival = survival * chance
            # From here on a state of zero is a matrix's doing, not a fault of the data.
            values, states = self.runners[index](rows, shared, per_sample, False)
        return values, states, survival

    def __call__(self, arguments: Arguments, validate: bool) -> list[torch.Tensor]:
        """One result for each measurement, shaped as PennyLane shapes it."""
        values, states, _ = self.evolve(arguments, validate)
        return self.read(values, states, arguments)

    def read(self, values: torch.Tensor, states: Any, arguments: Arguments) -> list[torch.Tensor]:
        results = [reading(values, states, arguments) for reading in self.readings]
        return results if self.batch_size is not None else [result[0] for result in results]

    def _first_rows(self, extras: Sequence[torch.Tensor], size: int, validate: bool) -> Any:
        if not self._starts:
            return None
        if len(self._starts) == 1:
            rows = extras[self._starts[0].extra]
            rows = rows if rows.ndim == 2 else rows.expand(size, -1)
            if validate:
                self._starts[0].embedding.check(rows)
            return rows
        factors = [
            start.embedding.states(extras[start.extra], self.dtype, validate).expand(size, -1)
            for start in self._starts
        ]
        return reduce(lambda a, b: (a[:, :, None] * b[:, None, :]).flatten(1), factors)


def _moved(step: Instruction, slot_maps: SlotMaps) -> Instruction:
    if not isinstance(step, Rotate | Shift) or step.angle.source not in slot_maps:
        return step
    slot = slot_maps[step.angle.source][step.angle.slot]
    return step._replace(angle=step.angle._replace(slot=slot))


def _apply(
    step: Dense, states: torch.Tensor, extras: Sequence[torch.Tensor], validate: bool
) -> tuple[torch.Tensor, Any]:
    matrix = extras[step.extra]
    if step.is_adjoint:
        matrix = matrix.conj() if step.is_diagonal else matrix.transpose(-1, -2).conj()
    states = apply_matrix(states, matrix, step.wires, step.controls, step.is_diagonal)
    if not step.is_postselection:
        return states, 1.0
    norms = torch.linalg.vector_norm(states, dim=1, keepdim=True)
    # Below this, what is left of the state is rounding error.
    is_lost = norms <= 100 * torch.finfo(norms.dtype).eps
    if validate and is_lost.any():
        raise BadRowError(
            int(is_lost.nonzero()[0, 0]),
            "postselects an outcome that has probability zero. Postselect one that can occur.",
        )
    return states / norms.masked_fill(is_lost, torch.nan), norms[:, 0].square()
