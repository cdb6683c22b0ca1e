"""Why a circuit has no trace, and where in the user's code."""

import linecache
from typing import NamedTuple


class UntraceableError(Exception):
    """The circuit cannot be traced. The message says why, as a clause: "reads the clock"."""


class QNodeOnlyError(UntraceableError):
    """The engine may not give this QNode's numbers, so the QNode itself must be called."""


class StandInError(UntraceableError):
    """A call on stand-ins has failed, or may not have gone as one on the real arrays would."""


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"line {self.line} of {self.file}" + (f" (`{text}`)" if text else "")


class Refusal(NamedTuple):
    reason: str
    place: Place | None = None

    def __str__(self) -> str:
        if self.place is None:
            return f"it {self.reason}."
        return f"it {self.reason}. See {self.place}, and move that out of the function."
