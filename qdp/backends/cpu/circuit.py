"""Writing the launches of the engine's passes. A launch's arguments are the fields of its job."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.cpu import amplitude_kernel, reals
from qdp.backends.cpu.amplitude import encoding
from qdp.backends.cpu.amplitude_kernel import EncodeJob
from qdp.backends.cpu.circuit_kernel import pass_kernel
from qdp.backends.cpu.formulas import FormulaJob, formula_kernel
from qdp.backends.cpu.steps import step_kernel
from qdp.backends.cpu.sums import SUMS_PER_TICKET, SumJob, sum_kernel
from qdp.backends.cpu.tile import PassJob, scratch_bytes
from qdp.backends.executable import (
    ALIGNMENT,
    CONTROL,
    NULL,
    WORKSPACE,
    Array,
    Chunk,
    Executable,
    Gradients,
    Launch,
    Result,
    real_of,
    width,
)
from qdp.backends.formulas import FormulaTable
from qdp.backends.native import threads
from qdp.backends.native.driver import CANCELLED_OFFSET, JOB_BYTES
from qdp.backends.plan import Geometry, Pass, Plan, Preparation
from qdp.backends.routes import RoutingWriter

# A tile and its cotangent stay in L2, and a chunk's states in L3 from one pass to the next.
_BLOCK_BITS, _ALWAYS_WHOLE_BITS = 11, 9
_COST_OF_BLOCKS = 1.6  # Against whole states, with as many lanes at work.
_WHOLE_TILE_BYTES = 1 << 21
_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 1 << 22, 1 << 25
# Amplitudes × steps in a tile's pass: the least that repays waking a thread.
_WORK_PER_THREAD = 4096
_PRODUCTS_PER_THREAD = 1 << 14  # The same for formulas.
# One thread's share of a run, in the same unit, that takes long enough to delay a Ctrl-C.
_LONG_WORK = 1 << 24
_TICKETS_PER_THREAD = _ROUNDS_PER_TICKET = 8
_SPARE_TILES = 5


def saved_bytes(device: Any, state_bytes: int) -> int:
    return 1 << 27


def _arguments(job: Any, fields: dict[str, Any]) -> list[Any]:
    """The struct's fields in order. A struct within it takes a dictionary of its own."""
    assert fields.keys() <= dict(job._fields_).keys()
    words: list[Any] = []
    for name, kind in job._fields_:
        is_struct = hasattr(kind, "_fields_")
        words += _arguments(kind, fields.get(name, {})) if is_struct else [fields.get(name)]
    return words


def _transfers(plan: Plan, places: Sequence[Array | None], result: Array | None) -> dict[str, Any]:
    """The fields that say where a pass loads and stores. More than passes will read `result`."""
    is_whole = plan.num_qubits == plan.block_bits
    as_tiles = sum(
        1 << bit
        for bit, place in enumerate(places)
        if is_whole and place and place.buffer == WORKSPACE and place != result
    )
    names = "source", "target", "cotangent_source", "cotangent_target"
    return dict(zip(names, places, strict=False)) | {"as_tiles": as_tiles}


class _Shares(NamedTuple):
    """How a chunk's passes are shared among threads (see tile.py)."""

    slices: int
    groups_per_ticket: int
    tickets: int
    threads: int
    has_whole_samples: bool  # Then a ticket needs nothing from the others in the pass before.


class Writer(RoutingWriter):
    checkpoint_bytes = 1 << 26
    encodes_any_dtype = False

    def __init__(self, machine: tuple[str, int, int]) -> None:
        super().__init__()
        self._machine = self._unit, self._floats, self._threads = machine
        self._scratch_bytes = self._work = 0
        self._step_kernels: dict[Pass, np.ndarray] = {}
        self._legs: tuple[Plan, ...] = ()
        self._may_join = False

    def _lanes(self, dtype: np.dtype) -> int:
        return self._floats * 8 // dtype.itemsize

    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        lanes = self._lanes(dtype)
        whole_bits = _BLOCK_BITS if 2 * size >= lanes else _ALWAYS_WHOLE_BITS
        busy = lanes * self._threads
        if -(-size // busy) * busy <= size * _COST_OF_BLOCKS:
            # Samples fill the lanes. Working from L3 then beats moving blocks in and out of L2.
            whole_bits = (_WHOLE_TILE_BYTES // (8 * self._floats)).bit_length() - 1
        lane_bits = lanes.bit_length() - 1
        spread_bits = lane_bits + ((self._threads - 1) // size).bit_length()
        # Undoing three rotations at once takes more than AVX2's 16 registers.
        backward_group = 3 if self._unit in ("AVX-512", "NEON") else 2
        return Geometry(
            whole_bits, _BLOCK_BITS, 0, 3, backward_group, lane_bits, spread_bits, _SPARE_TILES
        )

    def chunk_length(self, plan: Plan, dtype: np.dtype) -> int:
        state_bytes, most = dtype.itemsize << plan.num_qubits, _LARGEST_CHUNK_BYTES
        if plan.legs:
            # As few samples as keep every lane busy, so that their checkpoints stay in the cache.
            busy = self._lanes(dtype) * self._threads
            rounds = max(1, _CHUNK_BYTES // (busy * state_bytes * len(plan.legs)))
            return max(1, min(busy * rounds, _CHUNK_BYTES // state_bytes))
        if plan.num_qubits == plan.block_bits:
            # The kernel keeps sums in double precision for each sample.
            return max(1, most // (state_bytes + 8 * plan.outputs))
        if self._threads * state_bytes > most:
            return max(1, most // state_bytes)
        return self._threads * max(1, _CHUNK_BYTES // 2 // state_bytes)

    def states(self, plan: Plan, chunk: Chunk, name: str = "states") -> Array:
        """With room for the spare lanes of a last tile."""
        spare = -chunk.size % self._lanes(chunk.dtype) if plan.num_qubits == plan.block_bits else 0
        return (
            super().states(plan, chunk._replace(size=chunk.size + spare), name).rows(0, chunk.size)
        )

    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        kernel, count, fields = encoding(rows, out, preparation, self._machine)
        fields |= {"rows": rows, "out": out}
        phases = [amplitude_kernel.FUSED]
        if fields["segments"] > 1:
            phases = [amplitude_kernel.SUM, amplitude_kernel.WRITE]
            fields["partials"] = self.work(
                "partials", float, (out.shape[0], 2 * fields["segments"])
            )
        for phase in phases:
            arguments = _arguments(EncodeJob, fields | {"phase": phase})
            tickets = fields["last_ticket"] + 1
            self.launches.append(Launch(kernel, tickets, count, arguments, first_row=first_row))

    def forward(
        self,
        plan: Plan,
        chunk: Chunk,
        values: Array | None,
        states: Array | None,
        start: Array | None = None,
    ) -> None:
        launch, job = self._job(plan, chunk, plan.outputs, 0)
        is_kept, source = states is not None, start
        if plan.num_qubits > plan.block_bits:
            states = states or self.states(plan, chunk)
        if plan.preparation is not None and chunk.rows is not None:
            if states is not None and plan.num_qubits > plan.block_bits:
                self.encode(chunk.rows, source := states, plan.preparation, chunk.first_row)
            else:
                in_tile = Array.dense(NULL, chunk.dtype, (1, 1 << plan.num_qubits))
                encoder, _, fields = encoding(chunk.rows, in_tile, plan.preparation, self._machine)
                job |= {"encoder": encoder.key, "encoder_job": fields | {"rows": chunk.rows}}
        for current, *places in self.forward_route(plan, source, states, is_kept):
            self._add_pass(launch, plan, current, job | _transfers(plan, places, None))
        self.add_up(job["unit_sums"], values, False)

    def backward(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangents: tuple[Array, Array | None],
        gradients: Gradients,
    ) -> None:
        launch, job = self._job(plan, chunk, width(gradients.per_sample), width(gradients.shared))
        job |= {"backward": True, "grad_values": cotangents[0]}
        for current, state, cotangent in self.backward_route(
            plan, chunk, states, cotangents[1], gradients.start
        ):
            places = _transfers(plan, state + cotangent, gradients.start)
            self._add_pass(launch, plan, current, job | places)
        self.add_up(job["unit_sums"], gradients.per_sample, False)
        self.add_up(job["ticket_sums"], gradients.shared, chunk.first_row > 0)

    def _share(self, plan: Plan, chunk: Chunk) -> _Shares:
        lanes, blocks = self._lanes(chunk.dtype), 1 << (plan.num_qubits - plan.block_bits)
        work = -(-chunk.size * blocks // lanes) << plan.block_bits
        work *= 1 + sum(len(each.steps) for part in (plan, *plan.legs) for each in part.passes)
        thread_count = threads.threads_for(work / _WORK_PER_THREAD, self._threads)
        each = _TICKETS_PER_THREAD
        if blocks > 1:
            # Nothing fetches a ticket's first round ahead, so it should have many.
            rounds = chunk.size * blocks // (lanes * thread_count)
            each = max(1, min(each, rounds // _ROUNDS_PER_TICKET))
        most_tickets = thread_count * each if thread_count > 1 else 1
        if blocks > 1 and chunk.size % thread_count == 0:
            # Cores that work on the same state keep taking its lines from each other.
            most_tickets = min(most_tickets, chunk.size)
        slices = min(blocks, lanes << ((most_tickets - 1) // chunk.size).bit_length())
        groups = -(-chunk.size * slices // lanes)
        groups_per_ticket = max(1, groups // most_tickets)
        tickets = -(-groups // groups_per_ticket)
        thread_count = min(thread_count, tickets)
        self._work += work // thread_count
        has_whole_samples = tickets == 1 or groups_per_ticket * lanes % slices == 0
        return _Shares(slices, groups_per_ticket, tickets, thread_count, has_whole_samples)

    def _job(
        self, plan: Plan, chunk: Chunk, unit_width: int, ticket_width: int
    ) -> tuple[Launch, dict[str, Any]]:
        """What the passes of a plan share. Its legs are shared out as it is."""
        if plan not in self._legs:
            self._shares, self._legs, self._may_join = self._share(plan, chunk), plan.legs, False
        slices, groups_per_ticket, tickets, thread_count, _ = self._shares
        job = {
            "cancelled": Array.dense(CONTROL, np.int64, (1, 1), CANCELLED_OFFSET),
            "num_qubits": plan.num_qubits,
            "block_bits": plan.block_bits,
            "rows": chunk.size,
            "slices": slices,
            "groups_per_ticket": groups_per_ticket,
            "shared": chunk.shared,
            "per_sample": chunk.per_sample,
            "columns": width(chunk.per_sample),
            "outputs": plan.outputs,
            "unit_sums": self.work("unit sums", float, (slices, chunk.size * unit_width)),
            "unit_width": unit_width,
            "ticket_sums": self.work("ticket sums", float, (tickets, ticket_width)),
            "ticket_width": ticket_width,
        }
        self._variant = real_of(chunk.dtype).name, self._lanes(chunk.dtype)
        kernel = pass_kernel(plan.num_qubits == plan.block_bits, *self._variant)
        return Launch(kernel, tickets, thread_count, (), first_row=chunk.first_row), job

    def _add_pass(self, launch: Launch, plan: Plan, current: Pass, job: dict[str, Any]) -> None:
        if current not in self._step_kernels:
            steps = current.steps[["kind", "wires"]].tolist()
            keys = [step_kernel(*step, *self._variant).key for step in steps]
            self._step_kernels[current] = np.array(keys, np.int64)
        staging, spare, count = reals.room_for(current, plan.block_bits, 4 * self._floats)
        scratch = scratch_bytes(plan.block_bits, 4 * self._floats) + staging + count * spare
        self._scratch_bytes = max(self._scratch_bytes, scratch)
        job |= {"staging_bytes": staging, "spare_tile_bytes": spare}
        job["step_kernels"] = self.table(self._step_kernels[current])
        job |= {name: self.table(getattr(current, name)) for name in ("steps", "terms", "walks")}
        job |= {"step_count": len(current.steps), "is_first": current is plan.passes[0]}
        blocks = (
            0 if self._may_join and self.launches[-1].kernel is launch.kernel else launch.blocks
        )
        self.launches.append(launch._replace(blocks=blocks, arguments=_arguments(PassJob, job)))
        self._may_join = self._shares.has_whole_samples

    def evaluate(
        self, formulas: FormulaTable, sources: Sequence[Any], out: Array, parts: Array | None
    ) -> None:
        rows, nodes = out.shape[0], len(formulas.nodes)
        work = rows * (nodes + len(formulas.products)) / _PRODUCTS_PER_THREAD
        rows_per_ticket = -(-rows // threads.threads_for(work, self._threads))
        job: dict[str, Any] = {
            "rows": rows,
            "rows_per_ticket": rows_per_ticket,
            "node_count": nodes,
        }
        job |= {"out": out, "width": width(out), "parts": parts, "part_width": width(parts)}
        job |= {"width1": width(sources[1]), "width3": width(sources[3])}
        job |= {f"source{number}": source for number, source in enumerate(sources)}
        job |= {
            name: self.table(getattr(formulas, name)) for name in ("nodes", "products", "results")
        }
        self._scratch_bytes = max(self._scratch_bytes, 8 * (nodes + 1))
        kernel, tickets = formula_kernel(out.dtype.name), -(-rows // rows_per_ticket)
        self.launches.append(Launch(kernel, tickets, tickets, _arguments(FormulaJob, job)))

    def add_up(self, sums: Array, results: Array | None, adds: bool) -> None:
        parts, count = sums.shape
        if results is not None and count:
            job = {"sums": sums, "parts": parts, "count": count, "results": results, "adds": adds}
            job["is_double"] = results.dtype.itemsize == 8
            tickets = -(-count // SUMS_PER_TICKET)
            self.launches.append(Launch(sum_kernel(), tickets, 1, _arguments(SumJob, job)))

    def finish(self, results: Sequence[Result | None]) -> Executable:
        executable = super().finish(results)
        executable.threads = max((launch.threads for launch in self.launches), default=1)
        executable.scratch_bytes = -(-(JOB_BYTES + self._scratch_bytes) // ALIGNMENT) * ALIGNMENT
        executable.workspace_bytes += executable.threads * executable.scratch_bytes
        executable.is_long = self._work >= _LONG_WORK
        return executable
