"""What each line of a function names, read from its bytecode."""

import dis
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# Stands among the attributes for a read whose name is known only as it runs.
ANY_ATTRIBUTE = "*"
GLOBAL, VARIABLE, CELL = "global", "variable", "cell"
_FORMATTING = ("format", "format_map")


class Key(NamedTuple):
    text: str


class Path(NamedTuple):
    """A variable, and the attributes and constant keys that follow it, as in `np.pi` or `a["b"]`.

    Only a GLOBAL is sure to be the global of that name. A VARIABLE may be local, and a CELL may
    belong to any function that runs this code.
    """

    scope: str
    root: str
    steps: tuple[str | Key, ...]


@dataclass
class Line:
    paths: list[Path] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)  # But for those in a GLOBAL's path.
    # Each module, with the names that are taken from it.
    imports: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)


class _Instruction(NamedTuple):
    name: str
    argument: Any
    line: int | None
    has_name: bool
    # Whether a jump lands here, so that what it works on may not come from the one before.
    is_target: bool


_GLOBALS = Path(GLOBAL, "globals", ())


def lines_of(code: CodeType) -> dict[int | None, Line]:
    """Each line, by its number. Instructions that belong to no line are under None."""
    return _lines_of(code, code.co_linetable)


@lru_cache(maxsize=4096)
def _lines_of(code: CodeType, _: bytes) -> dict[int | None, Line]:
    instructions, lines, place = [*_instructions(code)], defaultdict[int | None, Line](Line), 0
    while place < len(instructions):
        current, before = instructions[place], instructions[place - 1]
        line, after = lines[current.line], place + 1
        if _may_make_text(current):
            line.attributes.add("__repr__")
        if scope := _scope_of(current.name):
            is_load = current.name.startswith("LOAD_")
            steps, end = _steps_at(instructions, after) if is_load else ((), after)
            path = Path(scope, current.argument, steps)
            line.paths.append(_named_global(instructions, end) if path == _GLOBALS else path)
            after = end if scope is GLOBAL else after
        elif current.name == "IMPORT_NAME":
            module = "." * instructions[place - 2].argument + current.argument
            line.imports.append((module, before.argument or ()))
        elif current.has_name:
            if current.argument in _FORMATTING and _is_text(before) and not current.is_target:
                line.attributes.update(re.findall(r"\.(\w+)", before.argument))
            else:
                line.attributes.add(current.argument)
        elif current.name == "MATCH_CLASS":
            line.attributes.add(ANY_ATTRIBUTE)
        elif current.name in ("COMPARE_OP", "CONTAINS_OP"):
            line.attributes.add("__eq__")
        place = after
    return dict(lines)


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    is_target = False
    for step in dis.get_instructions(code):
        is_target |= step.is_jump_target
        if step.opname != "EXTENDED_ARG":
            name = "BINARY_SUBSCR" if step.argrepr == "[]" else step.opname  # As of Python 3.14.
            line = step.positions.lineno if step.positions else None
            yield _Instruction(name, step.argval, line, step.opcode in dis.hasname, is_target)
            is_target = False


def _scope_of(name: str) -> str | None:
    if name.endswith("DEREF"):
        return CELL
    if name.endswith(("_GLOBAL", "_GLOBALS", "_NAME")) and name != "IMPORT_NAME":
        return GLOBAL if name == "LOAD_GLOBAL" else VARIABLE
    return None


def _named_global(instructions: list[_Instruction], place: int) -> Path:
    """`globals()["a"]` reads only `a`. `place` is that of the instruction after `globals`."""
    while instructions[place].name in ("PUSH_NULL", "PRECALL"):
        place += 1
    if instructions[place].name == "CALL" and not instructions[place].argument:
        steps = _steps_at(instructions, place + 1)[0]
        if steps and type(key := steps[0]) is Key:
            return Path(VARIABLE, key.text, ())
    return _GLOBALS


def _is_text(instruction: _Instruction) -> bool:
    return instruction.name == "LOAD_CONST" and type(instruction.argument) is str


def _may_make_text(instruction: _Instruction) -> bool:
    if _is_text(instruction):
        return "%" in instruction.argument or "{" in instruction.argument
    is_builtin = instruction.has_name and instruction.argument in ("str", "repr", "ascii", "format")
    return is_builtin or instruction.name.startswith("FORMAT_")


def _is_called_on_constants(instructions: list[_Instruction], start: int) -> bool:
    """Whether what was loaded just before `start` is called on constants, the first being text."""
    end = start
    while instructions[end].name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        end += 1
    is_call = instructions[end].name in ("PRECALL", "CALL")
    is_straight = not any(each.is_target for each in instructions[start : end + 1])
    is_whole = is_call and is_straight and instructions[end].argument == end - start
    return is_whole and _is_text(instructions[start])


def _steps_at(instructions: list[_Instruction], place: int) -> tuple[tuple[str | Key, ...], int]:
    """The steps of a path that start there, and the place of the instruction after them."""
    steps: list[str | Key] = []
    while not (current := instructions[place]).is_target:
        if current.name in ("LOAD_ATTR", "LOAD_METHOD"):
            if current.argument == "get" and _is_called_on_constants(instructions, place + 1):
                return (*steps, Key(instructions[place + 1].argument)), place
            steps.append(current.argument)
        elif _is_text(current) and (after := instructions[place + 1]).name == "BINARY_SUBSCR":
            if after.is_target:
                break
            steps.append(Key(current.argument))
            place += 1
        else:
            break
        place += 1
    return tuple(steps), place
