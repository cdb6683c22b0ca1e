"""Holding back Ctrl-C, and other signals that Python handles, while torch's modes are in use.

A handler's exception can arise between any two instructions. Within the code that pushes or pops a
mode, it would leave torch's stack of modes wrong for good, and compiled code may swallow it.
"""

import signal
import threading
from types import FrameType, TracebackType
from typing import Any

from qdp.tracing.guard.purity import is_library


class HeldSignals:
    """A context whose signals are handled at `deliver`, and at its end. A second Ctrl-C is not
    held, and nor is a signal that finds the user's own code running."""

    def __init__(self) -> None:
        self.held: list[int] = []
        self._handlers: dict[int, Any] = {}
        self._raised: BaseException | None = None

    def __enter__(self) -> "HeldSignals":
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
            self._handlers = {n: handler for n, handler in handlers.items() if callable(handler)}
            for number in self._handlers:
                signal.signal(number, self._hold)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._hold:
                signal.signal(number, handler)
        self.deliver(None)
        if isinstance(self._raised, KeyboardInterrupt) and error is not self._raised:
            raise self._raised

    def deliver(self, frame: FrameType | None) -> None:
        while self.held:
            number = self.held.pop(0)
            try:
                self._handlers[number](number, frame)
            except BaseException as error:
                self._raised = error
                raise

    def _hold(self, number: int, frame: FrameType | None) -> None:
        is_urgent = number == signal.SIGINT and number in self.held
        self.held += [] if number in self.held else [number]
        module = "qdp" if frame is None else str(frame.f_globals.get("__name__"))
        if is_urgent or not is_library(module):
            self.deliver(frame)
