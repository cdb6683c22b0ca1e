"""Stand-ins for NumPy's arrays and autograd's boxes, which tell a recorder what is done to them.

NumPy has no mode that shows its calls, and compiled code can read a subclass unseen. A stand-in is
no array, so whatever wants its values must ask. It has the special methods of the array's class,
and answers `isinstance` as that would. After the recording it only passes calls on.

To autograd it is a box of the innermost trace, whose nodes are the recorder's calls.
"""

import operator
import sys
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from types import FrameType
from typing import Any

import autoray
import numpy as np
import pennylane as qml
from autograd import tracer
from autograd.tracer import Box

from qdp.tracing.guard.frames import is_observed
from qdp.tracing.record.calls import mapped

# What may be asked of an array, because a trace is kept apart for each answer.
METADATA = frozenset(
    "shape ndim size dtype itemsize requires_grad len result_type iscomplexobj isrealobj".split()
)
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor".split()
_OTHER_OPERATORS = "neg pos abs invert eq ne lt le gt ge getitem setitem contains index".split()
_BUILTINS = (len, bool, int, float, complex, str, repr, format, hash, round, copy)


class StandIn:
    __slots__ = ("_array", "_recorder", "_slot")
    _array: Any
    _recorder: Any
    _slot: int

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._array)

    def __getattr__(self, name: str) -> Any:
        if name in StandIn.__slots__:
            raise AttributeError(name)
        if name == "unwrap" and isinstance(self._array, np.ndarray | np.generic):
            # PennyLane's tensors ask for it in a ufunc, which they hand to no other class.
            return partial(self._call, name, _unwrapped, self)
        found = getattr(self._array, name)
        if name in METADATA:
            return found
        if callable(found):
            return partial(self._call, name, partial(_call_method, name), self)
        return self._call(name, operator.attrgetter(name), self)

    def __setattr__(self, name: str, value: Any) -> None:
        # PennyLane marks each new array. A trace does not read the mark again.
        if name == "requires_grad" and self._slot in self._recorder.producers:
            self._array.requires_grad = value
        else:
            self._call(f"sets {name}", setattr, self, name, value)

    def _call(self, name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._recorder.call(name, function, args, kwargs)

    @property
    def _trace(self) -> float:
        return float(tracer.trace_stack.top + 0.5)

    @property
    def _node(self) -> Any:
        if self._recorder.is_recording and not is_observed():
            self._recorder.refuse("hands an array to another thread, or to a debugger")
        if not self._recorder.is_recording:
            return _Untraced()
        node = object.__new__(_Primitive)
        node.result = self
        return node

    @property
    def _value(self) -> Any:
        """What autograd's primitives compute with. Any other reader is given another stand-in."""
        if sys._getframe(1).f_code.co_qualname.startswith("primitive.<locals>.f_wrapped"):
            return self._array
        if tracer.isbox(self._array):
            return self._call("_value", operator.attrgetter("_value"), self)
        self._recorder.share([self._slot])
        return stand_in(self._array, self._recorder, self._slot, is_box=False)


def is_stand_in(item: Any) -> bool:
    return issubclass(type(item), StandIn)


def array_of(item: Any) -> Any:
    return item._array if issubclass(type(item), StandIn) else item


def unwrapped(item: Any) -> Any:
    """With each stand-in in its lists, tuples and dicts replaced by the array."""
    return mapped(array_of, item)


def stand_in(array: Any, recorder: Any, slot: int, is_box: bool = True) -> Any:
    kind: Any = type(array)
    return point(object.__new__(_class_for(kind, is_box)), array, recorder, slot)


def point(target: Any, array: Any, recorder: Any, slot: int) -> Any:
    """Makes `target` stand for that array."""
    for name, value in ("_array", array), ("_recorder", recorder), ("_slot", slot):
        object.__setattr__(target, name, value)
    return target


def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _unwrapped(array: Any) -> Any:
    return array.unwrap() if hasattr(array, "unwrap") else array


def _forwarding(function: Any, name: str = "") -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._call(
        name or function.__name__, function, self, *args, **kwargs
    )


def _binary(function: Any, is_reflected: bool) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if function is operator.mul and issubclass(type(other), qml.operation.Operator):
            return qml.s_prod(self, other, lazy=False)  # As the operator would for a real array.
        return self._call(
            function.__name__, function, *((self, other)[:: -1 if is_reflected else 1])
        )

    return method


def _in_place(function: Any, changing: Any) -> Callable[..., Any]:
    return lambda self, other: self._recorder.call_in_place(function, changing, self, other)


def _items(self: Any) -> Iterator[Any]:
    iter(self._array)
    return (self[index] for index in range(len(self._array)))


def _ufunc(self: Any, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
    if method == "__call__":
        return self._call(ufunc.__name__, ufunc, *args, **kwargs)
    return self._call(f"ufunc.{method}", getattr(ufunc, method), *args, **kwargs)


def _function(self: Any, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return self._recorder.call(function.__name__, function, args, kwargs)


def _torch_function(_: Any, function: Any, __: Any, args: Any = (), kwargs: Any = None) -> Any:
    """So that torch takes it for an argument. A recorder of torch's calls sees them first."""
    return function(*unwrapped(args), **unwrapped(kwargs or {}))


def _special_methods() -> dict[str, Any]:
    methods = {name: _forwarding(getattr(operator, name)) for name in _OTHER_OPERATORS}
    methods |= {function.__name__: _forwarding(function) for function in _BUILTINS}
    for name in _ARITHMETIC:
        function, changing = getattr(operator, f"__{name}__"), getattr(operator, f"i{name}")
        methods |= {name: _binary(function, False), f"r{name}": _binary(function, True)}
        methods[f"i{name}"] = _in_place(function, changing)
    methods["deepcopy"] = lambda self, _: copy(self)
    methods |= {"iter": _items, "array": _forwarding(np.array, "as an array")}
    methods["reduce_ex"] = _forwarding(partial(_call_method, "__reduce_ex__"), "pickles")
    return {f"__{name}__": method for name, method in methods.items()}


_SPECIAL_METHODS = _special_methods()


@cache
def _class_for(kind: Any, is_box: bool) -> Any:
    members: dict[str, Any] = {"__slots__": (), "__hash__": None}
    members |= {name: each for name, each in _SPECIAL_METHODS.items() if getattr(kind, name, None)}
    if kind in Box.types:
        members |= {"__array_priority__": 100.0, "__hash__": object.__hash__}
    else:
        members |= {"__array_ufunc__": _ufunc, "__array_function__": _function}
        members["__torch_function__"] = classmethod(_torch_function)
    made = type(kind.__name__, (StandIn,), members)
    if is_box:
        Box.types.add(made)
    # A function that takes a gradient itself puts its own box around a stand-in.
    Box.type_mappings[made] = Box.type_mappings[np.ndarray]
    return made


class _Primitive:
    """A node of autograd's: it is made just after a primitive has run on a stand-in's array."""

    result: Any

    def __init__(
        self, result: Any, function: Any, args: Any, kwargs: Any, places: Any, parents: Any
    ) -> None:
        given = list(args)
        for place, parent in zip(places, parents, strict=True):
            given[place] = parent.result
        recorder = parents[0].result._recorder
        self.result = recorder.note(function.__name__, function, tuple(given), kwargs, result)


class _Untraced:
    """With this node, every primitive is called on the arrays and gives its plain result."""

    def __contains__(self, _: Any) -> bool:
        return True


def _enter_new_box(frame: FrameType) -> bool:
    """autograd would put a primitive's result in a box of its own class, whose
    value anyone can read. It is given the node instead, for which it makes the node's stand-in."""
    if type(node := frame.f_locals["node"]) is _Primitive:
        frame.f_locals.update({"value": node})
    return type(node) is _Primitive


def _enter_autoray(frame: FrameType) -> bool:
    """`np.asarray` would ask for the values, and templates call it on their weights."""
    variables = frame.f_locals
    if variables["fn"] != "asarray" or variables["like"] not in (None, "numpy"):
        return False
    first = next(iter(variables["args"]), None)
    if is_ours := is_stand_in(first) and qml.math.get_interface(first) == "numpy":
        variables.update({"like": "qdp"})
    return is_ours


# By the id of a code, what to do with its frames. Each says whether it has changed their variables.
ENTRIES = {id(tracer.new_box.__code__): _enter_new_box, id(autoray.do.__code__): _enter_autoray}
autoray.register_function("qdp", "asarray", _forwarding(np.asarray))
Box.type_mappings[_Primitive] = lambda node, *_: node.result
tracer.notrace_primitives[_Untraced] = _Untraced()
