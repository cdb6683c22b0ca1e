"""`qdp.jit`: a QNode, traced as `QuantumLayer` traces it."""

from collections.abc import Iterator, Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import numpy as np
import pennylane as qml
import torch
from autograd.tracer import isbox

from qdp.tracing.form import Form
from qdp.tracing.refusals import Refusal
from qdp.tracing.tracer import Owner, Tracer

_OWNER = Owner("qdp.jit", "its QNode", "Call the QNode itself to accept that.")
_TENSOR = "tensor"
_PLAIN = (type(None), bool, int, str, bytes, range, torch.dtype, torch.device)


def jit(qnode: Any, *, validate: bool = True) -> Any:
    """The QNode with no PennyLane in the step, for calls on torch tensors.

    It is traced once for each kind of call. Tensors may lie within lists, tuples and dicts. Every
    other argument is static: a new value of it makes a new trace.

    Args:
        qnode: Its signature and its results are kept.
        validate: `False` skips the check for rows that have no state, which then give NaN, and
            with it the only GPU synchronisation.
    """
    if isinstance(qnode, Jitted):
        qnode = qnode.qnode
    if not isinstance(qnode, qml.QNode):
        raise TypeError(
            f"qdp.jit takes a QNode, not {type(qnode).__name__}. Put it above @qml.qnode(device)."
        )
    return Jitted(qnode, validate)


jit.__module__ = "qdp"  # For pickles.


class Jitted:
    def __init__(self, qnode: Any, validate: bool) -> None:
        update_wrapper(self, qnode.func, updated=())
        self._validate, self._tracer = validate, Tracer(qnode, validate, _OWNER)

    @property
    def qnode(self) -> Any:
        return self._tracer.qnode

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tensors: list[torch.Tensor] = []
        if torch.compiler.is_compiling():
            from qdp.tracing.compiling import compiled

            if torch.compiler.is_dynamo_compiling() and not _is_plain((args, kwargs)):
                return torch.compiler.disable(self.__call__)(*args, **kwargs)
            layout = _layout(args, tensors), _layout(kwargs, tensors)
            return compiled(self._tracer if tensors else None, tensors, layout, _form, self._call)
        layout = _layout(args, tensors), _layout(kwargs, tensors)
        return self._call(tensors, layout)

    def _call(self, tensors: list[torch.Tensor], layout: Any) -> Any:
        if tensors:
            return self._tracer(tensors, layout, _form)
        self._tracer.warn_untraced(Refusal("has no torch tensor among its arguments"))
        args, kwargs = _form(layout).arguments(())
        return self.qnode(*args, **kwargs)

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(jit, validate=self._validate), (self.qnode,)

    def __repr__(self) -> str:
        return f"qdp.jit({self.qnode!r})"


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
    if isbox(value) or type(value).__module__.partition(".")[0] in ("jax", "jaxlib"):
        raise TypeError(
            f"qdp.jit takes torch tensors, not {type(value).__name__}. For JAX, use "
            'jax.jit and qml.device("qdp.qubit"); with qml.grad, the device alone.'
        )
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        is_opaque = array.dtype.hasobject or isinstance(value, np.ma.MaskedArray)
        return None if is_opaque else (type(value), array.dtype, array.shape, array.tobytes())
    if isinstance(value, qml.wires.Wires):
        return type(value), value.labels
    if isinstance(value, qml.operation.Operator):
        leaves, structure = qml.pytrees.flatten(value)
        keys = [(type(leaf), leaf) if type(leaf) in _PLAIN else _key_of(leaf) for leaf in leaves]
        return None if None in keys else (repr(structure), *keys)
    return None


def _layout(item: Any, tensors: list[torch.Tensor]) -> Any:
    """A hashable description of `item`, whose tensors go to the list."""
    if isinstance(item, torch.Tensor) and item.layout is torch.strided:
        tensors.append(item)
        return _TENSOR, item.dtype, item.device
    kind = type(item)
    if kind is tuple or kind is list or (isinstance(item, tuple) and hasattr(kind, "_fields")):
        return kind, tuple([_layout(part, tensors) for part in item])
    if kind is dict:
        return kind, tuple([(name, _layout(part, tensors)) for name, part in item.items()])
    if kind is float:
        return kind, item.hex()
    return (kind, item) if kind in _PLAIN else (_Static, _Static(item))


def _is_plain(item: Any) -> bool:
    if type(item) is dict:
        return all(_is_plain(part) for part in item.values())
    if type(item) in (tuple, list):
        return all(_is_plain(part) for part in item)
    return isinstance(item, torch.Tensor) or type(item) in (*_PLAIN, float)


def _form(layout: Any) -> Form:
    objects: dict[str, Any] = {}

    def built(part: Any, tensors: Iterator[Any]) -> Any:
        if part[0] == _TENSOR:
            return next(tensors, None)
        kind, contents = part
        if kind is _Static:
            # Even one that is known by its value, since the trace may hold on to it.
            objects[f"the {type(contents.value).__name__} argument {len(objects)}"] = contents.value
            return contents.value
        if kind is dict:
            return {name: built(item, tensors) for name, item in contents}
        if issubclass(kind, tuple | list):
            return getattr(kind, "_make", kind)([built(item, tensors) for item in contents])
        return float.fromhex(contents) if kind is float else contents

    def arguments(tensors: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        rest = iter(tensors)
        return built(layout[0], rest), built(layout[1], rest)

    arguments(())
    return Form(arguments, None, dict(objects))
