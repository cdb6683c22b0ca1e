"""Telling when an array's value is read only to be printed, which cannot steer the circuit."""

import dis
import sys
from types import FrameType

from qdp.tracing.guard.frames import callers

_READS = ("__repr__", "__format__", "repr", "str", "format", "item", "tolist")
_MAKE_TEXT = ("FORMAT_", "CONVERT_VALUE", "BUILD_STRING", "LOAD_CONST", "PRECALL", "KW_NAMES")
_PASSED_THROUGH = ("torch.", "qdp.nn.", "qdp.tracing.")
_PRINT = "LOAD_GLOBAL", "print"
_Span = tuple[tuple[int, int], tuple[int, int]]


def is_printed(name: str) -> bool:
    """Whether the result of the method that is being called goes only to `print`."""
    if name not in _READS:
        return False
    for frame in callers(sys._getframe()):
        if not str(frame.f_globals.get("__name__")).startswith(_PASSED_THROUGH):
            return _goes_to_print(frame)
    return False


def _goes_to_print(frame: FrameType) -> bool:
    """The instructions that use a value are those whose source text contains its own."""
    code = frame.f_code
    if "print" not in code.co_names or "print" in frame.f_globals:
        return False
    if any(type(c) is tuple and "file" in c for c in code.co_consts):
        return False
    steps = [(step, span) for step in dis.get_instructions(code) if (span := _span_of(step))]
    prints = {span[0] for step, span in steps if (step.opname, step.argval) == _PRINT}
    done = [span for step, span in steps if step.offset <= frame.f_lasti]
    if not done or done[-1][0] in prints:
        return bool(done)
    start, end = done[-1]
    for step, span in steps[len(done) :]:
        uses_it = span[0] <= start and end <= span[1]
        is_own_call = span == done[-1] and step.opname == "CALL"  # After its PRECALL.
        if uses_it and not is_own_call and not step.opname.startswith(_MAKE_TEXT):
            return step.opname.startswith("CALL") and span[0] in prints
    return False


def _span_of(step: dis.Instruction) -> _Span | None:
    line, end_line, column, end_column = step.positions or [None] * 4
    if line is None or end_line is None or column is None or end_column is None:
        return None
    return (line, column), (end_line, end_column)
