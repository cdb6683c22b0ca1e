"""Packing any number of arrays into the kernels' two tables of angles, and gradients back out.

A batch may have several axes, one for each `vmap` and one of the circuit's own. An operand has all,
some or none of them, and is the same along the rest.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.plan import NO_TABLE, PER_SAMPLE, SHARED
from qdp.engine.framework import Arrays, Framework
from qdp.engine.planning.tables import Places

Shape = tuple[int, ...]


class Operand(NamedTuple):
    """An array of `shape`, with the elements of one of shape (*axes, width)."""

    shape: Shape
    axes: Shape  # The batch's own size, or 1.
    width: int
    is_per_sample: bool

    @classmethod
    def of(cls, shape: Sequence[int], batch: Shape, is_per_sample: bool) -> "Operand":
        # Under torch.jit.trace, sizes are tensors.
        shape, size = tuple(map(int, shape)), math.prod(batch)
        if not is_per_sample:
            return cls(shape, (1,) * len(batch), math.prod(shape), False)
        width = math.prod(shape) // size if size else math.prod(shape[len(batch) :])
        return cls(shape, batch, width, True)

    def with_width(self, width: int) -> "Operand":
        return self._replace(shape=(*self.axes, width), width=width)

    def mapped(self, size: int, is_mapped: bool) -> "Operand":
        if not is_mapped:
            return self._replace(axes=(1, *self.axes))
        return Operand((size, *self.shape), (size, *self.axes), self.width, True)

    def flat(self, array: Any) -> Any:
        """As a matrix, with one row or a row for each sample."""
        return array.reshape((math.prod(self.axes), self.width))

    def spread(self, xp: Framework, array: Any, batch: Shape) -> Any:
        """With shape (*batch, width)."""
        if array.shape != (*self.axes, self.width):
            array = array.reshape((*self.axes, self.width))
        return array if self.axes == batch else xp.broadcast_to(array, (*batch, self.width))

    def gather(self, array: Any, batch: Shape) -> Any:
        """The transpose of `spread`."""
        if self.is_per_sample and self.axes != batch:
            repeated = tuple(axis for axis, size in enumerate(batch) if self.axes[axis] != size)
            array = array.reshape((*batch, self.width)).sum(repeated)
        return array if array.shape == self.shape else array.reshape(self.shape)


class Table:
    """The operands of one kind, laid end to end. Operand 0 is never in one."""

    def __init__(self, operands: Sequence[Operand | None], batch: Shape, kind: int) -> None:
        self._batch = batch if kind == PER_SAMPLE else ()
        self.members = {
            index: operand
            for index, operand in enumerate(operands)
            if index and operand and operand.is_per_sample == (kind == PER_SAMPLE)
        }
        self._widths = [operand.width for operand in self.members.values()]
        self.width = sum(self._widths)
        self.shape: Shape = (*self._batch, self.width)
        self._are_columns = all(member.shape == self._batch for member in self.members.values())
        # One operand may be the table as it is.
        self._only: int | None = None
        for index, operand in self.members.items():
            if len(self.members) == 1 and (kind == SHARED or operand.axes == batch):
                self._only, self.shape = index, operand.shape
        self._kind = kind

    def pack(self, xp: Framework, arrays: Arrays, dtype: np.dtype) -> Any:
        if self._only is not None:
            return xp.dense(arrays[self._only], dtype)
        if not self.members:
            return None
        if self._are_columns:
            return xp.dense(xp.stack([arrays[index] for index in self.members], -1), dtype)
        if self._kind == SHARED:
            parts = [a if (a := arrays[i]).ndim == 1 else a.reshape(-1) for i in self.members]
        else:
            parts = [each.spread(xp, arrays[i], self._batch) for i, each in self.members.items()]
        return xp.dense(xp.concatenate(parts, -1), dtype)

    def unpack(self, xp: Framework, table: Any, arrays: list[Any]) -> None:
        if self._only is not None:
            arrays[self._only] = table
        elif self.members and self._are_columns:
            for index, column in zip(self.members, xp.unstack(table), strict=True):
                arrays[index] = column
        elif self.members:
            parts = xp.split(table, self._widths)
            for (index, operand), part in zip(self.members.items(), parts, strict=True):
                arrays[index] = operand.gather(part, self._batch)


def tables_for(operands: Sequence[Operand | None], batch: Shape) -> tuple[Table, Table, Places]:
    """The shared table, the per-sample table, and where each operand is."""
    places = [(NO_TABLE, 0)] * len(operands)
    tables = Table(operands, batch, SHARED), Table(operands, batch, PER_SAMPLE)
    for kind, table in zip((SHARED, PER_SAMPLE), tables, strict=True):
        start = 0
        for index, operand in table.members.items():
            places[index], start = (kind, start), start + operand.width
    return *tables, tuple(places)
