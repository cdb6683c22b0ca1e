"""Reordering a pass's walks, so that neighbouring threads use different banks of shared memory.

Shared memory serves 128 bytes at a time: 16 threads in complex64, or 8 in complex128. Those threads
differ by a walk's first vectors, so it is enough that these reach every bank.
"""

from itertools import accumulate, pairwise
from operator import xor

import numpy as np

from qdp.backends.plan import CONTROLLED, DENSE, ROTATE, Pass

# From this bit on, a rotation's walk tells which flips it has made (see rotations.cuh).
_FLIPPED = 16


def _bank(place: int, bank_bits: int) -> int:
    """The low bits of tile.cuh's `fold`."""
    return (place ^ place >> 4 ^ place >> 8 ^ place >> 12) & (1 << bank_bits) - 1


def spread_walks(current: Pass, block_bits: int, dtype: np.dtype) -> np.ndarray:
    walks, bank_bits = current.walks.tolist(), (128 // dtype.itemsize).bit_length() - 1
    for step in current.steps[np.isin(current.steps["kind"], (ROTATE, CONTROLLED, DENSE))]:
        is_dense, start = step["kind"] == DENSE, int(step["walk"])
        end = start + block_bits - int(step["wires"] if is_dense else step["length"])
        basis = [a ^ b for a, b in pairwise([0, *walks[start:end]])]
        # A rotation may start from either amplitude of a pair, but a matrix may not.
        flips = [
            int(step[f"flip{t}"]) | 1 << _FLIPPED + t
            for t in range(step["length"] * (not is_dense))
        ]
        walks[start:end] = accumulate(_spread(basis, flips, bank_bits), xor)
    return np.array(walks, np.int64)


def _spread(basis: list[int], flips: list[int], bank_bits: int) -> list[int]:
    """The vectors that reach new banks come first. A flip is added to one that would reach none."""
    reached, first, rest = {0}, [], basis
    for flip in (0, *flips):
        waiting, rest = rest, []
        for vector in waiting:
            if (bank := _bank(vector ^ flip, bank_bits)) in reached:
                rest.append(vector)
            else:
                reached |= {bank ^ other for other in reached}
                first.append(vector ^ flip)
    return first + rest
