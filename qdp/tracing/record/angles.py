"""The recorded parameters of gates as Angles, so that a replay makes no torch call for each gate.

A circuit written gate by gate computes each angle apart: `inputs[:, i] * scale[layer, i]`. Here the
indexing is resolved once, and the arithmetic becomes formulas that the kernels evaluate.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from qdp.engine.formulas import FUNCTIONS, add, multiply, power
from qdp.engine.program import Angle
from qdp.frameworks.torch.adapter import torch_on
from qdp.tracing.record.recorder import Call, Recorder, Slot

# Calls that only pick and arrange elements of their first argument.
_SELECTIONS = frozenset(
    """
    __getitem__ select narrow unbind T mT t transpose permute swapaxes movedim reshape view
    flatten ravel squeeze unsqueeze expand split chunk contiguous clone
    """.split()
)
_UNARY: dict[str, Callable[..., Angle]] = {
    **FUNCTIONS,
    **{f"arc{name}": FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan")},
    "neg": lambda x: x.times(-1),
    "square": lambda x: multiply(x, x),
}
_BINARY: dict[str, Callable[..., Angle]] = {
    **dict.fromkeys(("add", "__radd__"), lambda x, y: add(x, y)),
    **dict.fromkeys(("mul", "__rmul__"), lambda x, y: multiply(x, y)),
    **dict.fromkeys(("div", "true_divide"), lambda x, y: multiply(x, power(y, -1))),
    **dict.fromkeys(("__rtruediv__", "__rdiv__"), lambda x, y: multiply(y, power(x, -1))),
    **dict.fromkeys(("pow", "__pow__"), lambda x, y: power(x, y.offset)),
    "sub": lambda x, y: add(x, y.times(-1)),
    "__rsub__": lambda x, y: add(y, x.times(-1)),
}
_MAX_DEPTH = 6

# A tensor's slot in the trace, and whether it has a row for each sample.
_Root = tuple[int, bool]


class _Leaf(NamedTuple):
    """Some elements of a root: `indices` into it flattened, or into each of its rows."""

    root: _Root
    indices: Sequence[int]


class FoundAngles:
    """`angles` has a list for each tensor. Their operands are made by the `getters`, which take the
    trace's tensors by slot."""

    def __init__(
        self, recorder: Recorder, tensors: Sequence[tuple[torch.Tensor, int | None]], real: Any
    ) -> None:
        """Each tensor comes with its batch size, or None. Only arithmetic in `real` is followed."""
        self._recorder, self._real = recorder, real
        self._origins: dict[int, tuple[int, torch.Tensor]] = {}
        trees, used = [], dict[_Root, dict[int, None]]()
        for tensor, size in tensors:
            slot, count = recorder.slot_of(tensor), tensor.numel() // (size or 1)
            leaves = list[_Leaf]()
            if (tree := self._tree(slot, tensor.shape, size, leaves, _MAX_DEPTH)) is None:
                leaves = [tree := _Leaf((slot, size is not None), range(count))]
            trees.append((tree, count))
            for root, indices in leaves:
                used.setdefault(root, {}).update(dict.fromkeys(indices))
        size = max((size or 1 for _, size in tensors), default=1)
        self.roots, self.getters, self._slots = list(used), list[Any](), dict[_Root, Any]()
        for number, (root, kept) in enumerate(used.items(), 1):
            self._add_operand(number, root, list(kept), size if root[1] else 1)
        self.angles = [[self._angle(tree, n) for n in range(count)] for tree, count in trees]

    def _add_operand(self, number: int, root: _Root, indices: list[int], rows: int) -> None:
        slot, tensor = root[0], self._recorder.tensors[root[0]]
        if tensor.numel() // rows <= 4 * len(indices) + 64:
            # The kernels can index the tensor where it lies.
            self.getters.append(itemgetter(slot))
            self._slots[root] = {index: Angle(0.0, 1.0, index, number) for index in indices}
            return
        xp = torch_on(tensor.device)
        picks = xp.array(indices)
        self.getters.append(lambda tensors: xp.pick(tensors[slot].reshape(rows, -1), picks))
        self._slots[root] = {index: Angle(0.0, 1.0, n, number) for n, index in enumerate(indices)}

    def _angle(self, tree: Any, element: int) -> Any:
        if type(tree) is _Leaf:
            return self._slots[tree.root][tree.indices[element]]
        if type(tree) is tuple:
            return tree[0](*(self._angle(branch, element) for branch in tree[1:]))
        return Angle(float(tree))

    def _tree(
        self, slot: int, shape: torch.Size, batch_size: int | None, leaves: list[_Leaf], depth: int
    ) -> Any:
        """A leaf or (function, *branches), where a branch may be a number. None if it has none."""
        recorder = self._recorder
        if recorder.has_mutation or not recorder.tensors[slot].is_floating_point():
            return None
        call = recorder.producers.get(slot)
        is_followed = recorder.tensors[slot].dtype is self._real and slot not in recorder.constants
        if call and depth and is_followed and (function := _function_of(call)):
            branches = [
                self._tree(arg.number, shape, batch_size, leaves, depth - 1)
                if type(arg) is Slot
                else arg
                for arg in call.args
            ]
            return None if None in branches else (function, *branches)

        root, indices = self._origin(slot)
        rows = indices.expand(shape).reshape(batch_size or 1, -1)
        width, spare = divmod(recorder.tensors[root].numel(), batch_size or 1)
        row_starts = width * torch.arange(len(rows), device="cpu")[:, None]
        if batch_size and not spare and rows[0].max() < width and rows.equal(rows[0] + row_starts):
            leaves.append(_Leaf((root, True), rows[0].tolist()))
        elif (rows == rows[0]).all():
            leaves.append(_Leaf((root, False), rows[0].tolist()))
        else:
            return None
        return leaves[-1]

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
                for output, part in zip(call.outputs, picked, strict=True):
                    self._origins[output] = root, part
            else:
                indices = torch.arange(tensor.numel(), device="cpu")
                self._origins[slot] = slot, indices.view(tensor.shape)
        return self._origins[slot]


def _function_of(call: Call) -> Callable[..., Angle] | None:
    if call.kwargs or not all(isinstance(arg, Slot | int | float) for arg in call.args):
        return None
    if "pow" in call.name and type(call.args[-1]) is Slot:
        return None
    return {1: _UNARY, 2: _BINARY}.get(len(call.args), {}).get(call.name)
