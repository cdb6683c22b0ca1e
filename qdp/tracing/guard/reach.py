"""Guarding all that the code which really runs can read, or finding why that cannot be done.

An object is *known* once a guarded read leads to it, starting from the QNode. Before each line of
the user's code first runs, the variables and attributes that it names are guarded. A library's code
is trusted if it is pure (purity.py, libraries.py). Whatever is met that is neither, such as an
object of an unknown compiled type, is a refusal.
"""

import sys
from collections import defaultdict
from importlib.util import resolve_name
from itertools import takewhile
from types import CodeType, FrameType, ModuleType
from typing import Any

from qdp.tracing.guard import by_name, frames, purity
from qdp.tracing.guard.bytecode import CELL, Key, Line, Path, lines_of
from qdp.tracing.guard.generators import DRAWS, is_about_chance
from qdp.tracing.guard.guard import MISSING, Guard
from qdp.tracing.guard.known import KnownObjects
from qdp.tracing.guard.libraries import LibraryReads, library_code
from qdp.tracing.guard.namespaces import Namespace
from qdp.tracing.guard.objects import Known
from qdp.tracing.refusals import Refusal, UntraceableError

_STAND_INS = {function.__code__ for function in by_name.STAND_INS.values()}
# Each leads to objects that no guarded read does.
_INTROSPECTION = {"__subclasses__", "tb_frame", "gi_frame", "cr_frame", "ag_frame"}
_READ_LOCALS = {"locals", "vars", "eval", "exec"}


class Reach:
    """`enter` is given each frame, and `line` each line of the frames that `enter` asks for."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.guard = Guard()
        self.refusal: Refusal | None = None
        self._known, self._stand_ins = KnownObjects(self.guard), by_name.StandIns()
        self._namespaces: dict[int, Namespace] = {}
        self._read_whole: set[int] = set()  # The tables of globals that `globals()` may give.
        self._aside: FrameType | None = None
        # By the ids of a code and of its globals. The user's code has its lines that have not run.
        self._libraries: dict[tuple[int, int], LibraryReads] = {}
        self._unread: dict[tuple[int, int], dict[int | None, Line]] = {}
        self._started: dict[int, CodeType] = {}
        self._made_in_call: set[int] = set()  # The code of functions that the call may define.
        self._functions: defaultdict[int, list[Known]] = defaultdict(list)  # By their code's id.
        self._running: list[Known] = []
        self._cell_paths: set[Path] = set()
        try:
            self._known.add(roots.items())
        except UntraceableError as reason:
            self.refusal = Refusal(str(reason))

    @property
    def has_type(self) -> bool:
        """Whether the code can reach the builtin `type`."""
        return self._known.has_type

    def sees(self, value: Any) -> bool:
        return id(value) in self._known.by_id

    def enter(self, frame: FrameType) -> bool:
        if self.refusal or (self._aside is not None and self._is_within_aside(frame)):
            return False
        key = id(frame.f_code), id(frame.f_globals)
        if key in self._unread:
            return bool(self._unread[key])
        try:
            reads = self._libraries.get(key)
            if (reads is None or reads.code.may_be_aside) and frames.is_aside(frame):
                self._aside = frame
            elif reads is not None:
                self._enter_library(frame, reads)
            elif purity.is_library(frame.f_globals.get("__name__")):
                self._enter_library(frame, self._start_library(frame, key))
            else:
                self._start_users(frame, key)
                return True
        except UntraceableError as reason:
            self._refuse(str(reason), frame)
        return False

    def line(self, frame: FrameType, number: int | None) -> None:
        unread = self._unread[id(frame.f_code), id(frame.f_globals)]
        if (number is None or number in unread) and not self.refusal:
            try:
                self.guard.place = frames.place_of(frame)
                for each in list(unread) if number is None else [number]:
                    self._read_line(frame, unread.pop(each))
                self._settle()
            except UntraceableError as reason:
                self._refuse(str(reason), frame)

    def stop(self) -> None:
        """Call it after each observed part of the call, however that ended."""
        self._stand_ins.remove()
        self._aside, self.guard.place = None, None
        self.refusal = self.refusal or self._known.generators.drawn()

    def _is_within_aside(self, frame: FrameType) -> bool:
        if not any(each is self._aside for each in frames.callers(frame)):
            self._aside = None
        return self._aside is not None

    def _refuse(self, reason: str, frame: FrameType) -> None:
        """Within an installed package, it names the user's own object that was handed to that."""
        users = frames.users_frames(frame)
        inside = list(takewhile(frames.is_installed, users))
        if 0 < len(inside) < len(users):
            package = inside[-1].f_globals["__name__"].partition(".")[0]
            handed = filter(self.sees, inside[-1].f_locals.values())
            labels = (self._known.by_id[id(value)].label for value in handed)
            on = next((f" on {label}" for label in labels), "")
            reason = f"calls {package}{on}, which {reason}"
        self.refusal = Refusal(reason, frames.place_of(frame))

    def _start_library(self, frame: FrameType, key: tuple[int, int]) -> LibraryReads:
        code = library_code(frame.f_code, frame.f_globals["__name__"])
        if code.name.startswith("random.SystemRandom."):  # As for a generator with no seed.
            raise UntraceableError(DRAWS)
        if code.is_about_chance:
            self._known.generators.watch_global(frames.place_of(frame))
        if registries := code.registries(frame.f_globals):
            self._known.add(self._namespace(frame.f_globals).read(registries))
        self._libraries[key] = LibraryReads(code, self._known)
        self._start(frame.f_code)
        return self._libraries[key]

    def _enter_library(self, frame: FrameType, reads: LibraryReads) -> None:
        if frame.f_code in _STAND_INS:
            self._read_by_name(frame.f_locals)
        elif not reads.code.is_pure and self._is_users(frame.f_back):
            if not frames.is_weak_callback(frame):
                raise UntraceableError(purity.why_impure(reads.code.name))
            self._aside = frame
        else:
            reads.enter(frame)
        if self._known.new_functions:
            self._settle()

    def _is_users(self, frame: FrameType | None) -> bool:
        return frame is not None and (id(frame.f_code), id(frame.f_globals)) in self._unread

    def _read_by_name(self, arguments: dict[str, Any]) -> None:
        for owner in filter(self.sees, arguments.get("owners", ())):
            self._known.add(self._known.by_id[id(owner)].read_all())
        if isinstance(name := arguments.get("name"), str):
            if type(owner := arguments["owner"]) is ModuleType:
                self._follow(owner.__name__, owner, (str.__str__(name),))
            else:
                self._read_attributes({str.__str__(name)})

    def _start_users(self, frame: FrameType, key: tuple[int, int]) -> None:
        code = frame.f_code
        if not self._is_expected(code):
            self._known.read_everywhere({code.co_name})
        if not self._is_expected(code):
            for known in list(self._known.by_id.values()):
                self._known.add(known.read_methods())
        if not self._is_expected(code):
            raise UntraceableError(
                f"runs {code.co_qualname}, which a library keeps where it cannot be watched"
            )
        self._made_in_call.update(id(c) for c in code.co_consts if type(c) is CodeType)
        self._unread[key] = lines = dict(lines_of(code))
        self.guard.place = frames.place_of(frame)
        self._read_line(frame, lines.pop(None, Line()))
        self._start(code)

    def _is_expected(self, code: CodeType) -> bool:
        """Whether a guarded read led to it. Else a change to its closure would be missed."""
        self._settle()
        is_made = id(code) in self._made_in_call or code.co_name == "<module>"
        return is_made or id(code) in self._functions

    def _start(self, code: CodeType) -> None:
        if id(code) not in self._started:
            self._started[id(code)] = code
            for function in list(self._functions.get(id(code), ())):
                self._run(function)
        self._settle()

    def _settle(self) -> None:
        while self._known.new_functions:
            function = self._known.new_functions.pop()
            code = function.value.__code__
            self._functions[id(code)].append(function)
            if id(code) in self._started:
                self._run(function)

    def _run(self, function: Known) -> None:
        """Guards the defaults and the closure of a function whose code has started."""
        self._known.add(function.read_defaults())
        if purity.is_library(function.value.__globals__.get("__name__")):
            for name in function.value.__code__.co_freevars:
                self._known.add(function.read_cell(name))
        else:
            self._running.append(function)
            self._read_cells([function], self._cell_paths)

    def _read_cells(self, functions: list[Known], paths: set[Path]) -> None:
        for function in functions:
            for path in paths:
                if path.root in function.value.__code__.co_freevars:
                    self._follow(*function.read_cell(path.root)[0], path.steps)

    def _read_line(self, frame: FrameType, line: Line) -> None:
        table, cells = frame.f_globals, set[Path]()
        for path in line.paths:
            if path.scope is CELL:
                cells.add(path)
                continue
            if path.root in _READ_LOCALS:
                cells.update(Path(CELL, name, ()) for name in frame.f_code.co_freevars)
            if self._stand_ins.place(table, path.root):
                continue
            found = self._namespace(table).read({path.root})
            for label, value in found or self._namespace(frame.f_builtins).read({path.root}):
                self._follow(label, value, path.steps)
        cells -= self._cell_paths
        self._cell_paths |= cells
        self._read_cells(list(self._running), cells)
        for name, taken in line.imports:
            self._read_import(resolve_name(name, table.get("__package__")), taken)
        self._read_attributes(line.attributes)
        if self._known.reads_globals:
            self._read_globals(table)

    def _read_import(self, name: str, taken: tuple[str, ...]) -> None:
        modules = self._namespace(sys.modules)
        if not taken:
            self._known.add(modules.read({name, name.partition(".")[0]}))
        for label, module in modules.read({name}):
            for each in taken:
                self._follow(label, module, (each,))

    def _read_globals(self, table: dict[str, Any]) -> None:
        if id(table) not in self._read_whole:
            self._read_whole.add(id(table))
            names = _names_in(table)
            self.guard.watch("the set of globals", _has_names, table, names)
            self._known.add(self._namespace(table).read(names))

    def _read_attributes(self, names: set[str]) -> None:
        if hidden := names & _INTROSPECTION:
            raise UntraceableError(f"uses {min(hidden)}, which cannot be watched")
        if is_about_chance(names):
            self._known.generators.watch_global(self.guard.place)
        self._known.read_everywhere(names)

    def _follow(self, label: str, value: Any, steps: tuple[Any, ...]) -> None:
        """Guards a path through modules and dicts a step at a time, and so not the rest of them."""
        while steps and _can_step(value, steps[0]):
            if type(step := steps[0]) is Key:
                found = self._namespace(value, f"{label}['{{}}']").read({step.text})
            elif purity.is_library(value.__name__):
                lazy = getattr(value, step, MISSING)  # A library may load or make it on demand.
                found = self._namespace(vars(value), f"{label}.{{}}", False).read({step})
                found = found or [(f"{label}.{step}", lazy)]
            else:
                found = self._namespace(vars(value), f"{label}.{{}}").read({step})
            if not found and type(step) is Key:
                return
            if not found:
                break
            is_stream = value is sys and step in ("stdout", "stderr")
            (label, value), steps = found[0], steps[1:]
            if is_stream and {*steps} <= {"write", "flush"}:
                return
        self._known.add([(label, value)])
        self._read_attributes({step for step in steps if type(step) is str})

    def _namespace(self, table: Any, label: str = "{}", minds_absence: bool = True) -> Namespace:
        if id(table) not in self._namespaces:
            self._namespaces[id(table)] = Namespace(self.guard, label, table, minds_absence)
        return self._namespaces[id(table)]


def _can_step(value: Any, step: str | Key) -> bool:
    return type(value) is (dict if type(step) is Key else ModuleType)


def _names_in(table: dict[str, Any]) -> set[str]:
    names = (name for name in table if not name.startswith("__"))
    return {name for name in names if table[name] is not by_name.STAND_INS.get(name, MISSING)}


def _has_names(table: dict[str, Any], names: set[str]) -> bool:
    return _names_in(table) == names
