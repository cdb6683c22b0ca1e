"""Joining a network's tensors. The kernels give their entries, and a join is a matrix product."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.executable import real_of
from qdp.backends.memory import require_memory
from qdp.circuits.wide.networks import Tensor
from qdp.engine.evaluation import Evaluation
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.program import operands_in

_SAMPLES = -1  # As a leg. A join does not sum over it.
_COPIES = 3  # Of each result, in a training step.


class Tensors(NamedTuple):
    tensors: list[Tensor]
    pairs: list[tuple[int, int]]


class _Arranging(NamedTuple):
    """From an array with any shape of the right size."""

    axes: tuple[int, ...]
    order: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, legs: Sequence[int], groups: Sequence[Sequence[int]], sizes: Any) -> "_Arranging":
        order = tuple(legs.index(leg) for group in groups for leg in group)
        shape = tuple(math.prod(sizes[leg] for leg in group) for group in groups)
        return cls(tuple(sizes[leg] for leg in legs), order, shape)

    def __call__(self, xp: Framework, array: Any) -> Any:
        if self.order != (in_order := tuple(range(len(self.order)))):
            array = xp.moveaxis(array.reshape(self.axes), self.order, in_order)
        return array if array.shape == self.shape else array.reshape(self.shape)


class Joining:
    def __init__(
        self, xp: Framework, dtype: np.dtype, size: int, given: Tensors, layouts: Sequence[Operand]
    ) -> None:
        (tensors, pairs), self._xp, self._size = given, xp, size
        reads = [operands_in(tensor.entries) for tensor in tensors]
        is_own = [any(layouts[number - 1].is_per_sample for number in each) for each in reads]
        self.operands, self._tables = frozenset[int]().union(*reads), list[Any]()
        for kind in set(is_own):
            members = [n for n, flag in enumerate(is_own) if flag == kind]
            entries = tuple(entry for n in members for entry in tensors[n].entries)
            widths = [len(tensors[n].entries) for n in members]
            self._tables.append((Evaluation(xp, dtype, entries, layouts), members, widths))
        sizes = {leg: n for each in tensors for leg, n in zip(each.legs, each.shape, strict=True)}
        sizes[_SAMPLES], self._joins, numbers = size, list[Any](), 0
        legs = [(_SAMPLES,) * flag + t.legs for t, flag in zip(tensors, is_own, strict=True)]
        for pair in pairs:
            # The larger goes first, and the summed legs keep the order that they have in it.
            first, second = sorted(pair, key=lambda n: -math.prod(sizes[leg] for leg in legs[n]))
            left, right = legs[first], legs[second]
            both = [[_SAMPLES]] * (_SAMPLES in left and _SAMPLES in right)
            summed = [leg for leg in left if leg in right and leg != _SAMPLES]
            rows, columns = (
                [n for n in a if n not in b] for a, b in ((left, right), (right, left))
            )
            lefts = _Arranging.of(left, [*both, rows, summed], sizes)
            rights = _Arranging.of(right, [*both, summed, columns], sizes)
            self._joins.append((first, lefts, second, rights))
            legs.append((*(leg for group in both for leg in group), *rows, *columns))
            numbers += math.prod(sizes[leg] for leg in legs[-1])
        ends = sorted(leg for leg in legs[-1] if leg != _SAMPLES)
        self._ending = _Arranging.of(legs[-1], [[_SAMPLES] * (_SAMPLES in legs[-1]), ends], sizes)
        self.outputs = self._ending.shape[1]
        what = f"Joining the tensors of this circuit for {size} sample(s)"
        needed = _COPIES * numbers * real_of(dtype).itemsize
        require_memory(needed, xp.device, what, "Use a smaller batch, or fewer wires.")

    def __call__(self, operands: list[Any], _: Any) -> Any:
        xp, arrays = self._xp, dict[int, Any]()
        for evaluation, members, widths in self._tables:
            arrays.update(zip(members, xp.split(evaluation(operands), widths), strict=True))
        for number, (first, lefts, second, rights) in enumerate(self._joins, len(arrays)):
            arrays[number] = xp.matmul(lefts(xp, arrays.pop(first)), rights(xp, arrays.pop(second)))
        (last,) = arrays.values()
        return xp.broadcast_to(self._ending(xp, last), (self._size, self.outputs))
