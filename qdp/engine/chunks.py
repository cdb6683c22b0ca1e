"""Forward and backward passes over a batch, a chunk at a time.

The backward pass undoes each step on the state and its cotangent together, so memory does not grow
with depth. It starts from the final states: those are saved up to a budget, and beyond it computed
again, so memory does not grow with the batch either.
"""

from collections.abc import Iterator
from typing import Any

import torch

from qdp.backends import backend_for
from qdp.backends.memory import ALWAYS_FITS, require_memory
from qdp.backends.plan import Batch, Plan, Wanted
from qdp.engine.amplitude import BadRowError, amplitude, amplitude_gradient, bad_row_error
from qdp.engine.program import Program
from qdp.engine.tables import plan_for
from qdp.engine.transforms import outside_transforms


class Chunks:
    """The passes of one Program, for batches of the size, dtype and device of `model`."""

    def __init__(self, program: Program, model: Batch) -> None:
        self._program, self._backend = program, backend_for(model.device)
        self._geometry = self._backend.geometry(model)
        self._plan = plan_for(program, self._geometry)
        self._backward_plans: dict[Wanted, Plan] = {}
        self._state_bytes = model.dtype.itemsize << program.num_qubits
        length, budget = self._backend.chunking(self._plan, model)
        total = model.size * (4 * self._state_bytes + 8 * program.outputs)
        # The usual step is one chunk that surely fits, and has no time for slicing and asking.
        self.is_small = model.size <= length and total <= min(budget, ALWAYS_FITS)

    def forward(
        self, batch: Batch, values: torch.Tensor, validate: bool, saving: bool
    ) -> tuple[torch.Tensor | None, list[torch.Tensor]]:
        """Fills `values`. Returns all the states if they are a result, or else the saved ones."""
        qubits, is_returned = self._program.num_qubits, self._program.readout is not None
        if self.is_small and not is_returned:
            saved = [batch.new_states(qubits)] if saving else []
            self._run_forward(batch, 0, values, saved[0] if saving else None, validate)
            return None, saved

        length, budget = self._backend.chunking(self._plan, batch)
        # The backward pass works on a copy of a chunk's states, and on their cotangent.
        working = min(length, batch.size) * (3 if saving else not is_returned)
        require_memory(
            (batch.size * is_returned + working) * self._state_bytes + values.nbytes,
            batch.device,
            f"A circuit of {qubits} qubits on {batch.size} sample(s)",
            "Use fewer qubits, a smaller batch or single precision.",
        )
        result, saved = None, []
        if is_returned:
            result = torch.empty((batch.size, 1 << qubits), dtype=batch.dtype, device=batch.device)
        values = values.view(batch.size, self._plan.outputs)
        for part, chunk in _chunks(batch, length):
            states = _part(result, part)
            if saving and result is None and part.stop * self._state_bytes <= budget:
                states = chunk.new_states(qubits)
                saved.append(states)
            self._run_forward(chunk, part.start, values[part], states, validate)
        return result, saved

    def _run_forward(
        self, chunk: Batch, first_row: int, values: torch.Tensor, states: Any, validate: bool
    ) -> None:
        bad_row = self._backend.run_forward(self._plan, chunk, values, states, validate)
        if validate and bad_row >= 0:
            raise _explain(chunk, bad_row).at(first_row + bad_row)

    def backward(
        self,
        batch: Batch,
        finals: list[torch.Tensor],
        grad_values: torch.Tensor,
        grad_states: torch.Tensor | None,
        wanted: Wanted,
    ) -> tuple[torch.Tensor | None, ...]:
        """The gradients of the batch's three tensors. `finals` is what `forward` returned."""
        plan = self._backward_plans.get(wanted)
        if plan is None:
            plan = self._backward_plans[wanted] = plan_for(self._program, self._geometry, wanted)
        if self.is_small:
            return self._run_backward(plan, batch, finals[0], grad_values, grad_states, wanted)

        if finals and self._program.readout is None:
            length = len(finals[0])  # As the forward pass cut it, whatever memory is free by now.
        else:
            length = self._backend.chunking(self._plan, batch)[0]
            finals = list(finals[0].split(length)) if finals else []
        grad_values = grad_values.view(batch.size, plan.outputs)
        grad_rows, grad_shared, grad_per_sample = [], None, []
        for index, (part, chunk) in enumerate(_chunks(batch, length)):
            if index < len(finals):
                final = finals[index]
            else:
                final = chunk.new_states(plan.num_qubits)
                self._run_forward(chunk, 0, torch.empty_like(grad_values[part]), final, False)
            rows, shared, per_sample = self._run_backward(
                plan, chunk, final, grad_values[part], _part(grad_states, part), wanted
            )
            grad_shared = shared if grad_shared is None else grad_shared + shared
            grad_rows.append(rows)
            grad_per_sample.append(per_sample)
        return _joined(grad_rows), grad_shared, _joined(grad_per_sample)

    def start_of(self, batch: Batch, finals: torch.Tensor) -> torch.Tensor:
        """The prepared states of a small batch, found by undoing the circuit on its final ones."""
        plan = plan_for(self._program, self._geometry, wanted := Wanted(True, False, False))
        assert plan.preparation is not None
        with outside_transforms(), torch.no_grad():
            seeds = finals.real.new_zeros((batch.size, plan.outputs))
            start = self._backend.run_backward(plan, batch, finals, seeds, finals, wanted).start
            assert start is not None
            return start[:, : 1 << plan.preparation.qubits]

    def _run_backward(self, plan: Plan, chunk: Batch, *arguments: Any) -> tuple[Any, Any, Any]:
        shared, per_sample, start = self._backend.run_backward(plan, chunk, *arguments)
        rows = chunk.rows
        if start is None or rows is None or plan.preparation is None:
            return None, shared, per_sample
        qubits, pad_with, normalize = plan.preparation
        cotangent = start[:, : 1 << qubits]
        if normalize:
            prepared = amplitude(rows, 1 << qubits, chunk.dtype, pad_with, validate=False)
            return amplitude_gradient(rows, prepared, cotangent, pad_with), shared, per_sample
        cotangent = cotangent if rows.is_complex() else cotangent.real
        return cotangent.to(rows.dtype, copy=True), shared, per_sample


def _chunks(batch: Batch, length: int) -> Iterator[tuple[slice, Batch]]:
    for start in range(0, batch.size, length):
        part = slice(start, min(start + length, batch.size))
        rows, per_sample = _part(batch.rows, part), _part(batch.per_sample, part)
        yield part, batch._replace(size=part.stop - start, rows=rows, per_sample=per_sample)


def _part(tensor: torch.Tensor | None, part: slice) -> Any:
    return None if tensor is None else tensor[part]


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else torch.cat(parts)


def _explain(batch: Batch, row: int) -> BadRowError:
    angles = batch.per_sample
    if batch.rows is None or (angles is not None and not angles[row].isfinite().all()):
        problem = "gives a gate an angle that is NaN or infinite."
        return BadRowError(row, f"{problem} Replace the value, or drop the row.")
    return bad_row_error(batch.rows, row, "Drop it, or add a constant feature.")
