"""Watching the Python state that a quantum function can reach, to know when its trace is stale.

From the function the guard follows closures, defaults, the globals and attributes that its code
names, containers, and the user's other functions in turn. Libraries are taken not to change.
"""

import datetime
import dis
import functools
import inspect
import os
import sys
import time
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch

from qdp.nn.randomness import GENERATOR_TYPES
from qdp.nn.recorder import UntraceableError

_LIBRARIES = {"pennylane", "torch", "numpy", "scipy", "autoray", "autograd", "qdp"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.number, np.bool_)
_CLOCKS = (time, datetime, datetime.datetime, datetime.date, time.time, time.perf_counter)
_HIDDEN_STATE = {"manual_seed", "is_grad_enabled", "environ", "getenv", "urandom", "uuid4"}
# Methods that run without being named.
_IMPLICIT = {"__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "forward"}
_MAX_VALUES = 20_000
_MAX_ARRAY_BYTES = 1 << 22
_MISSING = object()


class _Check(NamedTuple):
    read: Callable[[], Any]
    expected: list[Any]
    restore: Callable[[list[Any]], Any] | None


def _same(now: Any, before: Any) -> bool:
    return now is before or (
        type(now) is type(before) and isinstance(now, (*_PLAIN, torch.Size)) and bool(now == before)
    )


def _is_library(module_name: Any) -> bool:
    package = str(module_name).partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own file may bear the name of a standard module.
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or path.startswith(os.path.dirname(os.__file__))
    return package in _LIBRARIES


class Guard:
    def __init__(self, function: Callable[..., Any]) -> None:
        # Any name in the code may be an attribute of any object, so walk until no name is new.
        self._names: set[str] = set()
        known = -1
        while known < len(self._names):
            known = len(self._names)
            self._checks: list[_Check] = []
            self._seen: dict[int, Any] = {}
            self._count = 0
            self.generators: list[Any] = []
            self._pending: list[Any] = [function]
            while self._pending:
                self._visit(self._pending.pop())

    def holds(self) -> bool:
        for read, expected, _ in self._checks:
            now = read()
            if len(now) != len(expected) or not (
                all(map(is_, now, expected)) or all(map(_same, now, expected))
            ):
                return False
        return True

    def restore(self) -> None:
        """Undo what a call on probes did to the watched state."""
        for read, expected, restore in self._checks:
            now = read()
            if restore and (len(now) != len(expected) or not all(map(_same, now, expected))):
                restore(expected)

    def sees(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._seen

    def watch_tensor(self, tensor: torch.Tensor) -> None:
        """A replay reads the values afresh, but the trace depends on everything else."""
        self.watch(lambda: (tensor.shape, tensor.dtype, tensor.get_device(), tensor.requires_grad))

    def watch(self, read: Callable[[], Any], restore: Any = None) -> list[Any]:
        values = list(read())
        self._checks.append(_Check(read, values, restore))
        return values

    def _follow(self, read: Callable[[], Any], restore: Any = None) -> None:
        self._count += len(read())
        if self._count > _MAX_VALUES:
            raise UntraceableError(f"can reach over {_MAX_VALUES} Python values, too many to watch")
        self._pending += self.watch(read, restore)

    def _follow_names(self, namespace: Mapping[str, Any], names: Any) -> None:
        names = sorted(names)

        def restore(values: list[Any]) -> None:
            for name, value in zip(names, values, strict=True) if type(namespace) is dict else ():
                if value is _MISSING:
                    namespace.pop(name, None)  # type: ignore[attr-defined]
                else:
                    namespace[name] = value  # type: ignore[index]

        if names:
            self._follow(lambda: [namespace.get(name, _MISSING) for name in names], restore)

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN) or value is _MISSING or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if any(value is clock for clock in _CLOCKS):
            raise UntraceableError("reads the clock")
        if isinstance(value, torch.Tensor):
            return
        if isinstance(value, GENERATOR_TYPES):
            self.generators.append(value)
        elif isinstance(value, np.ndarray):
            self._visit_array(value)
        elif isinstance(value, Iterator):
            raise UntraceableError("can reach an iterator, which changes as it is read")
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType | types.BuiltinMethodType):
            self._pending += [getattr(value, "__func__", None), value.__self__]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            self._pending += [getattr(value, name, None) for name in ("fget", "func", "__func__")]
        elif isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                self._follow_names(vars(value), self._names)
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_container(value)
            self._visit_instance(value)

    def _visit_array(self, array: np.ndarray) -> None:
        if array.nbytes > _MAX_ARRAY_BYTES:
            raise UntraceableError("can reach a NumPy array too large to watch; make it a tensor")
        if array.dtype.hasobject:
            self._follow(lambda: list(array.flat))
        else:
            contents = array.copy()
            self.watch(lambda: [array.tobytes()], lambda _: np.copyto(array, contents))

    def _visit_function(self, function: types.FunctionType) -> None:
        cells = function.__closure__ or ()
        if _is_library(function.__globals__.get("__name__")):
            # A wrapper, such as qml.adjoint(f), holds the user's function and its settings.
            self._pending += [_contents(cell) for cell in cells]
            return
        global_names, code_objects = set(), [function.__code__]
        for code in code_objects:
            code_objects += [const for const in code.co_consts if inspect.iscode(const)]
            # getattr(settings, "scale") and globals()["scale"] name things too.
            quoted = {c for c in code.co_consts if type(c) is str and c.isidentifier()}
            self._names |= {*code.co_names, *quoted}
            global_names |= quoted if "globals" in code.co_names else set()
            if hidden := _HIDDEN_STATE.intersection(code.co_names):
                raise UntraceableError(f"uses {min(hidden)}, which a trace cannot follow")
            for step in dis.get_instructions(code):
                if step.opname == "IMPORT_NAME":
                    self._pending.append(sys.modules.get(step.argval))
                elif step.opname.endswith(("_GLOBAL", "_NAME")):
                    global_names.add(step.argval)

        def restore(values: list[Any]) -> None:
            for cell, value in zip(cells, values, strict=False):
                cell.cell_contents = value

        self._follow(
            lambda: [
                *map(_contents, cells),
                function.__code__,
                function.__defaults__,
                function.__kwdefaults__,
            ],
            restore,
        )
        self._follow_names(function.__globals__, global_names)

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not _is_library(base.__module__):
                # PennyLane calls an operator's methods, whatever their names.
                names = vars(base) if issubclass(kind, qml.operation.Operator) else self._names
                self._follow_names(vars(base), {name for name in names if name in vars(base)})

    def _visit_container(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, list):
            self._follow(lambda: value, lambda items: value.__setitem__(slice(None), items))
        elif isinstance(value, set | deque | bytearray):
            self._follow(lambda: list(value))
        elif isinstance(value, Mapping):
            restore = functools.partial(_refill, value) if isinstance(value, dict) else None
            self._follow(lambda: [*value, *value.values()], restore)

    def _visit_instance(self, value: Any) -> None:
        kind, names = type(value), set(self._names)
        self._pending.append(kind)
        if isinstance(value, qml.operation.Operator):
            self._pending += [*value.data, *filter(torch.is_tensor, vars(value).values())]
            return
        if isinstance(value, torch.nn.Module):
            # A model that holds the layer is not called by it, but any other module may be.
            is_owner = any(isinstance(part, qml.qnn.TorchLayer) for part in value.modules())
            for members in (value._parameters, value._buffers, value._modules):
                self._follow_names(members, names & members.keys() if is_owner else members)
            if not is_owner:
                self._pending += [value._modules, value._forward_hooks, value._forward_pre_hooks]
                names |= {name for name in vars(value) if not name.startswith("_")}
        else:
            is_owner = False
        if not is_owner:
            self._pending += [inspect.getattr_static(kind, name, None) for name in _IMPLICIT]
        if hasattr(value, "__dict__"):
            self._follow_names(vars(value), {*names, "__wrapped__"})
        slots = [n for n in names if inspect.ismemberdescriptor(getattr(kind, n, None))]
        if slots:
            self._follow(lambda: [getattr(value, name, _MISSING) for name in slots])


def _refill(table: dict[Any, Any], keys_then_values: list[Any]) -> None:
    count = len(keys_then_values) // 2
    table.clear()
    table.update(zip(keys_then_values[:count], keys_then_values[count:], strict=True))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
