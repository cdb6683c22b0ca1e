"""`qdp.jit`: a QNode, traced as `QuantumLayer` traces it."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import pennylane as qml
from autograd.builtins import DictBox, SequenceBox
from autograd.extend import defjvp, defvjp, primitive
from autograd.tracer import getval, isbox

from qdp.frameworks.placement import is_jax_array, is_tensor, loaded_torch
from qdp.tracing.form import Form
from qdp.tracing.tracer import Owner, Tracer

_OWNER = Owner("qdp.jit", "its QNode", "Call the QNode itself to accept that.")
_ARRAY = "array"
_PLAIN = (type(None), bool, int, str, bytes, range)
_DATA = (np.ndarray, qml.numpy.tensor)
# Given PennyLane's own arrays, these devices give them back.
_GIVING_TENSORS = ("default.qubit", "default.mixed")


def jit(qnode: Any, *, validate: bool = True) -> Any:
    """The QNode with no PennyLane in the step, for torch, NumPy and `qml.grad`.

    It is traced once for each kind of call. Tensors, and NumPy arrays of floats, are its data, and
    may lie within lists, tuples and dicts. Every other argument is static: a new value of it makes
    a new trace. The result is still a QNode, which can be drawn or transformed.

    Args:
        qnode: Its signature and its results are kept.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """
    if not isinstance(qnode, qml.QNode):
        raise TypeError(
            f"qdp.jit takes a QNode, not {type(qnode).__name__}. Put it above @qml.qnode(device)."
        )
    return Jitted(qnode.qnode if isinstance(qnode, Jitted) else qnode, validate)


jit.__module__ = "qdp"  # For pickles.


class Jitted(qml.QNode):
    """It shares its QNode's attributes, so a tool that changes one changes both."""

    __slots__ = ("_tracer", "_validate")

    def __init__(self, qnode: Any, validate: bool) -> None:
        self.__dict__ = vars(qnode)  # type: ignore[misc]
        self._validate, self._tracer = validate, Tracer(qnode, validate, _OWNER)

    @property
    def qnode(self) -> Any:
        return self._tracer.qnode

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays: list[Any] = []
        if (torch := loaded_torch()) and torch.compiler.is_compiling():
            from qdp.tracing.compiling import compiled

            if torch.compiler.is_dynamo_compiling() and not _is_plain((args, kwargs)):
                return torch.compiler.disable(self.__call__)(*args, **kwargs)
            layout = _layout(args, arrays), _layout(kwargs, arrays)
            return compiled(self._tracer if arrays else None, arrays, layout, _form, self._call)
        if "shots" in kwargs or qml.capture.enabled():
            return self.qnode(*args, **kwargs)
        layout = _layout(args, arrays), _layout(kwargs, arrays)
        return self._call(arrays, layout)

    def _call(self, arrays: list[Any], layout: Any) -> Any:
        output = self._tracer(arrays, layout, _form, not any(map(is_jax_array, arrays)))
        if self.device.name in _GIVING_TENSORS and not self.shots:
            has_tensors = any(type(getval(array)) is qml.numpy.tensor for array in arrays)
            if has_tensors or self.interface == "autograd":
                return _as_tensors(output)
        return output

    def update(self, **kwargs: Any) -> Any:
        return Jitted(self.qnode.update(**kwargs), self._validate)

    def __copy__(self) -> "Jitted":
        return Jitted(copy(self.qnode), self._validate)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(jit, validate=self._validate), (self.qnode,)

    def __repr__(self) -> str:
        return f"qdp.jit({self.qnode!r})"


_as_tensor = primitive(lambda array: qml.numpy.tensor(array))
defvjp(_as_tensor, lambda *_: lambda gradient: gradient)
defjvp(_as_tensor, "same")


def _as_tensors(output: Any) -> Any:
    if type(output) in (tuple, list):
        return type(output)(map(_as_tensors, output))
    is_plain = type(getval(output)) in (np.ndarray, np.float64, np.complex128)
    return _as_tensor(output) if is_plain else output


class _Static:
    """An argument that is no plain value. Two are the same if their `key`s are."""

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, _key_of(value) or id(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key


def _key_of(value: Any) -> Any:
    """A hashable copy of the value's contents, or None if it has none."""
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        is_opaque = array.dtype.hasobject or isinstance(value, np.ma.MaskedArray)
        kind = type(value), getattr(value, "requires_grad", None), array.dtype
        return None if is_opaque else (*kind, array.shape, array.tobytes())
    if isinstance(value, qml.wires.Wires):
        return type(value), value.labels
    if isinstance(value, qml.operation.Operator):
        leaves, structure = qml.pytrees.flatten(value)
        keys = [(type(leaf), leaf) if type(leaf) in _PLAIN else _key_of(leaf) for leaf in leaves]
        return None if None in keys else (repr(structure), *keys)
    return None


def _kind_of(array: Any) -> tuple[Any, ...]:
    """All that a function can learn of a NumPy array or a box without reading its values."""
    if isbox(array):
        return "box", _kind_of(array._value)
    flag = getattr(array, "requires_grad", None)
    return type(array), getattr(array, "dtype", None), getattr(array, "shape", ()), flag


def _layout(item: Any, arrays: list[Any]) -> Any:
    """A hashable description of `item`, whose arrays go to the list."""
    if is_tensor(item) and item.layout is loaded_torch().strided:
        arrays.append(item)
        return _ARRAY, item.dtype, item.device
    kind = type(item)
    if kind is tuple or kind is list or (isinstance(item, tuple) and hasattr(kind, "_fields")):
        return kind, tuple([_layout(part, arrays) for part in item])
    if kind is dict or kind is DictBox:
        return dict, tuple([(name, _layout(part, arrays)) for name, part in item.items()])
    if kind is float:
        return kind, item.hex()
    if kind in _PLAIN or _is_torchs_setting(item):
        return kind, item
    if kind is SequenceBox:
        return type(getval(item)), tuple([_layout(item[n], arrays) for n in range(len(item))])
    is_numpys = kind in _DATA or issubclass(kind, np.generic)
    if isbox(item) or is_jax_array(item) or (is_numpys and item.dtype.kind in "fc"):
        arrays.append(item)
        return _ARRAY, _kind_of(item)
    return _Static, _Static(item)


def _is_torchs_setting(item: Any) -> bool:
    return bool(torch := loaded_torch()) and isinstance(item, (torch.dtype, torch.device))


def _is_plain(item: Any) -> bool:
    if type(item) is dict:
        return all(_is_plain(part) for part in item.values())
    if type(item) in (tuple, list):
        return all(_is_plain(part) for part in item)
    return is_tensor(item) or type(item) in (*_PLAIN, float) or _is_torchs_setting(item)


def _form(layout: Any) -> Form:
    objects: dict[str, Any] = {}

    def built(part: Any, arrays: Iterator[Any]) -> Any:
        if part[0] == _ARRAY:
            return next(arrays, None)
        kind, contents = part
        if kind is _Static:
            # Even one that is known by its value, since the trace may hold on to it.
            objects[f"the {type(contents.value).__name__} argument {len(objects)}"] = contents.value
            return contents.value
        if kind is dict:
            return {name: built(item, arrays) for name, item in contents}
        if issubclass(kind, tuple | list):
            return getattr(kind, "_make", kind)([built(item, arrays) for item in contents])
        return float.fromhex(contents) if kind is float else contents

    def arguments(arrays: Sequence[Any]) -> tuple[Any, Any]:
        rest = iter(arrays)
        return built(layout[0], rest), built(layout[1], rest)

    arguments(())
    return Form(arguments, None, dict(objects))
