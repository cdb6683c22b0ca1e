"""The recorded parameters of gates as Angles, so that a replay makes no call for each gate.

A circuit written gate by gate computes each angle apart: `inputs[:, i] * scale[layer, i]`. Here the
indexing is resolved once, and the arithmetic becomes formulas that the kernels evaluate.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from autograd.tracer import getval

from qdp.engine.formulas import FUNCTIONS, add, multiply, power
from qdp.engine.program import Angle
from qdp.frameworks.placement import is_tensor, loaded_torch, placement
from qdp.tracing.record.calls import Call, Slot, found_in, is_plain_index
from qdp.tracing.record.recorder import Recorder

# Calls of torch or NumPy that only pick and arrange the elements of their one array.
_SELECTIONS = frozenset(
    """
    __getitem__ getitem select narrow unbind T mT t transpose permute swapaxes movedim moveaxis
    reshape view flatten ravel squeeze unsqueeze expand_dims expand split chunk contiguous clone
    copy asarray _array_from_scalar_or_array
    """.split()
)
_UNARY: dict[str, Callable[..., Angle]] = {
    **FUNCTIONS,
    **{f"arc{name}": FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan")},
    **dict.fromkeys(("neg", "negative"), lambda x: x.times(-1)),
    "absolute": FUNCTIONS["abs"],
    "square": lambda x: multiply(x, x),
}
_BINARY: dict[str, Callable[..., Angle]] = {
    name: function
    for names, function in {
        "add __radd__": lambda x, y: add(x, y),
        "mul multiply __rmul__": lambda x, y: multiply(x, y),
        "div divide truediv true_divide": lambda x, y: multiply(x, power(y, -1)),
        "__rtruediv__ __rdiv__": lambda x, y: multiply(y, power(x, -1)),
        "pow power __pow__": lambda x, y: power(x, y.offset),
        "sub subtract": lambda x, y: add(x, y.times(-1)),
        "__rsub__": lambda x, y: add(y, x.times(-1)),
    }.items()
    for name in names.split()
}
_MAX_DEPTH = 6

# An array's slot in the trace, and whether it has a row for each sample.
_Root = tuple[int, bool]


class _Leaf(NamedTuple):
    """Some elements of a root: `indices` into it flattened, or into each of its rows."""

    root: _Root
    indices: Sequence[int]


class FoundAngles:
    """`angles` has a list for each array. Their operands are made by the `getters`, which take the
    trace's arrays by slot."""

    def __init__(
        self, recorder: Recorder, arrays: Sequence[tuple[Any, int | None]], real: np.dtype
    ) -> None:
        """Each array comes with its batch size, or None. Only arithmetic in `real` is followed."""
        self._recorder, self._real = recorder, real.name
        self._origins: dict[int, tuple[int, np.ndarray]] = {}
        trees, used = [], dict[_Root, dict[int, None]]()
        for array, size in arrays:
            slot, leaves = recorder.slot_of(array), list[_Leaf]()
            shape = _shape_of(recorder.arrays[slot])
            count = math.prod(shape[size is not None :])
            if size == 0 or (tree := self._tree(slot, shape, size, leaves, _MAX_DEPTH)) is None:
                leaves = [tree := _Leaf((slot, size is not None), range(count))]
            trees.append((tree, count))
            for root, indices in leaves:
                used.setdefault(root, {}).update(dict.fromkeys(indices))
        size = max((size or 1 for _, size in arrays), default=1)
        self.roots, self.getters, self._slots = list(used), list[Any](), dict[_Root, Any]()
        for number, (root, kept) in enumerate(used.items(), 1):
            self._add_operand(number, root, list(kept), size if root[1] else 1)
        self.angles = [[self._angle(tree, n) for n in range(count)] for tree, count in trees]

    def _add_operand(self, number: int, root: _Root, indices: list[int], rows: int) -> None:
        slot, array = root[0], self._recorder.arrays[root[0]]
        if math.prod(_shape_of(array)) // rows <= 4 * len(indices) + 64:
            # The kernels can index the array where it lies.
            self.getters.append(itemgetter(slot))
            self._slots[root] = {index: Angle(0.0, 1.0, index, number) for index in indices}
            return
        xp = placement([array])[0]
        picks = xp.array(indices)
        self.getters.append(lambda arrays: xp.pick(arrays[slot].reshape(rows, -1), picks))
        self._slots[root] = {index: Angle(0.0, 1.0, n, number) for n, index in enumerate(indices)}

    def _angle(self, tree: Any, element: int) -> Any:
        if type(tree) is _Leaf:
            return self._slots[tree.root][tree.indices[element]]
        if type(tree) is tuple:
            return tree[0](*(self._angle(branch, element) for branch in tree[1:]))
        return Angle(float(tree))

    def _tree(
        self, slot: int, shape: tuple[int, ...], batch_size: int | None, leaves: Any, depth: int
    ) -> Any:
        """A leaf or (function, *branches), where a branch may be a number. None if it has none."""
        recorder, dtype = self._recorder, _dtype_of(self._recorder.arrays[slot])
        if recorder.has_mutation or "float" not in dtype:
            return None
        call = recorder.producers.get(slot)
        if call and call.name == "to_tensor":
            return self._tree(call.inputs[0], shape, batch_size, leaves, depth)
        is_followed = dtype == self._real and slot not in recorder.constants
        if call and depth and is_followed and (function := _function_of(call)):
            branches = [
                self._tree(int(arg), shape, batch_size, leaves, depth - 1)
                if type(arg) is Slot
                else float(arg)
                for arg in call.args
            ]
            return None if None in branches else (function, *branches)

        root, indices = self._origin(slot)
        if batch_size is None and indices.shape == shape:
            leaves.append(_Leaf((root, False), indices.ravel().tolist()))
            return leaves[-1]
        rows = indices if indices.shape == shape else np.broadcast_to(indices, shape)
        rows = rows.reshape(batch_size or 1, -1)
        width, spare = divmod(math.prod(_shape_of(recorder.arrays[root])), batch_size or 1)
        first, steps = rows[0].tolist(), rows[1:] - rows[:-1]
        if batch_size and not spare and max(first) < width and (steps == width).all():
            leaves.append(_Leaf((root, True), first))
        elif not steps.any():
            leaves.append(_Leaf((root, False), first))
        else:
            return None
        return leaves[-1]

    def _origin(self, slot: int) -> tuple[int, np.ndarray]:
        """The array that `slot` was picked from, and each element's flat index there."""
        if slot not in self._origins:
            call = self._recorder.producers.get(slot)
            if call and call.name in _SELECTIONS and len(call.inputs) == 1:
                self._select(call)
        if slot not in self._origins:
            shape = _shape_of(self._recorder.arrays[slot])
            self._origins[slot] = slot, np.arange(math.prod(shape)).reshape(shape)
        return self._origins[slot]

    def _select(self, call: Call) -> None:
        """Makes the call on the indices of its array, unless it does more than arrange them."""
        (source,), arrays = call.inputs, self._recorder.arrays
        root, indices = self._origin(source)
        if "getitem" in call.name and is_plain_index(call.args[1]):
            self._origins[call.outputs[0]] = root, indices[call.args[1]]
            return
        # An order such as "K" would follow the layout in memory.
        if found_in([call.args, *call.kwargs.values()], lambda item: isinstance(item, str)):
            return
        if any(_dtype_of(arrays[slot]) != _dtype_of(arrays[source]) for slot in call.outputs):
            return
        given = np.array(indices, order="C")
        given = loaded_torch().from_numpy(given) if is_tensor(arrays[source]) else given
        for slot, part in zip(call.outputs, call.apply({source: given}), strict=True):
            if _dtype_of(part) == "int64":
                self._origins[slot] = root, np.asarray(part)


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))


def _dtype_of(array: Any) -> str:
    """Its name, which torch and NumPy share."""
    dtype = array.dtype if is_tensor(array) else np.result_type(getval(array))
    return _name_of(dtype)


@cache
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _function_of(call: Call) -> Callable[..., Angle] | None:
    if call.name in _SELECTIONS or call.kwargs:
        return None
    if not all(isinstance(arg, Real) for arg in call.args):
        return None
    if "pow" in call.name and type(call.args[-1]) is Slot:
        return None
    return {1: _UNARY, 2: _BINARY}.get(len(call.args), {}).get(call.name)
