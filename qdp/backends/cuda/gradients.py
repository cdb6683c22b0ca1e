"""The launcher of gradients.cu, which sums the terms' gradients into the parameters'."""

import math

import numpy as np
import torch

from qdp.backends.cuda import runtime
from qdp.backends.cuda.elements import REAL_TYPES
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.plan import PER_SAMPLE, SHARED, Batch, Plan, Wanted

_BLOCK = 256
_SUM = {
    dtype: Kernel("gradients.cu", f"sum_gradients<{real}>") for dtype, real in REAL_TYPES.items()
}
KERNELS = list(_SUM.values())


def sum_gradients(
    plan: Plan, batch: Batch, by_term: torch.Tensor, wanted: Wanted
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """`by_term` has a row for each term of each pass in turn, and a column for each unit."""
    shared, per_sample = batch.new_gradients(wanted)
    shared_count = 0 if shared is None else shared.numel()
    columns = 0 if per_sample is None else per_sample.shape[1]
    blocks = shared_count + -(-batch.size * columns // _BLOCK)
    if blocks:
        key = ("uses", batch.device, shared_count, columns)
        if key not in plan.prepared:
            tables = _uses(plan, shared_count, columns)
            plan.prepared[key] = [torch.from_numpy(table).to(batch.device) for table in tables]
        sizes = (batch.size, by_term.shape[1], shared_count, columns)
        arguments = (by_term, *plan.prepared[key], *sizes, shared, per_sample)
        runtime.launch(_SUM[batch.dtype], batch.device, blocks, _BLOCK, arguments)
    return shared, per_sample


def _uses(plan: Plan, shared_count: int, columns: int) -> tuple[np.ndarray, ...]:
    """Which terms use each wanted parameter. Every such term is in a step that is run."""
    found: list[tuple[int, int, float]] = []
    terms = [term for current in plan.passes for term in current.terms.tolist()]
    for row, (_, _, slot, source, scale, _) in enumerate(terms):
        if (source == SHARED and shared_count) or (source == PER_SAMPLE and columns):
            found.append((slot + (source == PER_SAMPLE) * shared_count, row, scale * math.tau))
    parameters, rows, scales = np.array(sorted(found)).reshape(-1, 3).T
    starts = np.searchsorted(parameters, np.arange(shared_count + columns + 1))
    return starts.astype(np.int32), rows.astype(np.int32), scales.copy()
