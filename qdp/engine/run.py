"""Running a Program on a batch, with adjoint gradients.

The backward pass undoes each step on the state and its cotangent together, so memory does not grow
with depth. It starts from the final states: those are saved up to a budget, and beyond it computed
again chunk by chunk, so memory does not grow with the batch either.
"""

from collections.abc import Iterator
from typing import Any

import torch

from qdp.backends import backend_for
from qdp.backends.memory import require_memory
from qdp.backends.plan import Batch, Gradients, Wanted
from qdp.backends.reference.circuit import spell
from qdp.engine.amplitude import BadRowError, amplitude, amplitude_gradient, bad_row_error
from qdp.engine.program import Program
from qdp.engine.tables import plan_for
from qdp.engine.transforms import is_transformed, twin_gradients
from qdp.engine.twin import run_twin


def run(
    program: Program, batch: Batch, validate: bool = True
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The (batch, outputs) values, and the states in wire order if the Program has a readout."""
    tensors = (batch.rows, batch.shared, batch.per_sample)
    states: torch.Tensor | None
    if batch.size == 0 or is_transformed():
        values, states = run_twin(program, batch)
    elif torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        values, states = _Circuit.apply((program, batch, validate), *tensors)
    else:
        values, states, _ = _forward(program, batch, validate, saving=False)
    if program.readout is None or states is None:
        return values, None
    return values, _in_wire_order(program, states)


def _in_wire_order(program: Program, states: torch.Tensor) -> torch.Tensor:
    bits = program.readout or ()
    size = 1 << len(bits)
    if all(bit == (1 << place, 0) for place, bit in enumerate(reversed(bits))):
        return states if size == states.shape[1] else states[:, :size].contiguous()
    indices = torch.arange(size, device=states.device)
    origins = torch.empty_like(indices).scatter_(0, spell(indices, bits), indices)
    return states.index_select(1, origins)


def _chunks(batch: Batch, length: int) -> Iterator[tuple[slice, Batch]]:
    if batch.size <= length:
        yield slice(0, batch.size), batch
        return
    for start in range(0, batch.size, length):
        part = slice(start, min(start + length, batch.size))
        rows, per_sample = _part(batch.rows, part), _part(batch.per_sample, part)
        yield part, batch._replace(size=part.stop - start, rows=rows, per_sample=per_sample)


def _part(tensor: torch.Tensor | None, part: slice) -> Any:
    return tensor if tensor is None or part.stop - part.start == tensor.shape[0] else tensor[part]


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 or parts[0] is None else torch.cat(parts)


def _forward(
    program: Program, batch: Batch, validate: bool, saving: bool
) -> tuple[torch.Tensor, torch.Tensor | None, list[torch.Tensor]]:
    """The values, all the states if they are a result, and otherwise the saved chunks' states."""
    backend = backend_for(batch.device)
    plan = plan_for(program, backend.geometry(batch.dtype, batch.device))
    length, budget = backend.chunking(plan, batch)
    state_bytes = batch.dtype.itemsize << program.num_qubits
    returned = 0 if program.readout is None else batch.size
    # The backward pass works on a copy of a chunk's states, and on their cotangent.
    working = min(length, batch.size) * (3 if saving else not returned)
    require_memory(
        (returned + working) * state_bytes + batch.size * plan.outputs * 8,
        batch.device,
        f"A circuit of {program.num_qubits} qubits on {batch.size} sample(s)",
        "Use fewer qubits, a smaller batch or single precision.",
    )
    result = batch.new_states(program.num_qubits) if returned else None
    if batch.rows is not None and (batch.rows.is_conj() or batch.rows.is_neg()):
        batch = batch._replace(rows=batch.rows.resolve_conj().resolve_neg())
    values, saved = [], []
    for part, chunk in _chunks(batch, length):
        states = _part(result, part)
        if saving and result is None and part.stop * state_bytes <= budget:
            states = chunk.new_states(program.num_qubits)
            saved.append(states)
        chunk_values, bad_row = backend.run_forward(plan, chunk, states, validate)
        if validate and bad_row >= 0:
            raise _explain(batch, part.start + bad_row)
        values.append(chunk_values)
    return _joined(values), result, saved


def _explain(batch: Batch, row: int) -> BadRowError:
    if batch.rows is None or (
        batch.per_sample is not None and not batch.per_sample[row].isfinite().all()
    ):
        return BadRowError(
            row,
            "gives a gate an angle that is NaN or infinite. Replace the value, or drop the row.",
        )
    return bad_row_error(batch.rows, row, "Drop it, or add a constant feature.")


class _Circuit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Program, Batch, bool], *tensors: Any) -> Any:
        program, batch, validate = call
        values, states, saved = _forward(program, batch, validate, saving=True)
        ctx.program, ctx.shape = program, batch[:3]
        # The backward pass must cut the batch as this one did, whatever memory is free by then.
        ctx.length = saved[0].shape[0] if saved else None
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, states, *saved)
        return values, states

    @staticmethod
    def backward(ctx: Any, grad_values: Any, grad_states: Any) -> Any:
        rows, shared, per_sample, states, *saved = ctx.saved_tensors
        _, *needs = ctx.needs_input_grad
        program, batch = ctx.program, Batch._make((*ctx.shape, rows, shared, per_sample))
        if torch.is_grad_enabled() or is_transformed(grad_values, grad_states):
            return None, *twin_gradients(
                lambda *tensors: run_twin(program, Batch._make((*batch[:3], *tensors))),
                (rows, shared, per_sample),
                needs,
                (grad_values, grad_states),
            )

        backend = backend_for(batch.device)
        geometry = backend.geometry(batch.dtype, batch.device)
        wanted = Wanted(needs[1], needs[2], needs[0])
        forward_plan, plan = plan_for(program, geometry), plan_for(program, geometry, wanted)
        if rows is not None:
            batch = batch._replace(rows=rows.resolve_conj().resolve_neg())
        if grad_values is None:
            real = batch.dtype.to_real()
            grad_values = torch.zeros((batch.size, plan.outputs), dtype=real, device=batch.device)
        grad_values = grad_values.resolve_neg().contiguous()
        if grad_states is not None:
            grad_states = grad_states.resolve_conj().resolve_neg().contiguous()

        grad_shared, grad_rows, grad_per_sample = None, [], []
        length = ctx.length or backend.chunking(forward_plan, batch)[0]
        for index, (part, chunk) in enumerate(_chunks(batch, length)):
            final = saved[index] if index < len(saved) else _part(states, part)
            if final is None:
                final = chunk.new_states(program.num_qubits)
                backend.run_forward(forward_plan, chunk, final, False)
            found = backend.run_backward(
                plan, chunk, final, _part(grad_values, part), _part(grad_states, part), wanted
            )
            grad_shared = found.shared if grad_shared is None else grad_shared + found.shared
            grad_per_sample.append(found.per_sample)
            grad_rows.append(_row_gradient(program, chunk, found))
        return None, _joined(grad_rows), grad_shared, _joined(grad_per_sample)


def _row_gradient(program: Program, chunk: Batch, found: Gradients) -> torch.Tensor | None:
    if found.start is None or chunk.rows is None or program.preparation is None:
        return None
    qubits, pad_with, normalize = program.preparation
    cotangent = found.start[:, : 1 << qubits]
    if not normalize:
        return (cotangent if chunk.rows.is_complex() else cotangent.real).to(
            chunk.rows.dtype, copy=True
        )
    prepared = amplitude(chunk.rows, 1 << qubits, chunk.dtype, pad_with, validate=False)
    return amplitude_gradient(chunk.rows, prepared, cotangent, pad_with)
