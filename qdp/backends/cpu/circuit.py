"""Writing the launches of the engine's passes. A launch's arguments are the fields of its job."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.cpu import amplitude_kernel, draws, reals
from qdp.backends.cpu.amplitude import encoding
from qdp.backends.cpu.amplitude_kernel import EncodeJob
from qdp.backends.cpu.circuit_kernel import pass_kernel
from qdp.backends.cpu.formulas import FormulaJob, formula_kernel
from qdp.backends.cpu.rotations import most_rotations
from qdp.backends.cpu.sizes import tile_sizes
from qdp.backends.cpu.steps import step_kernel
from qdp.backends.cpu.sums import SUMS_PER_TICKET, SumJob, sum_kernel, unit_sum_kernel
from qdp.backends.cpu.tile import MOST_STACK_BITS, PassJob, scratch_bytes
from qdp.backends.draws import SHOTS_PER_SPLIT, DrawTable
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
from qdp.backends.plan import SPARSE, Geometry, Pass, Plan, Preparation
from qdp.backends.writer import BaseWriter

_ALWAYS_WHOLE_BITS = 9
_COST_OF_BLOCKS = 1.6  # How much slower than whole states, with as many lanes at work.
# A chunk's states stay in L3 from one pass to the next.
_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 1 << 22, 1 << 25
# The least work that is worth waking a thread for, in a tile's amplitudes × steps.
_WORK_PER_THREAD = 4096
_PRODUCTS_PER_THREAD = 1 << 14  # The same for formulas.
# With this much work for each thread, a run is long enough to delay a Ctrl-C.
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
    """The fields that say where a pass loads and stores.

    States that only other passes will read stay laid out as tiles. `result` has other readers.
    """
    is_whole = plan.num_qubits == plan.block_bits
    as_tiles = sum(
        1 << bit
        for bit, place in enumerate(places)
        if is_whole and place and place.buffer == WORKSPACE and place != result
    )
    names = "source", "target", "cotangent_source", "cotangent_target"
    return dict(zip(names, places, strict=False)) | {"as_tiles": as_tiles}


def _step_keys(current: Pass, real: str, lanes: int) -> np.ndarray:
    steps = current.steps[["kind", "wires"]].tolist()
    return np.array([step_kernel(*step, real, lanes).key for step in steps], np.int64)


class _Shares(NamedTuple):
    """How a chunk's passes, and those of its legs, are shared among threads (see tile.py)."""

    slices: int
    groups_per_ticket: int
    stack_bits: int
    tickets: int
    threads: int
    has_whole_samples: bool  # Then a ticket depends on no other ticket of the pass before.
    first_launch: int  # The launches before this one were shared out in another way.


class Writer(BaseWriter):
    checkpoint_bytes = 1 << 26

    def __init__(self, machine: tuple[str, int, int]) -> None:
        super().__init__()
        self._machine = _, self._floats, self._threads = machine
        self._sizes = tile_sizes(8 * self._floats)
        self._scratch_bytes = self._work = 0
        self._step_keys = cache(_step_keys)

    def _lanes(self, dtype: np.dtype) -> int:
        return self._floats * 8 // dtype.itemsize

    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        lanes, sizes = self._lanes(dtype), self._sizes
        whole_bits = sizes.block if 2 * size >= lanes else min(sizes.block, _ALWAYS_WHOLE_BITS)
        busy = lanes * self._threads
        if -(-size // busy) * busy <= size * _COST_OF_BLOCKS:
            # Samples fill the lanes. Working from L3 then beats moving blocks in and out of L2.
            whole_bits = sizes.whole
        lane_bits = lanes.bit_length() - 1
        return Geometry(
            whole_bits,
            sizes.block,
            line_bits=0,
            group=most_rotations(32 * self._floats),
            lane_bits=lane_bits,
            spread_bits=lane_bits + ((self._threads - 1) // size).bit_length(),
            spare_tiles=_SPARE_TILES,
            skips_zeros=True,
            set_bits=sizes.way,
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
        """Room for the chunk's states, and for the spare lanes of a last tile."""
        spare = -chunk.size % self._lanes(chunk.dtype) if plan.num_qubits == plan.block_bits else 0
        whole = super().states(plan, chunk._replace(size=chunk.size + spare), name)
        return whole.rows(0, chunk.size)

    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        kernel, count, fields = encoding(rows, out, preparation, self._machine)
        fields |= {"rows": rows, "out": out}
        phases = [amplitude_kernel.FUSED]
        if fields["segments"] > 1:
            phases = [amplitude_kernel.SUM, amplitude_kernel.WRITE]
            shape = out.shape[0], 2 * fields["segments"]
            fields["partials"] = self.work("partials", float, shape)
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
        shares: _Shares | None = None,
    ) -> None:
        """A leg is given the states that it starts from, and the shares of its backward plan."""
        shares = shares or self._share(plan, chunk)
        job = self._job(plan, chunk, shares, plan.outputs, values, 0)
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
            self._add_pass(plan, chunk, shares, current, job | _transfers(plan, places, None))
        self._add_up_units(job, values)

    def backward(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangents: tuple[Array, Array | None],
        gradients: Gradients,
    ) -> None:
        shares = self._share(plan, chunk)
        own = gradients.per_sample
        job = self._job(plan, chunk, shares, width(own), own, width(gradients.shared))
        job |= {"backward": True, "grad_values": cotangents[0]}
        run_leg = partial(self.forward, shares=shares)
        route = self.backward_route(plan, chunk, states, cotangents[1], gradients.start, run_leg)
        for current, state, cotangent in route:
            places = _transfers(plan, state + cotangent, gradients.start)
            self._add_pass(plan, chunk, shares, current, job | places)
        self._add_up_units(job, gradients.per_sample)
        self.add_up(job["ticket_sums"], gradients.shared, chunk.first_row > 0)

    def _share(self, plan: Plan, chunk: Chunk) -> _Shares:
        lanes, blocks = self._lanes(chunk.dtype), 1 << (plan.num_qubits - plan.block_bits)
        work = -(-chunk.size * blocks // lanes) << plan.block_bits
        work *= 1 + sum(len(each.steps) for part in (plan, *plan.legs) for each in part.passes)
        thread_count = threads.threads_for(work / _WORK_PER_THREAD, self._threads)
        each = _TICKETS_PER_THREAD
        if blocks > 1:
            # A ticket's first round cannot be prefetched, so each should have many rounds.
            rounds = chunk.size * blocks // (lanes * thread_count)
            each = max(1, min(each, rounds // _ROUNDS_PER_TICKET))
        most_tickets = thread_count * each if thread_count > 1 else 1
        if blocks > 1 and chunk.size % thread_count == 0:
            # Cores that work on the same state keep taking its cache lines from each other.
            most_tickets = min(most_tickets, chunk.size)
        slices = min(blocks, lanes << ((most_tickets - 1) // chunk.size).bit_length())
        groups = -(-chunk.size * slices // lanes)
        # The spare tiles of a real Program hold one group.
        is_real = any(
            SPARSE in each.steps["kind"] for part in (plan, *plan.legs) for each in part.passes
        )
        stack_bits = 0 if is_real or blocks > 1 else max(0, self._sizes.stack - plan.block_bits)
        stack_bits = min(
            stack_bits, MOST_STACK_BITS, max(1, groups // thread_count).bit_length() - 1
        )
        groups_per_ticket = max(1, groups // most_tickets >> stack_bits) << stack_bits
        tickets = -(-groups // groups_per_ticket)
        thread_count = min(thread_count, tickets)
        self._work += work // thread_count
        has_whole_samples = tickets == 1 or groups_per_ticket * lanes % slices == 0
        return _Shares(
            slices,
            groups_per_ticket,
            stack_bits,
            tickets,
            thread_count,
            has_whole_samples,
            len(self.launches),
        )

    def _job(
        self,
        plan: Plan,
        chunk: Chunk,
        shares: _Shares,
        unit_width: int,
        unit_results: Array | None,
        ticket_width: int,
    ) -> dict[str, Any]:
        """The fields that all the passes of a plan have in common."""
        slices, groups_per_ticket, stack_bits, tickets, *_ = shares
        lanes, unit_results = (
            self._lanes(chunk.dtype),
            unit_results if slices == 1 and unit_width else None,
        )
        groups = -(-chunk.size * slices // lanes)
        if unit_results and len(plan.passes) == 1:
            groups = tickets << stack_bits
        return {
            "cancelled": Array.dense(CONTROL, np.int64, (1, 1), CANCELLED_OFFSET),
            "num_qubits": plan.num_qubits,
            "block_bits": plan.block_bits,
            "stack_bits": stack_bits,
            "rows": chunk.size,
            "slices": slices,
            "groups_per_ticket": groups_per_ticket,
            "shared": chunk.shared,
            "per_sample": chunk.per_sample,
            "columns": width(chunk.per_sample),
            "outputs": plan.outputs,
            "unit_sums": self.work("unit sums", float, (groups * unit_width, lanes)),
            "unit_results": unit_results,
            "unit_width": unit_width,
            "ticket_sums": self.work("ticket sums", float, (tickets, ticket_width)),
            "ticket_width": ticket_width,
        }

    def _add_pass(
        self, plan: Plan, chunk: Chunk, shares: _Shares, current: Pass, job: dict[str, Any]
    ) -> None:
        variant = real_of(chunk.dtype).name, self._lanes(chunk.dtype)
        kernel = pass_kernel(plan.num_qubits == plan.block_bits, *variant)
        staging, spare, count = reals.room_for(current, plan.block_bits, 4 * self._floats)
        scratch = (
            scratch_bytes(plan.block_bits + shares.stack_bits, 4 * self._floats)
            + staging
            + count * spare
        )
        self._scratch_bytes = max(self._scratch_bytes, scratch)
        job |= {"staging_bytes": staging, "spare_tile_bytes": spare}
        job["step_kernels"] = self.table(self._step_keys(current, *variant))
        job |= {name: self.table(getattr(current, name)) for name in ("steps", "terms", "walks")}
        job |= {"step_count": len(current.steps), "is_first": current is plan.passes[0]}
        job["unit_results"] = job["unit_results"] if current is plan.passes[-1] else None
        is_later = len(self.launches) > shares.first_launch
        joins = shares.has_whole_samples and is_later and self.launches[-1].kernel is kernel
        # A launch of no blocks runs straight after the one before, with no wait between them.
        blocks = 0 if joins else shares.tickets
        arguments = _arguments(PassJob, job)
        self.launches.append(Launch(kernel, blocks, shares.threads, arguments, 0, chunk.first_row))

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
        job |= {key: self.table(getattr(formulas, key)) for key in ("nodes", "products", "results")}
        self._scratch_bytes = max(self._scratch_bytes, 8 * (nodes + 1))
        kernel, tickets = formula_kernel(out.dtype.name), -(-rows // rows_per_ticket)
        self.launches.append(Launch(kernel, tickets, tickets, _arguments(FormulaJob, job)))

    def _add_up_units(self, of_pass: dict[str, Any], results: Array | None) -> None:
        if results is not None and of_pass["slices"] > 1 and (count := math.prod(results.shape)):
            job = {"sums": of_pass["unit_sums"], "parts": of_pass["slices"], "count": count}
            job |= {"results": results, "is_double": results.dtype.itemsize == 8}
            job |= {"lanes": width(of_pass["unit_sums"]), "width": width(results)}
            tickets = -(-count // SUMS_PER_TICKET)
            self.launches.append(Launch(unit_sum_kernel(), tickets, 1, _arguments(SumJob, job)))

    def add_up(self, parts: Array, results: Array | None, adds: bool) -> None:
        rows, count = parts.shape
        if results is not None and count:
            job = {"sums": parts, "parts": rows, "count": count, "results": results, "adds": adds}
            job["is_double"] = results.dtype.itemsize == 8
            tickets = -(-count // SUMS_PER_TICKET)
            self.launches.append(Launch(sum_kernel(), tickets, 1, _arguments(SumJob, job)))

    def draw(
        self, table: DrawTable, chances: Array, keys: Array, numbers: Array, out: Array
    ) -> None:
        rows, groups = out.shape[0], table.groups
        each = np.where(groups["is_one_by_one"], groups["shots"], SHOTS_PER_SPLIT << groups["bits"])
        items, work = rows * len(groups), rows * (int(each.sum()) + width(chances))
        count = min(items, threads.threads_for(work / _WORK_PER_THREAD, self._threads))
        # A Ctrl-C is seen between two tickets.
        items_per_ticket = -(-items // max(count * _TICKETS_PER_THREAD, work // _LONG_WORK))
        job = {name: self.table(getattr(table, name)) for name in table._fields[:3]}
        job |= {
            name: getattr(table, name)
            for name in ("most_outcomes", "most_totals", *table._fields[3:])
        }
        sizes = {"group_count": len(groups), "items": items, "items_per_ticket": items_per_ticket}
        sizes |= {"chance_width": width(chances), "key_width": width(keys), "width": width(out)}
        job |= {"chances": chances, "keys": keys, "numbers": numbers, "out": out}
        arguments = _arguments(draws.DrawJob, job | sizes | {"rows_per_key": rows // keys.shape[0]})
        self._scratch_bytes = max(self._scratch_bytes, draws.scratch_bytes(table))
        self._work += work // count
        kernel = draws.draw_kernel(chances.dtype.name, out.dtype.name)
        self.launches.append(Launch(kernel, -(-items // items_per_ticket), count, arguments))

    def write_words(self, value: Array | int, out: Array) -> None:
        arguments = _arguments(draws.WordsJob, {"value": value, "out": out})
        self.launches.append(Launch(draws.words_kernel(), 1, 1, arguments))

    def finish(self, results: Sequence[Result | None]) -> Executable:
        executable = super().finish(results)
        executable.threads = max((launch.threads for launch in self.launches), default=1)
        executable.scratch_bytes = -(-(JOB_BYTES + self._scratch_bytes) // ALIGNMENT) * ALIGNMENT
        executable.workspace_bytes += executable.threads * executable.scratch_bytes
        executable.is_long = self._work >= _LONG_WORK
        return executable
