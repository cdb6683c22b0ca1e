"""The launches of sums.cu, which adds up what the passes leave in double precision."""

import math

import numpy as np

from qdp.backends.cuda.elements import for_each_real
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.executable import Array, Chunk, Gradients, Launch, width
from qdp.backends.plan import PER_SAMPLE, Plan

_BLOCK = 256
_CLEAR = Kernel("sums.cu", "clear")
_SUM_SLICES = for_each_real("sums.cu", "sum_slices")
_SUM_GRADIENTS = for_each_real("sums.cu", "sum_gradients")
KERNELS = [_CLEAR, *_SUM_SLICES.values(), *_SUM_GRADIENTS.values()]


def clear(sums: Array) -> Launch:
    count = math.prod(sums.shape)
    return Launch(_CLEAR, -(-count // _BLOCK), _BLOCK, (sums, count))


def sum_slices(sums: Array, values: Array, adds: bool) -> Launch:
    kernel = _SUM_SLICES[np.result_type(values.dtype, np.complex64).name]
    blocks = -(-sums.shape[1] // _BLOCK)
    return Launch(kernel, blocks, _BLOCK, (sums, *sums.shape, values, adds))


def sum_gradients(chunk: Chunk, by_term: Array, uses: list[Array], gradients: Gradients) -> Launch:
    """`by_term` has a row for each term of each pass in turn, and a column for each unit."""
    _, shared, per_sample = gradients
    blocks = width(shared) + -(-chunk.size * width(per_sample) // _BLOCK)
    sizes = chunk.size, by_term.shape[1], width(shared), width(per_sample)
    arguments = (by_term, *uses, *sizes, shared, per_sample, chunk.first_row > 0)
    return Launch(_SUM_GRADIENTS[chunk.dtype.name], blocks, _BLOCK, arguments)


def uses_of(plan: Plan, shared: int, per_sample: int) -> list[np.ndarray]:
    """`starts`, `uses` and `scales` for sums.cu, given the numbers of parameters."""
    terms = np.concatenate([current.terms for current in plan.passes])
    places = terms["sink_slot"] + (terms["sink"] == PER_SAMPLE) * shared
    rows = np.flatnonzero(terms["sink"])
    rows = rows[np.argsort(places[rows], kind="stable")]
    starts = np.searchsorted(places[rows], np.arange(shared + per_sample + 1))
    return [starts.astype(np.int32), rows.astype(np.int32), terms["scale"][rows] * math.tau]
