"""Guarding what a library's code reads: the attributes that it names, on the known objects that
it is handed, and the tables in which it keeps what users register."""

from contextvars import ContextVar
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from qdp.tracing.guard import purity
from qdp.tracing.guard.frames import may_be_aside
from qdp.tracing.guard.generators import DRAWS, GENERATORS, is_about_chance
from qdp.tracing.guard.guard import CONTAINERS
from qdp.tracing.guard.known import KnownObjects
from qdp.tracing.guard.objects import Known
from qdp.tracing.refusals import UntraceableError

# The libraries whose globals hold users' hooks, rules and switches. Others keep only caches there.
_WITH_REGISTRIES = ("torch.nn.", "pennylane.decomposition.")


class LibraryCode(NamedTuple):
    code: CodeType
    module: str
    is_pure: bool
    may_be_aside: bool
    is_about_chance: bool
    names: frozenset[str]
    computes_names: bool

    @property
    def name(self) -> str:
        return f"{self.module}.{self.code.co_qualname}"

    def registries(self, table: dict[str, Any]) -> set[str]:
        """The names of the globals in which this code may keep what users register."""
        names = self.code.co_names if self.module.startswith(_WITH_REGISTRIES) else ()
        return {n for n in names if issubclass(type(table.get(n)), (*CONTAINERS, ContextVar))}


@lru_cache(maxsize=8192)
def library_code(code: CodeType, module: str) -> LibraryCode:
    names, is_ours = set(code.co_names), module.startswith("qdp.")
    if names & {"getattr", "hasattr"} and not is_ours:
        names.update(text for text in code.co_consts if type(text) is str and text.isidentifier())
    return LibraryCode(
        code,
        module,
        purity.is_pure(f"{module}.{code.co_qualname}"),
        may_be_aside(code),
        not is_ours and is_about_chance((*code.co_names, *code.co_varnames)),
        frozenset(names),
        bool(names & {"getattr", "vars", "__dict__"}),
    )


class LibraryReads:
    """Guards what the frames of one library function read, in one recording."""

    def __init__(self, code: LibraryCode, known: KnownObjects) -> None:
        self.code, self._known, self._done = code, known, set[Known]()

    def enter(self, frame: FrameType) -> None:
        by_id, classes = self._known.by_id, self._known.users_classes
        values = frame.f_locals.values()
        places = [*map(id, values)]
        if classes:  # The call may have made an instance of one.
            places += classes.intersection(map(id, map(type, values)))
        if not by_id.keys().isdisjoint(places):
            texts = {value for value in values if type(value) is str}
            self._read([by_id[place] for place in places if place in by_id], texts)

    def _read(self, handed: list[Known], texts: set[str]) -> None:
        code, add, by_id = self.code, self._known.add, self._known.by_id
        for known in handed:
            kind = type(known.value)
            if not code.is_pure and kind.__module__ == code.module:
                raise UntraceableError(purity.why_impure(code.name))
            if code.module == "copy" and issubclass(kind, GENERATORS):
                raise UntraceableError(f"{DRAWS} ({known.label})")
            if texts:  # As in Module.__getattr__(self, name).
                add(known.read_by_library(texts))
            if code.computes_names and not known.is_machinery:  # As in dataclasses.asdict.
                add(known.read_all())
        while handed:
            if (known := handed.pop()) not in self._done:
                self._done.add(known)
                handed += add(known.read_by_library(code.names))
                handed += [by_id[id(item)] for item in known.items if id(item) in by_id]
                handed += [known.known_class] if known.known_class else []
