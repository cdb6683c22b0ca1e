"""Writing the launches of circuit.cu."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.cuda import banks, draws, formulas, runtime, sums
from qdp.backends.cuda.amplitude import encoding
from qdp.backends.cuda.elements import for_each_real
from qdp.backends.devices import Device
from qdp.backends.draws import DrawTable
from qdp.backends.executable import CONTROL, Array, Chunk, Gradients, Launch, real_of, width
from qdp.backends.formulas import FormulaTable
from qdp.backends.plan import DENSE, MAX_TERMS, PICK, SPARSE, Geometry, Pass, Plan, Preparation
from qdp.backends.writer import BaseWriter

_FORWARD = for_each_real("circuit.cu", "forward_pass")
_BACKWARD = for_each_real("circuit.cu", "backward_pass")
KERNELS = [*_FORWARD.values(), *_BACKWARD.values()]

_STATES, _BYTES, _REALS, _COMPLEXES = range(4)
_MAX_THREADS = 512
_SMALL_BLOCK = 128  # Threads in a block that several small states share.
STATIC_SHARED_BYTES = 512  # row_norm.cuh's.
# A multiprocessor's registers, and the shared memory that the driver may keep for each block.
_REGISTERS, _RESERVED_BYTES = 1 << 16, 1024
# In complex128 the arithmetic is the limit, and twice the memory leaves room for half the threads.
_LEAST_OCCUPANCY = {"complex64": 1 / 4, "complex128": 1 / 8}
_LINE_BITS = 4
_UNITS_PER_MULTIPROCESSOR = 16
_CHUNK_BYTES = 1 << 30
_SAVED_BYTES = 1 << 32
_CHECKPOINTS = 8  # Chunks shrink to leave room for this many.
# Below this it is not worth asking the driver what is free.
_SMALL_BYTES = 1 << 26
_FLAG = Array.dense(CONTROL, np.int64, (1, 1))


def _tile_bytes(bits: int, lanes: int, dtype: np.dtype, capacity: int, tiles: int) -> int:
    """One group's shared memory, as circuit.cu lays it out. A staged term takes four reals."""
    reals = (2 << bits) * tiles + capacity * (4 + -(-lanes // 32))
    return -(-reals * dtype.itemsize // 32) * 16


def occupancy(limits: runtime.Limits, threads: int, shared_bytes: int, registers: int) -> float:
    """The share of a multiprocessor's threads that blocks like this can keep there."""
    needed = -(-(shared_bytes + STATIC_SHARED_BYTES + _RESERVED_BYTES) // 256) * 256
    blocks = min(
        limits.resident_bytes // needed,
        limits.resident_threads // threads,
        # Each quarter of the registers holds whole warps, which take theirs 8 at a time.
        _REGISTERS // 4 // (32 * -(-registers // 8) * 8) * 4 // (threads // 32),
    )
    return blocks * threads / limits.resident_threads


class _Block(NamedTuple):
    groups: int
    lanes: int
    tile_bytes: int
    occupancy: float  # 0 if it does not fit.


def _block(limits: runtime.Limits, bits: int, dtype: np.dtype, capacity: int, tiles: int) -> _Block:
    """A thread takes 16 amplitudes, or 8 where shared memory would leave too few threads."""
    room, choices = limits.shared_bytes - STATIC_SHARED_BYTES, []
    for each in (16, 8):
        lanes = min(max((1 << bits) // each, 4), _MAX_THREADS)
        tile_bytes = _tile_bytes(bits, lanes, dtype, capacity, tiles)
        groups = max(1, _SMALL_BLOCK // lanes)
        while groups * tile_bytes > room and groups > 1 and groups << (bits - 1) >= 32:
            groups //= 2
            lanes = max(lanes, 32 // groups)  # A block is made of whole warps.
        share = occupancy(limits, groups * lanes, groups * tile_bytes, _REGISTERS // _MAX_THREADS)
        choices.append(_Block(groups, lanes, tile_bytes, share * (groups * tile_bytes <= room)))
    return max(choices, key=lambda choice: choice.occupancy)


class Machine(NamedTuple):
    limits: runtime.Limits
    chunk_bytes: int


def machine(device: Device, state_bytes: int) -> Machine:
    chunk_bytes = _CHUNK_BYTES
    if state_bytes > _SMALL_BYTES:
        # Only halving, so that small changes in free memory do not change the order of sums.
        available = runtime.available_bytes(device)
        while chunk_bytes > available // 8:
            chunk_bytes //= 2
    return Machine(runtime.limits(device), chunk_bytes)


def saved_bytes(device: Device, state_bytes: int) -> int:
    if state_bytes <= _SMALL_BYTES:
        return _SMALL_BYTES
    return min(_SAVED_BYTES, runtime.available_bytes(device) // 4)


def _from_states(states: Array | None) -> tuple[Any, ...]:
    return (_STATES, 0, 0, 0, width(states), 0.0, 0.0, False)


class Writer(BaseWriter):
    encodes_any_dtype = True

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self._limits, self._chunk_bytes = machine
        # Every chunk needs the same tables.
        self._spread_walks, self._uses_of = cache(banks.spread_walks), cache(sums.uses_of)
        self.checkpoint_bytes = self._chunk_bytes

    def geometry(self, size: int, dtype: np.dtype) -> Geometry:
        shares = {
            bits: _block(self._limits, bits, dtype, MAX_TERMS, 2).occupancy for bits in range(4, 16)
        }
        least = min(_LEAST_OCCUPANCY[dtype.name], max(shares.values()))
        whole = max(bits for bits, share in shares.items() if share >= least)
        # Half that size lets another block compute while this one waits for global memory.
        block = max(whole - 1, 4)
        return Geometry(whole, block, min(_LINE_BITS, block // 2), 3)

    def chunk_length(self, plan: Plan, dtype: np.dtype) -> int:
        terms = sum(len(current.terms) for current in plan.passes)
        states = min(max(len(plan.legs), 1), _CHECKPOINTS)
        row_bytes = (states * dtype.itemsize << plan.num_qubits) + 8 * terms
        return max(1, self._chunk_bytes // row_bytes)

    def encode(self, rows: Array, out: Array, preparation: Preparation, first_row: int) -> None:
        room = self._limits.multiprocessors, partial(self.work, "parts", float)
        self.launches += encoding(rows, out, preparation, (_FLAG, first_row), *room)

    def forward(
        self,
        plan: Plan,
        chunk: Chunk,
        values: Array | None,
        states: Array | None,
        start: Array | None = None,
    ) -> None:
        is_kept, by_slice = states is not None, None
        if plan.num_qubits > plan.block_bits:
            states = states or self.states(plan, chunk)
            if plan.outputs:
                shape = self._slices(plan, chunk), chunk.size * plan.outputs
                self.launches.append(sums.clear(by_slice := self.work("sums", float, shape)))
        first, reading = start, _from_states(start)
        if start is None:
            first, reading = self._first_source(plan, chunk, states)
        for current, source, target in self.forward_route(plan, first, states, is_kept):
            results = target, values, by_slice, _FLAG, chunk.first_row
            self._add_pass(plan, chunk, current, False, source, *reading, *results)
            reading = _from_states(states)
        if by_slice and values:
            self.add_up(by_slice, values, False)

    def _first_source(
        self, plan: Plan, chunk: Chunk, states: Array | None
    ) -> tuple[Array | None, tuple[Any, ...]]:
        """The array that the first pass reads, and the kernel's arguments that describe it."""
        rows = chunk.rows
        if plan.preparation is None or rows is None:
            return None, _from_states(None)
        qubits, pad, normalize, _ = plan.preparation
        kinds = {np.dtype(np.uint8): _BYTES, real_of(chunk.dtype): _REALS, chunk.dtype: _COMPLEXES}
        if plan.num_qubits == plan.block_bits and rows.dtype in kinds:
            settings = float(pad.real), float(pad.imag), bool(normalize)
            return rows, (kinds[rows.dtype], *rows.strides, rows.shape[1], 1 << qubits, *settings)
        if states is None or qubits != plan.num_qubits:
            states = self.work("prepared", chunk.dtype, (chunk.size, 1 << qubits))
        self.encode(rows, states, plan.preparation, chunk.first_row)
        return states, _from_states(states)

    def backward(
        self,
        plan: Plan,
        chunk: Chunk,
        states: Array | None,
        cotangents: tuple[Array, Array | None],
        gradients: Gradients,
    ) -> None:
        terms, first_term = sum(len(current.terms) for current in plan.passes), 0
        by_term = self.work("sums", float, (terms, chunk.size * self._slices(plan, chunk)))
        for current, state, cotangent in self.backward_route(
            plan, chunk, states, cotangents[1], gradients.start, self.forward
        ):
            own_terms = by_term.rows(first_term, len(current.terms))
            self._add_pass(plan, chunk, current, True, *state, *cotangent, cotangents[0], own_terms)
            first_term += len(current.terms)
        if any(widths := (width(gradients.shared), width(gradients.per_sample))):
            uses = list(map(self.table, self._uses_of(plan, *widths)))
            self.launches.append(sums.sum_gradients(chunk, by_term, uses, gradients))

    def evaluate(
        self, table: FormulaTable, sources: Sequence[Any], out: Array, parts: Array | None
    ) -> None:
        self.launches.append(formulas.evaluation(self, table, sources, out, parts))

    def add_up(self, parts: Array, results: Array, adds: bool) -> None:
        self.launches.append(sums.sum_slices(parts, results, adds))

    def draw(
        self, table: DrawTable, chances: Array, keys: Array, numbers: Array, out: Array
    ) -> None:
        self.launches.append(draws.drawing(self, table, chances, keys, numbers, out, _FLAG))

    def write_words(self, value: Array | int, out: Array) -> None:
        self.launches.append(draws.writing_words(value, out))

    def _slices(self, plan: Plan, chunk: Chunk) -> int:
        """How many units each state is cut into: a power of two, enough to fill the GPU."""
        wanted = self._limits.multiprocessors * _UNITS_PER_MULTIPROCESSOR
        bits = ((wanted - 1) // chunk.size).bit_length()
        return 1 << min(plan.num_qubits - plan.block_bits, bits)

    def _add_pass(
        self, plan: Plan, chunk: Chunk, current: Pass, is_backward: bool, *arguments: Any
    ) -> None:
        bits, slices = plan.block_bits, self._slices(plan, chunk)
        lengths, kinds = current.steps["length"], current.steps["kind"]
        staged = np.where(np.isin(kinds, (DENSE, SPARSE)), -(-lengths // 4), lengths)
        capacity = int(staged[kinds != PICK].max(initial=1))
        groups, lanes, tile_bytes, share = _block(
            self._limits, bits, chunk.dtype, capacity, 1 + is_backward + (SPARSE in kinds)
        )
        if not share:
            raise MemoryError(
                f"a step of this circuit works on {1 << bits} amplitudes at once, which this GPU's "
                "shared memory cannot hold. Use smaller amplitude embeddings, single precision or "
                "the CPU."
            )
        spread = self._spread_walks(current, bits, chunk.dtype)
        steps, terms, walks = map(self.table, (current.steps, current.terms, spread))
        shape = (plan.num_qubits, bits, lanes, capacity, tile_bytes, slices, chunk.size)
        angles = (chunk.shared, chunk.per_sample, width(chunk.per_sample), plan.outputs)
        self.launches.append(
            Launch(
                (_BACKWARD if is_backward else _FORWARD)[chunk.dtype.name],
                -(-chunk.size * slices // groups),
                groups * lanes,
                (steps, len(current.steps), terms, walks, *shape, *angles, *arguments),
                groups * tile_bytes,
            )
        )
