"""The objects that guarded reads lead to, and the attributes that code may read from any of them.

Nothing shows which object an attribute is read from, so each name that the user's code uses is
guarded on every known object. Objects that the call makes are never known.
"""

import sys
from collections.abc import Iterable, Set
from itertools import chain
from operator import getitem
from types import FunctionType, SimpleNamespace
from typing import Any

import pennylane as qml

from qdp.tracing.guard import kinds, purity
from qdp.tracing.guard.bytecode import ANY_ATTRIBUTE
from qdp.tracing.guard.generators import DRAWS, GENERATORS, Generators
from qdp.tracing.guard.guard import MISSING, PLAIN, Guard
from qdp.tracing.guard.namespaces import Found, Namespace
from qdp.tracing.guard.objects import Known
from qdp.tracing.guard.pauli_terms import entries_of_term
from qdp.tracing.refusals import UntraceableError

_MAX_VALUES = 20_000
_ANY_ATTRIBUTE = {ANY_ATTRIBUTE, "__dict__", "__getattribute__", "format", "format_map"}
_ANY_ATTRIBUTE |= {"__getstate__", "__reduce__", "__reduce_ex__"}
_NAME_READERS = frozenset(map(id, (getattr, hasattr, vars, dir, *kinds.NAME_READERS)))


class KnownObjects:
    def __init__(self, guard: Guard) -> None:
        kinds.note_torch()
        self.by_id: dict[int, Known] = {}
        self.generators = Generators()
        self.new_functions: list[Known] = []  # For the caller to take.
        self.users_classes: set[int] = set()
        self.reads_globals = self.has_type = False
        self._guard, self._count, self._names = guard, 0, set[str]()
        self._unopened: list[Known] = []
        self._namespaces: list[Known] = []
        self._bases: dict[int, Namespace] = {}
        self._terms: dict[int, Any] = {}
        self._in_operators: set[Known] = set()

    def add(self, labelled: Iterable[tuple[str, Any]]) -> list[Known]:
        """Makes known these values, and all that can be read from them so far."""
        found = self._note(labelled)
        while self._unopened:
            self._open(self._unopened.pop())
        return found

    def read_everywhere(self, names: Set[str]) -> None:
        if new := names - self._names:
            self._names |= new
            for known in list(self.by_id.values()):
                self._read(known, new)
            self.add(())

    def _note(self, labelled: Iterable[tuple[str, Any]]) -> list[Known]:
        found = []
        for label, value in labelled:
            if (entries := entries_of_term(value)) is not None:
                found += self._note(self._read_term(label, value, entries))
            elif self._can_change(value):
                found.append(self._known(label, value))
        return found

    def _read_term(self, label: str, term: Any, entries: list[tuple[Any, str]]) -> Found:
        if id(term) in self._terms:
            return []
        self._terms[id(term)] = term
        values = [self._guard.watch(label, getitem, table, key) for table, key in entries]
        parts = (value if type(value) is tuple else (value,) for value in values)
        return [(label, part) for part in chain(*parts)]

    def _can_change(self, value: Any) -> bool:
        """Whether anything that is read from it can change. Raises for code that is not pure."""
        kind = type(value)
        if kind in PLAIN or value is MISSING or issubclass(kind, kinds.IMMUTABLE):
            return False
        if value is sys.modules:
            raise UntraceableError("looks among sys.modules, which cannot be watched")
        if id(value) in _NAME_READERS:
            self.read_everywhere({ANY_ATTRIBUTE})
        self.reads_globals |= value is globals
        self.has_type |= value is type
        if not callable(value):
            return True
        if kind in kinds.METHODS and issubclass(type(value.__self__), GENERATORS):
            raise UntraceableError(f"{DRAWS} ({value.__name__})")
        purity.require_pure(value)
        return not purity.is_library_function(value)

    def _known(self, label: str, value: Any) -> Known:
        if id(value) not in self.by_id:
            self.by_id[id(value)] = Known(self._guard, label, value, self._bases)
            self._unopened.append(self.by_id[id(value)])
        return self.by_id[id(value)]

    def _open(self, known: Known) -> None:
        value, kind = known.value, type(known.value)
        if issubclass(kind, GENERATORS):
            self.generators.watch(known.label, value, self._guard.place)
        elif issubclass(kind, qml.operation.Operator) or known in self._in_operators:
            # These have no limit, since the circuit's own cost grows with them.
            self._in_operators.update(self._note(known.open()))
        else:
            self._note(known.open())
            self._count += len(known.items)
        if self._count > _MAX_VALUES:
            raise UntraceableError(
                f"can read over {_MAX_VALUES:,} Python values, too many to watch ({known.label})"
            )
        if not kinds.is_fixed(kind):
            known.known_class = self._known(kind.__name__, kind)
        if kind is FunctionType:
            self.new_functions.append(known)
        elif issubclass(kind, type) and not purity.is_library(value.__module__):
            self.users_classes.add(id(value))
        elif issubclass(kind, SimpleNamespace):
            self._namespaces.append(known)
        self._read(known, self._names)
        self.read_everywhere(known.names_held())

    def _read(self, known: Known, names: Set[str]) -> None:
        kind: Any = type(known.value)
        if known in self._unopened:
            return  # It gets every name when it is opened.
        if hidden := kinds.hidden_state(kind) & names:
            raise UntraceableError(f"uses {known.label}.{min(hidden)}, which cannot be watched")
        self._note(known.read(names))
        if not _ANY_ATTRIBUTE.isdisjoint(names) and not known.is_pennylanes:
            self._note(known.read_all())
        # Compiled code compares these, and makes their text, attribute by attribute.
        is_compared = "__eq__" in self._names and len(self._namespaces) > 1
        if (is_compared or "__repr__" in self._names) and known in self._namespaces:
            self._note(pair for each in self._namespaces for pair in each.read_all())
