"""The launchers of circuit.cu."""

from typing import Any, NamedTuple

import numpy as np
import torch

from qdp.backends.cuda import runtime
from qdp.backends.cuda.amplitude import encode_amplitude
from qdp.backends.cuda.elements import REAL_TYPES
from qdp.backends.cuda.gradients import sum_gradients
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.plan import (
    MAX_TERMS,
    Batch,
    Geometry,
    Gradients,
    Pass,
    Plan,
    Wanted,
    backward_route,
)

_FORWARD, _BACKWARD = (
    {dtype: Kernel("circuit.cu", f"{name}<{real}>") for dtype, real in REAL_TYPES.items()}
    for name in ("forward_pass", "backward_pass")
)
KERNELS = [*_FORWARD.values(), *_BACKWARD.values()]

_STATES, _BYTES, _REALS, _COMPLEXES = range(4)
_MAX_THREADS = 512
_SMALL_BLOCK = 128  # Threads in a block that several small states share.
STATIC_SHARED_BYTES = 512  # row_norm.cuh's.
_LINE_BITS = 4
_UNITS_PER_MULTIPROCESSOR = 16
_CHUNK_BYTES = 1 << 30
_SAVED_BYTES = 1 << 32
# Below this it is not worth asking the driver what is free.
_SMALL_BYTES = 1 << 28


def _lanes(bits: int) -> int:
    """Threads on a tile: 16 amplitudes each."""
    return min(max((1 << bits) // 16, 4), _MAX_THREADS)


def _tile_bytes(bits: int, dtype: torch.dtype, capacity: int, is_backward: bool) -> int:
    """As circuit.cu lays it out. A staged term is the size of four reals."""
    warps = -(-_lanes(bits) // 32)
    reals = (2 << bits) * (1 + is_backward) + capacity * (4 + warps)
    return -(-reals * dtype.itemsize // 32) * 16


def geometry(batch: Batch) -> Geometry:
    dtype, room = batch.dtype, runtime.limits(batch.device).shared_bytes - STATIC_SHARED_BYTES
    whole = 15
    while whole > 4 and _tile_bytes(whole, dtype, MAX_TERMS, True) > room:
        whole -= 1
    # Half that size lets another block compute while this one waits for global memory.
    block = max(whole - 1, 4)
    return Geometry(whole, block, min(_LINE_BITS, block // 2), 3, 3)


def chunking(plan: Plan, batch: Batch) -> tuple[int, int]:
    terms = sum(len(current.terms) for current in plan.passes)
    sample_bytes = (batch.dtype.itemsize << plan.num_qubits) + 8 * terms
    chunk_bytes, saved_bytes = _CHUNK_BYTES, _SAVED_BYTES
    if batch.size * sample_bytes > _SMALL_BYTES:
        available = runtime.available_bytes(batch.device)
        saved_bytes = min(saved_bytes, available // 4)
        # By halves, so that the order of sums does not follow small changes in free memory.
        while chunk_bytes > available // 8:
            chunk_bytes //= 2
    return max(1, chunk_bytes // sample_bytes), saved_bytes


class _Tables(NamedTuple):
    arguments: tuple[Any, ...]
    capacity: int


def _tables(current: Pass, device: torch.device) -> _Tables:
    """Copied to the device once, so that later steps copy nothing."""
    if device not in current.prepared:
        steps, terms, walks = (
            torch.from_numpy(table.view(np.int64)).to(device)
            for table in (current.steps, current.terms, current.walks)
        )
        capacity = int(current.steps["count"].max(initial=1))
        current.prepared[device] = _Tables((steps, len(current.steps), terms, walks), capacity)
    tables: _Tables = current.prepared[device]
    return tables


def _slices(plan: Plan, batch: Batch) -> int:
    """Into how many units each state is cut: a power of two, enough to fill the GPU."""
    wanted = runtime.limits(batch.device).multiprocessors * _UNITS_PER_MULTIPROCESSOR
    return 1 << min(plan.num_qubits - plan.block_bits, ((wanted - 1) // batch.size).bit_length())


def _launch(plan: Plan, batch: Batch, current: Pass, is_backward: bool, *arguments: Any) -> None:
    tables, bits, slices = _tables(current, batch.device), plan.block_bits, _slices(plan, batch)
    lanes, tile_bytes = _lanes(bits), _tile_bytes(bits, batch.dtype, tables.capacity, is_backward)
    room = runtime.limits(batch.device).shared_bytes - STATIC_SHARED_BYTES
    groups = max(1, _SMALL_BLOCK // lanes)
    while groups * tile_bytes > room and groups > 1 and groups << (bits - 1) >= 32:
        groups //= 2
        lanes = max(lanes, 32 // groups)  # A block is made of whole warps.
    shape = (plan.num_qubits, bits, lanes, tables.capacity, tile_bytes, slices, batch.size)
    columns = 0 if batch.per_sample is None else batch.per_sample.shape[1]
    angles = (batch.shared, batch.per_sample, columns, plan.outputs)
    runtime.launch(
        (_BACKWARD if is_backward else _FORWARD)[batch.dtype],
        batch.device,
        -(-batch.size * slices // groups),
        groups * lanes,
        (*tables.arguments, *shape, *angles, *arguments),
        groups * tile_bytes,
    )


def _from_states(states: torch.Tensor | None) -> tuple[Any, ...]:
    return (states, _STATES, 0, 0, 0, 0 if states is None else states.shape[1], 0.0, 0.0, False)


def _first_source(
    plan: Plan, batch: Batch, states: torch.Tensor | None, validate: bool
) -> tuple[tuple[Any, ...], int]:
    """The first pass's source, and the first bad row if the encoder had to run on its own."""
    rows = batch.rows
    if plan.preparation is None or rows is None:
        return _from_states(None), -1
    qubits, pad_with, normalize = plan.preparation
    kinds = {torch.uint8: _BYTES, batch.dtype.to_real(): _REALS, batch.dtype: _COMPLEXES}
    if plan.num_qubits == plan.block_bits and rows.dtype in kinds:
        sizes = (*rows.stride(), rows.shape[1], 1 << qubits)
        return (rows, kinds[rows.dtype], *sizes, pad_with.real, pad_with.imag, normalize), -1
    prepared = (
        states if states is not None and qubits == plan.num_qubits else batch.new_states(qubits)
    )
    bad_row = -1
    if normalize or validate:
        bad_row = encode_amplitude(rows, prepared, pad_with, False, validate)
    if not normalize:
        prepared.copy_(rows)
    return _from_states(prepared), bad_row


def run_forward(
    plan: Plan, batch: Batch, values: torch.Tensor, states: torch.Tensor | None, validate: bool
) -> int:
    is_kept, device, sums = states is not None, batch.device, None
    if plan.num_qubits > plan.block_bits:
        sums = values.new_zeros((_slices(plan, batch), *values.shape), dtype=torch.float64)
        states = batch.new_states(plan.num_qubits) if states is None else states
    flagged = torch.full((1,), -1, dtype=torch.int64, device=device) if validate else None
    source, bad_row = _first_source(plan, batch, states, validate)
    for current in plan.passes:
        is_read_later = is_kept or current is not plan.passes[-1]
        is_new = current.changes_state or source[0] is not states
        target = states if is_read_later and is_new else None
        _launch(plan, batch, current, False, *source, target, values, sums, flagged)
        source = _from_states(states)
    if sums is not None:
        values.copy_(sums.sum(0))
    bad_rows = (bad_row, -1 if flagged is None else int(flagged.item()))
    return min((row for row in bad_rows if row >= 0), default=-1)


def run_backward(
    plan: Plan,
    batch: Batch,
    states: torch.Tensor,
    grad_values: torch.Tensor,
    grad_states: torch.Tensor | None,
    wanted: Wanted,
) -> Gradients:
    shape = (sum(len(current.terms) for current in plan.passes), batch.size * _slices(plan, batch))
    by_term = torch.empty(shape, dtype=torch.float64, device=batch.device)
    start, first_term = None, 0
    for current, state, cotangent in backward_route(plan, batch, states, grad_states, wanted.start):
        own_terms = by_term[first_term:] if first_term else by_term
        _launch(plan, batch, current, True, *state, *cotangent, grad_values, own_terms)
        start, first_term = cotangent[1], first_term + len(current.terms)
    return Gradients(*sum_gradients(plan, batch, by_term, wanted), start)
