"""What can be read from one Python object, as reads for the guard."""

import datetime
import gc
import os
import pickle
import random
import sys
import time
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from contextvars import ContextVar
from operator import getitem
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pennylane as qml
import torch

from qdp.nn.frames import PACKAGES, is_library
from qdp.nn.guard import MISSING, PLAIN, Guard, has_items, items_of
from qdp.nn.recorder import UntraceableError

# Values that a read has led to, each with the name that a warning would give it.
Found = list[tuple[str, Any]]

_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# Their C objects hold only what they were given: methods, partials, properties, views and so on.
_TRANSPARENT = {"builtins", "functools", "operator", "types"}
_MAX_ARRAY_BYTES = 1 << 22
_NOISE_ON_WIRES = qml.noise.partial_wires(qml.X).__code__
_lacks_all: Any = type({}.keys()).isdisjoint


def is_inert(value: Any) -> bool:
    """Numbers, and libraries' own classes and functions."""
    kind = type(value)
    if kind is FunctionType:
        home = sys.modules.get(value.__module__)
        return is_library(value.__module__) and getattr(home, value.__name__, None) is value
    if kind is BuiltinFunctionType and value.__self__ is time and value is not time.sleep:
        raise UntraceableError("reads the clock")
    if issubclass(kind, type):
        return is_library(value.__module__) and not issubclass(value, datetime.date)
    return value is MISSING or kind in (CodeType, FrameType) or issubclass(kind, PLAIN)


class Namespace:
    """Attributes or variables, guarded name by name. So is a name's absence, unless `is_fixed`."""

    def __init__(self, guard: Guard, label: str, table: Mapping[str, Any], is_fixed: bool = False):
        self.keys = table.keys()
        self._guard, self._label, self._table, self._is_fixed = guard, label, table, is_fixed
        self._present: dict[str, Any] = {}
        self._absent: set[str] = set()

    def read(self, names: Set[str]) -> Found:
        # A name that has appeared since it was missed already fails the guard.
        present, prefix = [name for name in names if name in self.keys], self._label
        if len(present) < len(names) and not self._is_fixed:
            if not self._absent:
                label = f"an attribute of {prefix[:-1]}" if prefix else "a global"
                self._guard.watch(label, _lacks_all, self.keys, self._absent)
            self._absent |= names - set(present)
        for name in present:
            if name not in self._present:
                self._present[name] = self._guard.watch(prefix + name, getitem, self._table, name)
        return [(prefix + name, self._present[name]) for name in present]


class _Slots(dict[str, Any]):
    """An object's `__slots__` as a table."""

    def __init__(self, owner: Any) -> None:
        bases = [base for base in type(owner).__mro__ if "__slots__" in vars(base)]
        members = (item for base in bases for item in vars(base).items())
        super().__init__(item for item in members if type(item[1]) is type(slice.start))
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name).__get__(self._owner)
        except AttributeError:
            return MISSING


class Known:
    """Each method guards the reads that it makes, once, and returns what they led to."""

    def __init__(self, guard: Guard, label: str, value: Any) -> None:
        self.value, self.items = value, list[Any]()
        # PennyLane and torch keep only caches in these, so their code's reads need no guard.
        self.is_frozen = issubclass(type(value), qml.operation.Operator | torch.Tensor)
        self._guard, self._label = guard, label
        self._spaces: list[Namespace] = []
        self._is_open = self._has_run = False
        self._generator_state: bytes | None = None

    def attributes(self) -> list[str]:
        return [name for space in self._spaces for name in space.keys if type(name) is str]

    def own_attributes(self) -> list[str]:
        """What `vars` or a computed name could read, if this is the user's plain data."""
        kind = type(self.value)
        is_machinery = kind.__module__.partition(".")[0] in PACKAGES or issubclass(
            kind, torch.nn.Module | ModuleType | type | FunctionType
        )
        return [] if is_machinery else self.attributes()

    def has_drawn(self) -> bool:
        return self._generator_state is not None and self._generator_state != _state(self.value)

    def read(self, names: Set[str]) -> Found:
        is_date = issubclass(type(self.value), type) and issubclass(self.value, datetime.date)
        if is_date and names & {"now", "today", "utcnow"}:
            raise UntraceableError("reads the clock")
        found = [pair for space in self._spaces for pair in space.read(names)]
        if type(self.value) is ModuleType and is_library(home := self.value.__name__):
            # What a library imports for itself is no part of it.
            found = [
                (label, item)
                for label, item in found
                if type(item) is not ModuleType or item.__name__.startswith(f"{home}.")
            ]
        return found

    def watch_closure(self) -> Found:
        """For a function, once it runs."""
        if self._has_run:
            return []
        self._has_run, function, watch = True, self.value, self._guard.watch
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        found = [(name, watch(name, _attribute, cell, "cell_contents")) for name, cell in cells]
        if function.__code__ is _NOISE_ON_WIRES:
            # It notes each gate's wires among its arguments, which nothing else can change.
            arguments = dict(found).pop("arg_params")
            found = [pair for pair in found if pair[1] is not arguments]
            found += [pair for pair in arguments.items() if pair[0] != "wires"]
        label = f"a default of {self._label}"
        names = ("__defaults__", "__kwdefaults__")
        return found + [(label, watch(label, getattr, function, name)) for name in names]

    def watch_contents(self) -> Found:
        """What can be read with no name: items, bytes, and whatever a wrapper holds."""
        if self._is_open:
            return []
        self._is_open = True
        value, kind, label, watch = self.value, type(self.value), self._label, self._guard.watch
        if issubclass(kind, type):
            bases = [base for base in value.__mro__ if not is_library(base.__module__)]
            self._spaces = [Namespace(self._guard, f"{b.__name__}.", vars(b)) for b in bases]
            return []
        if value is sys.modules:
            self._spaces = [Namespace(self._guard, "", value)]
            return []
        if issubclass(kind, _GENERATORS) and kind is not random.SystemRandom:
            self._generator_state = _state(value)
            return []
        attributes = self._open_attributes()
        if kind is FunctionType:
            watch(label, getattr, value, "__code__")
            return []
        held: list[Any] = []
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            self._watch_bytes()
        elif issubclass(kind, list | dict | set | deque | np.ndarray):
            container = value.reshape(-1) if issubclass(kind, np.ndarray) else value
            self.items = items_of(container)
            watch(label, has_items, container, self.items)
        elif issubclass(kind, tuple | frozenset):
            self.items = items_of(value)
        elif issubclass(kind, qml.operation.Operator):
            held = [*value.data, *(item for _, item in self.read({"_data", "scalar"}))]
            held += filter(torch.is_tensor, attributes)
        elif issubclass(kind, Iterator) and not self._spaces:
            raise UntraceableError(f"can reach an iterator, {label}, which changes as it is read")
        elif kind is ContextVar:
            held = [watch(label, ContextVar.get, value, MISSING)]
        elif issubclass(kind, weakref.ref):
            held = [value()]
        elif not issubclass(kind, ModuleType | torch.Tensor):
            if any(base.__module__ in _TRANSPARENT for base in kind.__mro__[:-1]):
                named = set(map(id, attributes))
                held = [item for item in gc.get_referents(value) if id(item) not in named]
            with suppress(TypeError):  # Most objects have no buffer.
                self._watch_bytes()
        found = [(f"an item of {label}", item) for item in self.items]
        return found + [(label, item) for item in (kind, *held)]

    def _open_attributes(self) -> list[Any]:
        """Returns the tables and their values."""
        value, prefix, slots = self.value, f"{self._label}.", _Slots(self.value)
        tables: list[Any] = []
        with suppress(TypeError):
            tables.append(vars(value))
        is_users = not is_library(type(value).__module__)
        if is_users:
            self._guard.watch(self._label, _class_of, value, None)
        if tables and (is_users or type(value).__module__ == "_thread"):
            # A threading.local has a table for each thread.
            self._guard.watch(self._label, getattr, value, "__dict__")
        if issubclass(type(value), torch.nn.Module):
            tables += [tables[0][name] for name in ("_parameters", "_buffers", "_modules")]
        # Libraries' modules and PennyLane's objects gain only caches.
        is_fixed = type(value) is ModuleType and is_library(value.__name__)
        is_fixed |= value is os.environ or type(value).__module__.startswith(("pennylane", "qdp."))
        self._spaces = [Namespace(self._guard, prefix, table, is_fixed) for table in tables]
        if slots:
            self._spaces.append(Namespace(self._guard, prefix, slots, is_fixed=True))
        if type(value) is ModuleType:
            return []
        values = [item for table in tables for item in table.values()]
        return [*tables, *values, *(slots[name] for name in slots)]

    def _watch_bytes(self) -> None:
        value = self.value
        if (
            value if isinstance(value, np.ndarray) else memoryview(value)
        ).nbytes > _MAX_ARRAY_BYTES:
            raise UntraceableError(
                f"can reach an array too large to watch, {self._label}; make it a tensor"
            )
        self._guard.watch(self._label, _has_bytes, value, _bytes_of(value))


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except ValueError:  # An empty cell.
        return MISSING


def _class_of(value: Any, _: None) -> type:
    return type(value)


def _bytes_of(value: Any) -> tuple[Any, bytes]:
    view = value if isinstance(value, np.ndarray) else memoryview(value)
    return view.shape, view.tobytes()


def _has_bytes(value: Any, expected: tuple[Any, bytes]) -> bool:
    return _bytes_of(value) == expected


def _state(generator: Any) -> bytes:
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator)
