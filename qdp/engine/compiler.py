"""From a Program to an Executable, which goes through its batch a chunk at a time.

The backward pass undoes each step on the state and its cotangent together, so memory does not grow
with depth. It starts from the final states. Where those were too large to keep, it computes them
again, so memory does not grow with the batch either. So it does with the state before a matrix that
cannot be undone (see backends/writer.py).

Inputs: the rows, the shared angles, the per-sample angles; and backward also the final states, and
the cotangents of the values and of the states. Results: the values and the states; or the gradients
by the prepared state, by the shared angles and by the per-sample angles.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from qdp.backends.executable import (
    INPUTS,
    RESULTS,
    Array,
    Chunk,
    Executable,
    Gradients,
    Result,
    real_of,
)
from qdp.backends.plan import Preparation
from qdp.backends.writer import BaseWriter as Writer
from qdp.engine.planning.plans import plan_for
from qdp.engine.planning.tables import Places, Wanted
from qdp.engine.program import Program
from qdp.engine.tabulation import tabulation


def forward(
    writer: Writer, program: Program, batch: Chunk, sources: Places, results: Sequence[Any]
) -> Executable:
    """`results` are those of the values and of the states. Either may be None."""
    values = Array.dense(RESULTS[0], real_of(batch.dtype), (batch.size, program.outputs))
    states = _states(RESULTS[1], batch, program.state_qubits) if results[1] else None
    if program.is_bare and batch.size:
        assert batch.rows and states and program.preparation
        writer.encode(batch.rows, states, program.preparation, 0)
    elif program.computed:
        tables = tabulation(program, sources)
        for chunk in _chunks(batch, tables.most_rows):
            tables.tabulate(writer, chunk, _part(values, chunk))
    elif batch.size:
        tables = tabulation(program, sources)
        plan = plan_for(tables.program, writer.geometry(batch.size, batch.dtype), tables.sources)
        for chunk in _chunks(batch, min(tables.most_rows, writer.chunk_length(plan, batch.dtype))):
            chunk = tables.tabulate(writer, chunk)
            writer.forward(plan, chunk, _part(values, chunk), _part(states, chunk))
    return writer.finish([*results, None])


def backward(
    writer: Writer,
    program: Program,
    batch: Chunk,
    sources: Places,
    wanted: Wanted,
    widths: tuple[int, int],
    is_given: tuple[bool, bool],
    results: Sequence[Result | None],
) -> Executable:
    """`widths` are those of the angles' gradients. The states and their cotangent may be given."""
    geometry, real = writer.geometry(batch.size, batch.dtype), real_of(batch.dtype)
    tables, qubits = tabulation(program, sources, wanted, widths), program.state_qubits
    saved = _states(INPUTS[3], batch, qubits) if is_given[0] else None
    grad_values = Array.dense(INPUTS[4], real, (batch.size, program.outputs))
    grad_states = _states(INPUTS[5], batch, qubits) if is_given[1] else None
    prepared = program.preparation.qubits if program.preparation else 0
    start = _states(RESULTS[0], batch, prepared) if results[0] else None
    shared = Array.dense(RESULTS[1], real, (1, widths[0])) if results[1] else None
    per_sample = Array.dense(RESULTS[2], real, (batch.size, widths[1])) if results[2] else None

    if program.computed:
        for chunk in _chunks(batch, tables.most_rows):
            seeds, out = (None, _part(grad_values, chunk)), (shared, _part(per_sample, chunk))
            tables.pull(writer, chunk, seeds, out, chunk.first_row + chunk.size == batch.size)
        return writer.finish(results)
    plan = plan_for(tables.program, geometry, tables.sources, tables.wanted)
    first = plan_for(tables.program, geometry, tables.sources)
    length = min(tables.most_rows, writer.chunk_length(plan if plan.legs else first, batch.dtype))
    for own in _chunks(batch, length):
        chunk, out = tables.tabulate(writer, own), (shared, _part(per_sample, own))
        if (states := _part(saved, chunk)) is None and not plan.legs:
            states = writer.states(plan, chunk)
            unused = writer.work("values", real, (chunk.size, program.outputs))
            writer.forward(first, chunk, unused, states)
        is_cut = start is not None and prepared < qubits
        whole = writer.states(plan, chunk, "cotangent") if is_cut else _part(start, chunk)
        cotangents = _part(grad_values, chunk), _part(grad_states, chunk)
        given = tables.room(writer, chunk, out)
        writer.backward(plan, chunk, states, cotangents, Gradients(whole, *given))
        tables.pull(writer, own, given, out, own.first_row + own.size == batch.size)
        if is_cut:
            part = whole._replace(shape=(chunk.size, 1 << prepared))
            writer.encode(part, _part(start, chunk), Preparation(prepared, 0j, False), 0)
    return writer.finish(results)


def _states(buffer: int, batch: Chunk, qubits: int) -> Array:
    return Array.dense(buffer, batch.dtype, (batch.size, 1 << qubits))


def _chunks(batch: Chunk, length: int) -> Iterator[Chunk]:
    for start in range(0, batch.size, length):
        chunk = batch._replace(first_row=start, size=min(length, batch.size - start))
        rows, per_sample = _part(batch.rows, chunk), _part(batch.per_sample, chunk)
        yield chunk._replace(rows=rows, per_sample=per_sample)


def _part(array: Array | None, chunk: Chunk) -> Any:
    return array and array.rows(chunk.first_row, chunk.size)
