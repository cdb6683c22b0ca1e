"""What can be read from one Python object, as reads for the guard."""

import gc
import io
import os
import re
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import suppress
from contextvars import ContextVar
from operator import length_hint
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pennylane as qml

from qdp.tracing.guard import kinds, qiskit_circuits
from qdp.tracing.guard.guard import CONTAINERS, MISSING, Guard
from qdp.tracing.guard.namespaces import Found, Namespace, Slots
from qdp.tracing.guard.purity import PACKAGES, is_library
from qdp.tracing.refusals import UntraceableError

_MAX_ARRAY_BYTES = 1 << 22
_NOISE_ON_WIRES = qml.noise.partial_wires(qml.X).__code__
# Attributes that compiled code keeps, where no table shows them.
_COMPILED_ATTRIBUTES: dict[type, Set[str]] = {
    FunctionType: {"__name__", "__qualname__", "__doc__", "__annotations__", "__globals__"}
    | {"__closure__", "__defaults__", "__kwdefaults__"},
    type: {"__name__", "__qualname__", "__bases__", "__mro__"},
    np.ndarray: {"base"},
    defaultdict: {"default_factory"},
}
# Their code reads what it is given through objects of its own, where no frame would show it.
_READ_WHOLE = ("networkx", "scipy", "numpy")
_OPERATOR_FIELDS = {"_data", "_wires", "_hyperparameters", "_coeffs", "_ops"}
_FUNCTIONS = (FunctionType, staticmethod, classmethod, property)


class Known:
    """Each method guards the reads that it makes, once, and returns what they led to."""

    def __init__(self, guard: Guard, label: str, value: Any, bases: dict[int, Namespace]) -> None:
        """`bases` has the tables of libraries' classes by id, which their subclasses share."""
        self._bases = bases
        self.value, self.label, self.items = value, label, list[Any]()
        self.known_class: Known | None = None
        self._guard, self._package = guard, str(type(value).__module__).partition(".")[0]
        self._spaces: list[Namespace] = []
        self._library_spaces: list[Namespace] = []  # Those of a class's bases in a library.
        self._done: set[str] = set()

    def read(self, names: Set[str]) -> Found:
        """Guards the attributes of these names, which the user's code reads."""
        found = [pair for space in self._spaces for pair in space.read(names)]
        for space in self._library_spaces:
            found += [pair for pair in space.read(names) if not _is_library_code(pair[1])]
        for kind, compiled in _COMPILED_ATTRIBUTES.items():
            for name in compiled & names if issubclass(type(self.value), kind) else ():
                label = f"{self.label}.{name}"
                found += self._once(name) * [(label, self._watch(label, name))]
        return found

    def read_by_library(self, names: Set[str]) -> Found:
        """What a library keeps in its own classes is its own affair, but for replaced methods."""
        if issubclass(type(self.value), kinds.TENSOR):
            return []
        if issubclass(type(self.value), qml.operation.Operator):
            names = {name for name in names if name[:1] != "_"}  # The rest are caches, or open.
        found = [pair for space in self._spaces for pair in space.read(names)]
        for space in self._library_spaces:
            methods = {name for name in space.keys & names if type(space.table[name]) in _FUNCTIONS}
            found += [pair for pair in space.read(methods) if not _is_library_code(pair[1])]
        return found + (self.read_all() if self._package in _READ_WHOLE else [])

    def read_all(self) -> Found:
        if not self._once("all"):
            return []
        names = {name for space in self._spaces for name in space.keys if type(name) is str}
        for space in self._spaces:
            self._guard.watch_view(f"the attributes of {self.label}", space.keys)
        return self.read({name for name in names if not name.startswith("__")})

    def read_methods(self) -> Found:
        """Guards a class's methods, which Python or a library may call unnamed by any line."""
        if not (issubclass(type(self.value), type) and self._once("methods")):
            return []
        entries = (entry for space in self._spaces for entry in space.table.items())
        return self.read({name for name, entry in entries if _is_method(entry)})

    @property
    def is_machinery(self) -> bool:
        """Whether it is a part of a library or a program, rather than the user's plain data."""
        machinery = (kinds.MODULE, ModuleType, type, FunctionType)
        return self._package in PACKAGES or issubclass(type(self.value), machinery)

    @property
    def is_pennylanes(self) -> bool:
        """Whether its class is PennyLane's or qdp's. A computed name never means their caches."""
        return self._package.startswith(("pennylane", "qdp"))

    def read_defaults(self) -> Found:
        """Guards a function's default arguments, once it runs."""
        if not self._once("defaults"):
            return []
        label = f"a default of {self.label}"
        return [(label, self._watch(label, name)) for name in ("__defaults__", "__kwdefaults__")]

    def read_cell(self, name: str) -> Found:
        function = self.value
        cell = function.__closure__[function.__code__.co_freevars.index(name)]
        if not self._once(f"cell {name}"):
            return [(name, _contents(cell, None))]
        value = self._guard.watch(name, *_reader_of(cell))
        if qiskit_circuits.is_converted_circuit(function, name):
            contents = qiskit_circuits.fixed_contents_of(value)
            self._guard.watch("a Qiskit circuit", qiskit_circuits.has_contents, value, contents)
            return []
        if function.__code__ is _NOISE_ON_WIRES and name == "arg_params":
            # It notes each gate's wires among its arguments, which nothing else can change.
            return [pair for pair in value.items() if pair[0] != "wires"]
        return [(name, value)]

    def open(self) -> Found:
        """What can be read with no name: items, bytes, and whatever a wrapper holds."""
        value, kind, label, watch = self.value, type(self.value), self.label, self._guard.watch
        if issubclass(kind, type):
            return self._open_class()
        if not kinds.is_visible(kind):
            is_iterator = issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)
            what = "an iterator" if is_iterator else f"a {_name_of(kind)}"
            raise UntraceableError(f"reads {label}, {what}, whose changes cannot be watched")
        attributes, held = self._open_attributes(), list[Any]()
        if kind is FunctionType:
            self._watch(label, "__code__")
        elif issubclass(kind, np.ndarray) and value.dtype.hasobject:
            self._watch_bytes()
            self.items = np.asarray(value).ravel().tolist()
        elif issubclass(kind, kinds.BUFFERS):
            self._watch_bytes()
        elif issubclass(kind, CONTAINERS):
            self.items = self._guard.watch_items(label, value)
        elif issubclass(kind, tuple | frozenset):
            self.items = [*(tuple if issubclass(kind, tuple) else frozenset).__iter__(value)]
        elif kind is ContextVar:
            held = [watch(label, _context_value, value, None)]
        elif kind is CellType:
            held = [watch(label, *_reader_of(value))]
        elif issubclass(kind, weakref.ref):
            held = [watch(label, _referent, value, None)]
        elif issubclass(kind, kinds.HOLDERS + kinds.NAME_READERS):
            named = {id(kind), *map(id, attributes)}
            held = [item for item in gc.get_referents(value) if id(item) not in named]
        found = [*zip(self._item_labels(), self.items, strict=True)]
        found += [(label, item) for item in held]
        if issubclass(kind, qml.operation.Operator):
            public = {name for name in vars(value) if not name.startswith("_")}
            found += self.read(public | _OPERATOR_FIELDS & vars(value).keys())
        return found + self.read({"default_factory"} if issubclass(kind, defaultdict) else set())

    def names_held(self) -> set[str]:
        """The attributes that an `attrgetter` or a `methodcaller` reads."""
        is_reader = issubclass(type(self.value), kinds.NAME_READERS)
        return set(re.findall(r"\w+", repr(self.value))) if is_reader else set()

    def _item_labels(self) -> list[str]:
        labels = [f"an item of {self.label}"] * len(self.items)
        if type(self.value) is dict:  # Its items are its keys, and then its values.
            for place, key in enumerate(self.value, len(self.value)):
                labels[place] = f"{self.label}[{key!r}]" if type(key) is str else labels[place]
        return labels

    def _open_class(self) -> Found:
        for base in self.value.__mro__:
            label, table = f"{base.__name__}.{{}}", vars(base)
            if is_library(base.__module__) and not kinds.is_fixed(base):
                if id(base) not in self._bases:
                    self._bases[id(base)] = Namespace(self._guard, label, table, False)
                self._library_spaces.append(self._bases[id(base)])
            elif not kinds.is_fixed(base):
                self._spaces.append(Namespace(self._guard, label, table))
                # A new special method takes effect with no line that names it.
                self._guard.watch(f"the class {base.__name__}", length_hint, table, 0)
        if self._spaces:
            self._watch(f"the class {self.value.__name__}", "__mro__")
        special = {name for space in self._spaces for name in space.keys if name.startswith("__")}
        tables = [space.table for space in self._spaces]
        return self.read({n for n in special if any(_is_method(t.get(n)) for t in tables)})

    def _open_attributes(self) -> list[Any]:
        """Returns the tables and their values."""
        value, kind, slots = self.value, type(self.value), Slots(self.value)
        tables: list[Any] = []
        with suppress(AttributeError):
            tables.append(_table_of(value, None))
        is_users = not is_library(kind.__module__)
        if is_users:
            self._guard.watch(self.label, _class_of, value, None)
        if tables and (is_users or issubclass(kind, threading.local)):
            # A threading.local has a table for each thread.
            self._guard.watch(self.label, *_table_reader(value))
        if issubclass(kind, kinds.MODULE):
            tables += [tables[0][name] for name in ("_parameters", "_buffers", "_modules")]
        # These gain only caches.
        is_settled = value is os.environ or self.is_pennylanes
        label = f"{self.label}.{{}}"
        self._spaces = [Namespace(self._guard, label, table, not is_settled) for table in tables]
        if slots:
            self._spaces.append(Namespace(self._guard, label, slots, minds_absence=False))
        if issubclass(kind, ModuleType):
            return []
        values = [item for table in tables for item in table.values()]
        return [*tables, *values, *(slots[name] for name in slots)]

    def _watch(self, label: str, attribute: str) -> Any:
        return self._guard.watch(label, getattr, self.value, attribute)

    def _once(self, task: str) -> bool:
        is_new = task not in self._done
        self._done.add(task)
        return is_new

    def _watch_bytes(self) -> None:
        view = _view_of(self.value)
        if view.nbytes > _MAX_ARRAY_BYTES:
            raise UntraceableError(
                f"reads {self.label}, an array too large to watch unless it is made a tensor"
            )
        self._guard.watch(self.label, _has_bytes, self.value, _bytes_of(view))


def _name_of(kind: type) -> str:
    package = str(kind.__module__).partition(".")[0].lstrip("_")
    return kind.__name__ if package == "builtins" else f"{package} {kind.__name__}"


def _is_method(entry: Any) -> bool:
    kind = type(entry)
    is_descriptor = hasattr(kind, "__get__") and not kinds.is_fixed(kind)
    return callable(entry) or kind in _FUNCTIONS or is_descriptor


def _is_library_code(entry: Any) -> bool:
    if type(entry) in _FUNCTIONS[1:]:
        entry = entry.fget if type(entry) is property else entry.__func__
    if type(entry) is FunctionType:
        return is_library(entry.__globals__.get("__name__"))
    return hasattr(type(entry), "__get__") and is_library(type(entry).__module__)


def _table_of(value: Any, _: None) -> Any:
    """Its `__dict__`, read without the class's own `__getattr__`, which might answer for it."""
    base = threading.local if issubclass(type(value), threading.local) else object
    return base.__getattribute__(value, "__dict__")


def _table_reader(value: Any) -> tuple[Any, Any, Any]:
    is_plain = type(type(value).__getattribute__) is not FunctionType
    return (getattr, value, "__dict__") if is_plain else (_table_of, value, None)


def _reader_of(cell: CellType) -> tuple[Any, Any, Any]:
    is_empty = _contents(cell, None) is MISSING
    return (_contents, cell, None) if is_empty else (getattr, cell, "cell_contents")


def _contents(cell: CellType, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _context_value(variable: ContextVar[Any], _: None) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def _referent(reference: Any, _: None) -> Any:
    return weakref.ref.__call__(reference)


def _class_of(value: Any, _: None) -> type:
    return type(value)


def _view_of(value: Any) -> Any:
    return np.asarray(value if isinstance(value, np.ndarray) else memoryview(value))


def _bytes_of(view: Any) -> tuple[Any, ...]:
    return view.shape, view.dtype, view.tobytes()


def _has_bytes(value: Any, expected: tuple[Any, ...]) -> bool:
    view = value if type(value) is np.ndarray else _view_of(value)
    return (view.shape, view.dtype, view.tobytes()) == expected
