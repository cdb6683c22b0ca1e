"""Seeing each Python frame that a call starts, and what its code names."""

import dis
import gc
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

# Their own globals are taken not to change.
PACKAGES = frozenset(
    """
    qdp pennylane pennylane_lightning torch numpy scipy autoray autograd networkx rustworkx
    cachetools packaging jax jaxlib numba llvmlite cupy
    """.split()
)


def observed(
    function: Callable[[], Any], on_frame: Callable[[FrameType], None]
) -> tuple[Any, bool]:
    """The function's result, and whether `on_frame` saw every frame. The hook is this thread's."""
    # A debugger or a coverage tool holds one hook, and a profiler the other.
    is_taken = sys.gettrace() is not None and sys.getprofile() is None
    current: Any = sys.getprofile if is_taken else sys.gettrace
    install: Any = sys.setprofile if is_taken else sys.settrace

    def hook(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            on_frame(frame)

    before = current()
    install(hook)
    try:
        # Hooks are off at a debugger's prompt, except within call_tracing.
        return sys.call_tracing(function, ()), current() is hook
    finally:
        if current() in (hook, None):
            install(before)


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and those above it, up to the observed call."""
    while frame is not None and frame.f_code is not observed.__code__:
        yield frame
        frame = frame.f_back


def is_aside(frame: FrameType) -> bool:
    """Whether an import or the garbage collector started it, as the next call would not again."""
    collectors = [getattr(f, "__code__", None) for f in (*gc.callbacks, weakref.finalize.__call__)]
    codes = (each.f_code for each in callers(frame))
    return any(
        code in collectors or code.co_name in ("_find_and_load", "__del__") for code in codes
    )


def is_library(module_name: Any) -> bool:
    package = str(module_name).partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's own file may bear the name of a standard module.
        path = getattr(sys.modules.get(package), "__file__", None)
        return path is None or path.startswith(os.path.dirname(os.__file__))
    return package in PACKAGES or package.startswith("namedtuple_")


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    strings: frozenset[str]
    imports: tuple[str, ...]


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    variables, attributes, imports = set(), set(), []
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            imports.append("." * steps[place - 2].argval + step.argval)
        elif step.opname.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
            variables.add(step.argval)
        elif step.opcode in dis.hasname:
            attributes.add(step.argval)
    constants = [c for item in code.co_consts for c in (item if type(item) is tuple else [item])]
    strings = frozenset(c for c in constants if type(c) is str and c.isidentifier())
    return Names(frozenset(variables), frozenset(attributes), strings, tuple(imports))
