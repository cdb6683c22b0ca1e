"""Seeing each Python frame that a call starts, and each line of those that are the user's."""

import gc
import logging
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

from qdp.tracing.guard.purity import is_library
from qdp.tracing.refusals import Place

# It is given a frame and a line's number, or None for all its lines.
OnLine = Callable[[FrameType, int | None], None]
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))
_ASIDE_NAMES = {"_find_and_load", "__del__", "_showwarnmsg"}
_ASIDE_CODES = (weakref.finalize.__call__.__code__, logging.Logger._log.__code__)


def observed(
    function: Callable[[], Any], on_frame: Callable[[FrameType], bool], on_line: OnLine
) -> tuple[Any, bool]:
    """The function's result, and whether every frame was seen. The hooks are this thread's.

    `on_frame` says whether `on_line` should be given that frame's lines, each before it runs.
    """
    # A debugger or a coverage tool holds one hook, and a profiler the other.
    is_taken = sys.gettrace() is not None and sys.getprofile() is None
    current: Any = sys.getprofile if is_taken else sys.gettrace
    install: Any = sys.setprofile if is_taken else sys.settrace
    thread, is_collecting = threading.get_ident(), False

    def hook(frame: FrameType, event: str, _: Any) -> Any:
        if event == "call" and not is_collecting and on_frame(frame):
            if not is_taken:
                return line_hook
            on_line(frame, None)  # A profiler's hook is told of no lines.
        return None

    def line_hook(frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            on_line(frame, frame.f_lineno)
        return line_hook

    # What the garbage collector runs is not the call's doing.
    def first(phase: str, _: Any) -> None:
        nonlocal is_collecting
        is_collecting |= phase == "start" and threading.get_ident() == thread

    def last(phase: str, _: Any) -> None:
        nonlocal is_collecting
        is_collecting &= phase == "start"

    before = current()
    gc.callbacks[:] = first, *gc.callbacks, last
    install(hook)
    try:
        # Hooks are off at a debugger's prompt, except within call_tracing.
        return sys.call_tracing(function, ()), current() is hook
    finally:
        if current() in (hook, None):
            install(before)
        gc.callbacks[:] = [each for each in gc.callbacks if each not in (first, last)]


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and those above it, up to the observed call."""
    while frame is not None and frame.f_code is not observed.__code__:
        yield frame
        frame = frame.f_back


def may_be_aside(code: CodeType) -> bool:
    return code.co_name in (*_ASIDE_NAMES, "write", "flush") or code in _ASIDE_CODES


def is_aside(frame: FrameType) -> bool:
    """Whether it imports, finalises or shows a message. None of those gives the circuit a value."""
    code = frame.f_code
    if code.co_name not in ("write", "flush"):
        return may_be_aside(code)
    owner = _first_argument(frame)
    return owner is sys.stdout or owner is sys.stderr


def is_weak_callback(frame: FrameType) -> bool:
    """Whether Python has called it with a reference whose object has just been freed."""
    first = _first_argument(frame)
    return issubclass(type(first), weakref.ref) and weakref.ref.__call__(first) is None


def _first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """Among the frame and its callers, innermost first."""
    return [each for each in callers(frame) if not is_library(each.f_globals.get("__name__"))]


def is_installed(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_INSTALLED)


def place_of(frame: FrameType | None) -> Place | None:
    """The line that the user can change: the innermost that is in no installed package."""
    frames = users_frames(frame)
    own = [f for f in frames if not (is_installed(f) or f.f_code.co_filename == "<string>")]
    chosen = own[:1] or frames[-1:]
    return Place(chosen[0].f_code.co_filename, chosen[0].f_lineno) if chosen else None
