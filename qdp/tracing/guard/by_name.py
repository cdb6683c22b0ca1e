"""Stand-ins for the builtins that read an attribute whose name the code works out as it runs.

`getattr(qml, name)` could read anything in PennyLane, and no hook shows a builtin's arguments. So
while a call is observed, these lie among the globals of the code that uses the builtins. They do
the same, but in a frame, whose arguments say what is read.
"""

import builtins
import sys
from typing import Any


def getattr(owner: Any, name: str, /, *default: Any) -> Any:
    return builtins.getattr(owner, name, *default)


def hasattr(owner: Any, name: str, /) -> bool:
    return builtins.hasattr(owner, name)


def vars(*owners: Any) -> Any:
    return builtins.vars(*owners) if owners else sys._getframe(1).f_locals


STAND_INS = {function.__name__: function for function in (getattr, hasattr, vars)}


class StandIns:
    def __init__(self) -> None:
        self._placed: list[tuple[dict[str, Any], str]] = []

    def place(self, table: dict[str, Any], name: str) -> bool:
        """Whether `name` now means a stand-in, to code with these globals."""
        if name in STAND_INS and name not in table:
            table[name] = STAND_INS[name]
            self._placed.append((table, name))
        return name in STAND_INS and table[name] is STAND_INS[name]

    def remove(self) -> None:
        while self._placed:
            table, name = self._placed.pop()
            if table.get(name) is STAND_INS[name]:
                del table[name]
