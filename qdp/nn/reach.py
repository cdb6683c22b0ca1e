"""Guarding what the code that really runs can read.

An object is *known* once a guarded read leads to it, starting from the QNode. As each frame starts:

- the user's code has its closure, its defaults and the globals that it names guarded, and so is
  every attribute that it names, on every known object;
- a library's code has the attributes that it names guarded on the known objects that it is handed.

Objects that the call makes are never known. What this misses is left to the audit (see tracer.py).
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from importlib.util import resolve_name
from types import CodeType, FrameType, FunctionType
from typing import Any

from qdp.nn.frames import is_aside, is_library, names_in
from qdp.nn.guard import Guard
from qdp.nn.objects import Known, Namespace, is_inert
from qdp.nn.recorder import UntraceableError

_MAX_VALUES = 20_000
_BY_COMPUTED_NAME = {"getattr", "hasattr", "attrgetter", "methodcaller"}
_ALL_ATTRIBUTES = {"vars", "__dict__"}
_SEEDING = {"manual_seed", "manual_seed_all", "set_rng_state", "set_state", "fork_rng"}


class Reach:
    """`enter` is given each frame. `refusal` is the first reason why no guard would do."""

    def __init__(self, **roots: Any) -> None:
        self.guard = Guard()
        self.refusal: str | None = None
        self._known: dict[int, Known] = {}
        self._fresh: list[Known] = []
        self._count = 0
        self._globals: dict[int, Namespace] = {}
        # For each code that has run: None if it is the user's, else the objects that it has read.
        self._ran: dict[tuple[int, int], tuple[CodeType, set[int] | None]] = {}
        self._started: set[int] = set()
        self._waiting: defaultdict[int, list[Known]] = defaultdict(list)
        self._names: set[str] = set()
        self._strings: set[str] = set()
        self._fragments: tuple[str, ...] | None = None
        self._reads_all = False
        self._add(roots.items())
        self._settle()

    def sees(self, value: Any) -> bool:
        return id(value) in self._known

    def enter(self, frame: FrameType) -> None:
        if self.refusal:
            return
        try:
            code = frame.f_code
            place = id(code), id(frame.f_globals)
            if place not in self._ran:
                self._enter_first(frame, place)
            elif (read := self._ran[place][1]) is not None:
                self._enter_library(frame, read)
        except UntraceableError as reason:
            self.refusal = str(reason)
        except Exception as error:
            self.refusal = f"can reach an object that cannot be watched ({error!r})"

    def finish(self) -> None:
        if any(known.has_drawn() for known in self._known.values()):
            self.refusal = self.refusal or "draws random numbers outside torch"

    def _enter_first(self, frame: FrameType, place: tuple[int, int]) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        is_users, draws = not is_library(module), code.co_qualname.startswith("SystemRandom.")
        if (is_users or draws) and is_aside(frame):
            return
        if draws:  # An unseeded generator gets its entropy here too.
            raise UntraceableError("draws random numbers outside torch")
        read: set[int] = set()
        self._ran[place] = code, None if is_users else read
        self._started.add(id(code))
        for function in self._waiting.pop(id(code), ()):
            self._add(function.watch_closure())
        if is_users:
            self._enter_users(frame)
        else:
            self._settle()
            self._enter_library(frame, read)

    def _enter_users(self, frame: FrameType) -> None:
        names = names_in(frame.f_code)
        words = names.globals | names.attributes
        if words & _SEEDING:
            raise UntraceableError(f"sets a generator's state ({min(words & _SEEDING)})")
        variables = names.globals | names.strings if "globals" in words else names.globals
        self._add(self._namespace(frame.f_globals).read(variables))
        for name in names.imports:
            name = resolve_name(name, frame.f_globals.get("__package__"))
            self._add(self._namespace(sys.modules).read({name, name.partition(".")[0]}))
        self._names |= names.attributes | names.strings
        self._reads_all |= bool(words & _ALL_ATTRIBUTES)
        if words & _BY_COMPUTED_NAME:
            self._fragments = (*(self._fragments or ()), *names.strings)
        self._fresh = list(self._known.values())
        self._settle()

    def _enter_library(self, frame: FrameType, read: set[int]) -> None:
        values = frame.f_locals.values()
        if self._known.keys().isdisjoint(map(id, values)):
            return
        names = frame.f_code.co_names
        handed = [self._known[id(value)] for value in values if id(value) in self._known]
        for known in handed:
            # Module.__getattr__(self, name), and dataclasses.asdict.
            self._read(known, [value for value in values if type(value) is str])
            if "getattr" in names or not _ALL_ATTRIBUTES.isdisjoint(names):
                self._read(known, known.own_attributes())
        while handed:
            known = handed.pop()
            if id(known) not in read and not known.is_frozen:
                read.add(id(known))
                handed += self._read(known, names)
                handed += [self._known[id(item)] for item in known.items if self.sees(item)]
        self._settle()

    def _namespace(self, table: dict[str, Any]) -> Namespace:
        if id(table) not in self._globals:
            self._globals[id(table)] = Namespace(self.guard, "", table)
        return self._globals[id(table)]

    def _read(self, known: Known, names: Iterable[str]) -> list[Known]:
        return self._add([*known.watch_contents(), *known.read(set(names))])

    def _add(self, labelled: Iterable[tuple[str, Any]]) -> list[Known]:
        found = []
        for label, value in labelled:
            if type(value) is str:
                self._strings.add(value)
            elif not is_inert(value):
                if id(value) not in self._known:
                    self._known[id(value)] = Known(self.guard, label, value)
                    self._fresh.append(self._known[id(value)])
                    if type(value).__name__ in _BY_COMPUTED_NAME:
                        self._fragments = self._fragments or ()
                found.append(self._known[id(value)])
        return found

    def _settle(self) -> None:
        """Apply the user's names to the objects that have just become known."""
        while self._fresh:
            known, strings = self._fresh.pop(), len(self._strings)
            names, counted = set(self._names), len(known.items)
            self._add(known.watch_contents())
            if self._reads_all:
                names.update(known.own_attributes())
            if (parts := self._fragments) is not None:
                names.update(
                    name
                    for name in known.attributes()
                    if name in self._strings or name.startswith(parts) or name.endswith(parts)
                )
            self._add(known.read(names))
            self._count += len(known.items) - counted
            if type(known.value) is FunctionType:
                if id(known.value.__code__) in self._started:
                    self._add(known.watch_closure())
                else:
                    self._waiting[id(known.value.__code__)].append(known)
            if self._fragments is not None and len(self._strings) > strings:
                self._fresh = list(self._known.values())
            if self._count > _MAX_VALUES:
                raise UntraceableError(
                    f"can reach over {_MAX_VALUES} Python values, too many to watch"
                )
