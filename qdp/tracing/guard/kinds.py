"""Which types the guard can see into. An object of any other type means no trace."""

import array
import datetime
import functools
import gc
import operator
import re
import threading
import types
import weakref
from abc import ABC
from collections import defaultdict, namedtuple
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pennylane as qml

from qdp.frameworks.placement import loaded_torch
from qdp.tracing.guard.generators import GENERATORS
from qdp.tracing.guard.guard import CONTAINERS, PLAIN

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # CPython's Py_TPFLAGS.
_POINTER_BYTES = tuple.__itemsize__
_Pair = namedtuple("_Pair", "first second")
_COMPILED_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)


def _cache_link() -> type:
    """What an `lru_cache` with a size keeps each result in."""
    cached = lru_cache(1)(id)
    cached(())
    tables = (table for table in gc.get_referents(cached) if type(table) is dict)
    return next(type(table[((),)]) for table in tables if ((),) in table)


# They never change, and hold nothing that does.
IMMUTABLE: tuple[Any, ...] = (
    *(types.EllipsisType, types.NotImplementedType, types.CodeType, types.GenericAlias),
    *(types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType, re.Pattern),
    *(np.dtype, type(vars(ABC)["_abc_impl"]), _cache_link(), type(vars(_Pair)["first"])),
    *(qml.wires.Wires, qml.pauli.PauliWord, qml.measurements.Shots),
)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone)
# Objects that are watched but for what these attributes would show or do.
_HIDDEN_STATE: list[tuple[Any, set[str]]] = [
    (_LOCKS, {"locked", "acquire"}),
    (_TIMES, {"now", "today", "utcnow"}),
    (GENERATORS, {"bit_generator", "get_state", "getstate", "state", "jumped", "seed_seq"}),
    (GENERATORS, {"spawn", "seed", "set_state", "setstate"}),
    (type(lru_cache(id)), {"cache_info", "cache_clear"}),
]
METHODS = (types.MethodType, types.BuiltinMethodType)
# They hold only what they were made with, and show all of it to the garbage collector.
HOLDERS: tuple[Any, ...] = (
    *(types.MethodType, types.MethodWrapperType, types.BuiltinMethodType, types.MappingProxyType),
    *(staticmethod, classmethod, property, slice, super, np.ufunc),
    *(functools.partial, type(lru_cache(id)), operator.itemgetter),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
BUFFERS = (np.ndarray, bytearray, memoryview, array.array)
NAME_READERS = (operator.attrgetter, operator.methodcaller)
# objects.py has a way of its own for each of these.
_OTHERS: tuple[Any, ...] = (
    *(object, type, tuple, frozenset, defaultdict, types.ModuleType, types.FunctionType),
    *(types.SimpleNamespace, types.CellType, threading.local, ContextVar, weakref.ref),
)
_VISIBLE = {*PLAIN, *HOLDERS, *BUFFERS, *NAME_READERS, *CONTAINERS, *_LOCKS, *_TIMES, *_OTHERS}
_VISIBLE.add(datetime.tzinfo)
# torch's classes. Nothing is a subclass of these until `note_torch` has found it loaded.
TENSOR: Any = ()
MODULE: Any = ()


def note_torch() -> None:
    if torch := loaded_torch():
        _add_types_of(torch)


@cache
def _add_types_of(torch: Any) -> None:
    global IMMUTABLE, MODULE, TENSOR
    TENSOR, MODULE = torch.Tensor, torch.nn.Module
    IMMUTABLE += (torch.dtype, torch.device, torch.layout, torch.memory_format)
    IMMUTABLE += (torch.finfo, torch.iinfo)
    hidden = "seed manual_seed initial_seed get_state set_state get_offset set_offset clone_state"
    _HIDDEN_STATE.append((torch.Generator, set(hidden.split())))
    _VISIBLE.update((torch.Generator, torch._C.TensorBase, type(torch.Tensor), torch.Size))


@lru_cache(maxsize=1024)
def hidden_state(kind: type) -> frozenset[str]:
    return frozenset().union(*(names for of, names in _HIDDEN_STATE if issubclass(kind, of)))


def is_fixed(kind: type) -> bool:
    """Whether no attribute of the class can be set."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & _HEAP_TYPE)


def is_compiled(kind: type) -> bool:
    """Whether the class has state or methods of its own that a `class` statement cannot make."""
    entries = vars(kind)
    if is_fixed(kind) or any(
        type(entry) in _COMPILED_METHODS and entry.__objclass__ is kind
        for entry in entries.values()
    ):
        return True
    slots = sum(type(entry) is types.MemberDescriptorType for entry in entries.values())
    slots += ("__dict__" in entries) + ("__weakref__" in entries)
    return kind.__basicsize__ > (kind.__base__ or object).__basicsize__ + slots * _POINTER_BYTES


def is_visible(kind: type) -> bool:
    """Whether all that an instance holds is where the guard can read it."""
    return all(base in _VISIBLE or _adds_nothing(base) for base in kind.__mro__)


def _adds_nothing(base: type) -> bool:
    # From Python 3.12, Generic is written in C.
    return not is_compiled(base) or (base.__module__, base.__name__) == ("typing", "Generic")
