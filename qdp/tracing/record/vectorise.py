"""Filling a table of angles with a few torch calls, however many gates use it.

A circuit written gate by gate computes each angle apart: `inputs[:, i] * scale[layer, i]`. Here the
indexing is resolved once, and angles with the same formula are computed together.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from qdp.frameworks.torch.adapter import torch_on
from qdp.tracing.record.recorder import Call, Recorder, Slot

# Calls that only pick and arrange elements of their first argument.
_SELECTIONS = frozenset(
    """
    __getitem__ select narrow unbind T mT t transpose permute swapaxes movedim reshape view
    flatten ravel squeeze unsqueeze expand split chunk contiguous clone
    """.split()
)
_ELEMENTWISE = frozenset(
    """
    add sub mul div true_divide neg pow __radd__ __rsub__ __rmul__ __rtruediv__ __rdiv__ __pow__
    square sqrt exp log abs sin cos tan asin acos atan arcsin arccos arctan tanh sigmoid
    """.split()
)
_MAX_DEPTH = 6


class _Leaf(NamedTuple):
    """Elements of slot `root`: `indices` into it flattened, or into each of its rows."""

    root: int
    is_columns: bool
    indices: list[int]


Tensors = Sequence[Any]
Piece = Callable[[Tensors], torch.Tensor]


class TablePlan(NamedTuple):
    """The elements of tensor t are those of piece `places[t][0]` at the indices `places[t][1]`."""

    pieces: list[Piece]
    widths: list[int]
    places: list[tuple[int, tuple[int, ...]]]
    roots: set[int]
    computes: bool


class Vectoriser:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._origins: dict[int, tuple[int, torch.Tensor]] = {}

    def plan(self, tensors: Sequence[torch.Tensor], batch_size: int | None) -> TablePlan:
        """`batch_size` is None for a table that the batch shares."""
        groups: dict[tuple[Any, ...], list[_Leaf]] = {}
        spans: list[tuple[tuple[Any, ...], slice]] = []
        for tensor in tensors:
            slot, leaves = self._recorder.slot_of(tensor), list[_Leaf]()
            formula = self._formula(slot, tensor.shape, batch_size, leaves, _MAX_DEPTH)
            if formula is None:
                count = tensor.numel() // (batch_size or 1)
                leaves = [_Leaf(slot, batch_size is not None, list(range(count)))]
                formula = Slot(0)
            key = (formula, *((leaf.root, leaf.is_columns) for leaf in leaves))
            group = groups.setdefault(key, [leaf._replace(indices=[]) for leaf in leaves])
            start = len(group[0].indices)
            spans.append((key, slice(start, start + len(leaves[0].indices))))
            for gathered, leaf in zip(group, leaves, strict=True):
                gathered.indices.extend(leaf.indices)

        pieces, widths, positions = list[Piece](), [], {}
        for key, leaves in groups.items():
            formula, count = key[0], len(leaves[0].indices)
            whole = self._width(leaves[0], batch_size)
            is_bare = type(formula) is Slot and leaves[0].is_columns == (batch_size is not None)
            if is_bare and whole <= 4 * count + 64:
                # The kernels can index the tensor where it lies.
                positions[key] = len(pieces), leaves[0].indices
                pieces.append(itemgetter(leaves[0].root))
                widths.append(whole)
            else:
                operands = [self._gather(leaf, batch_size) for leaf in leaves]
                positions[key] = len(pieces), list(range(count))
                pieces.append(_computed(formula, operands, batch_size))
                widths.append(count)
        roots = {leaf.root for leaves in groups.values() for leaf in leaves}
        places = [(positions[key][0], tuple(positions[key][1][span])) for key, span in spans]
        computes = any(type(key[0]) is not Slot for key in groups)
        return TablePlan(pieces, widths, places, roots, computes)

    def _formula(
        self, slot: int, shape: torch.Size, batch_size: int | None, leaves: list[_Leaf], depth: int
    ) -> Hashable | None:
        """A tree of (function, *operands), in which Slot(n) is the n-th of `leaves`."""
        recorder = self._recorder
        if recorder.has_mutation or not recorder.tensors[slot].is_floating_point():
            return None
        call = recorder.producers.get(slot)
        if call and depth and _is_elementwise(call) and slot not in recorder.constants:
            operands = [
                self._formula(arg.number, shape, batch_size, leaves, depth - 1)
                if type(arg) is Slot
                else arg
                for arg in call.args
            ]
            return None if None in operands else (call.function, *operands)

        root, indices = self._origin(slot)
        rows = indices.expand(shape).reshape(batch_size or 1, -1)
        width, spare = divmod(recorder.tensors[root].numel(), batch_size or 1)
        row_starts = width * torch.arange(len(rows), device="cpu")[:, None]
        if batch_size and not spare and rows[0].max() < width and rows.equal(rows[0] + row_starts):
            leaves.append(_Leaf(root, True, rows[0].tolist()))
        elif (rows == rows[0]).all():
            leaves.append(_Leaf(root, False, rows[0].tolist()))
        else:
            return None
        return Slot(len(leaves) - 1)

    def _origin(self, slot: int) -> tuple[int, torch.Tensor]:
        """The tensor that `slot` was picked from, and each element's flat index there."""
        if slot not in self._origins:
            recorder, call = self._recorder, self._recorder.producers.get(slot)
            tensor = recorder.tensors[slot]
            if (
                call
                and call.name in _SELECTIONS
                and len(call.inputs) == 1
                and recorder.tensors[call.inputs[0]].dtype is tensor.dtype
            ):
                root, indices = self._origin(call.inputs[0])
                picked = call.apply({call.inputs[0]: indices.contiguous()})
                self._origins.update(
                    (s, (root, p)) for s, p in zip(call.outputs, picked, strict=True)
                )
            else:
                indices = torch.arange(tensor.numel(), device="cpu")
                self._origins[slot] = slot, indices.view(tensor.shape)
        return self._origins[slot]

    def _width(self, leaf: _Leaf, batch_size: int | None) -> int:
        return self._recorder.tensors[leaf.root].numel() // ((leaf.is_columns and batch_size) or 1)

    def _gather(self, leaf: _Leaf, batch_size: int | None) -> Piece:
        root, shape = leaf.root, (batch_size, -1) if leaf.is_columns else (-1,)
        if leaf.indices == list(range(self._width(leaf, batch_size))):
            return lambda tensors: tensors[root].reshape(shape)
        indices = torch.tensor(leaf.indices, device=self._recorder.tensors[root].device)
        pick = torch_on(indices.device).pick
        return lambda tensors: pick(tensors[root].reshape(shape), indices)


def _is_elementwise(call: Call) -> bool:
    is_plain = not call.kwargs and all(isinstance(arg, Slot | int | float) for arg in call.args)
    return is_plain and call.name in _ELEMENTWISE


def _computed(formula: Any, operands: list[Piece], batch_size: int | None) -> Piece:
    def evaluate(node: Any, tensors: Tensors) -> Any:
        if type(node) is Slot:
            return operands[node.number](tensors)
        if type(node) is tuple:
            return node[0](*(evaluate(operand, tensors) for operand in node[1:]))
        return node

    def piece(tensors: Tensors) -> torch.Tensor:
        result: torch.Tensor = evaluate(formula, tensors)
        return result if batch_size is None or result.ndim == 2 else result.expand(batch_size, -1)

    return piece
