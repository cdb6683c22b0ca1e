"""What a recording does as each Python frame starts."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from types import FrameType
from typing import Any

import numpy as np
import pennylane as qml

from qdp.circuits.starts import Embedding
from qdp.engine.framework import Framework
from qdp.pennylane.binding import Tracing
from qdp.pennylane.operations.runs import COMMON_GATES
from qdp.pennylane.queuing import not_recording
from qdp.tracing.guard import kinds
from qdp.tracing.guard.frames import Observer, Watch
from qdp.tracing.guard.purity import is_library
from qdp.tracing.guard.qiskit_circuits import CONVERTER, keep_symbolic
from qdp.tracing.guard.reach import Reach
from qdp.tracing.record.embeddings import PREPROCESS, Embeddings
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.saving import saving_copies
from qdp.tracing.record.signals import HeldSignals
from qdp.tracing.record.stand_ins import ENTRIES, StandIn
from qdp.tracing.refusals import Refusal

_OPERATOR_TYPE: Any = type(qml.RX)
_NEW_OPERATOR = _OPERATOR_TYPE.__call__.__code__
_CALLING_CLASS = inspect.getclosurevars(_OPERATOR_TYPE.__call__).nonlocals["f"].__code__
_IS_CAPTURING = qml.capture.enabled.__code__
_LABELS = frozenset((int, str, np.int64))
_NUMBERS = _LABELS | {float, np.float64, range}


class _Made:
    def __new__(cls, gate: Any) -> Any:
        return gate


class Watcher(Tracing):
    def __init__(
        self, reach: Reach, recorder: Recorder, signals: HeldSignals, validate: bool
    ) -> None:
        self._reach, self._recorder, self._signals = reach, recorder, signals
        self._embeddings = Embeddings(recorder, validate)
        self._observer = Observer()
        self._gates_met: set[type] = set()
        self._names_type = False

    @property
    def may_ask_types(self) -> bool:
        """Whether the user's code may have called `type`, which a stand-in cannot answer."""
        return self._names_type or self._reach.has_type

    def observe(self, function: Callable[[], Any]) -> Any:
        with not_recording(), saving_copies(), self._recorder.recording():
            try:
                result = self._observer.run(function, self._on_frame, self._reach.line)
            finally:
                self._reach.stop()
        if not self._observer.is_whole:
            self._reach.refusal = self._reach.refusal or Refusal("was taken over by a debugger")
        return result

    def origin(self, states: Any) -> tuple[Any, Embedding] | None:
        return self._embeddings.origin(states)

    def placement(self, parameters: Sequence[Any], prefers_torch: bool) -> tuple[Framework, Any]:
        return self._recorder.placement(parameters, prefers_torch)

    def aside(self) -> AbstractContextManager[Any]:
        both = ExitStack()
        both.enter_context(self._observer.paused())
        both.enter_context(self._recorder.aside())
        return both

    def _on_frame(self, frame: FrameType) -> Watch:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if code is _NEW_OPERATOR:
            if self._signals.held:
                self._signals.deliver(frame)
            if self._has_made_gate(frame.f_locals):
                return Watch.NOTHING
        elif code is _CALLING_CLASS and frame.f_locals["cls"] is _Made:
            return Watch.NOTHING
        elif id(code) in ENTRIES and ENTRIES[id(code)](frame):
            return Watch.NOTHING  # Another look at its variables would undo the change.
        elif code is PREPROCESS:
            self._embeddings.enter(frame)
            return Watch.NOTHING
        elif code is _IS_CAPTURING or str(module).startswith("qdp.tracing.record."):
            return Watch.NEVER_AGAIN
        elif module == CONVERTER:
            keep_symbolic(frame, _is_array)
        elif self._reach.refusal and not is_library(module):
            self._names_type |= "type" in code.co_names
        return Watch.LINES if self._reach.enter(frame) else Watch.NOTHING

    def _has_made_gate(self, variables: Any) -> bool:
        """Makes it here in the hook, where its dozens of frames are not observed. The frame that
        was to make it then only hands it on."""
        args, kwargs = variables["args"], variables["kwargs"]
        if not self._is_like_an_earlier_gate(args, kwargs):
            return False
        try:
            gate = args[0](*args[1:], **kwargs)
        except Exception:
            return False  # The frame will raise it.
        variables.update({"args": (_Made, gate), "kwargs": {}})
        return True

    def _is_like_an_earlier_gate(self, args: Any, kwargs: Any) -> bool:
        """A common gate that is made of plain values leads to nothing that could be guarded but its
        class, and that is done for the first."""
        if not args or type(args[0]) is not _OPERATOR_TYPE or args[0] not in COMMON_GATES:
            return False
        if args[0] not in self._gates_met:
            self._gates_met.add(args[0])
            return False
        return all(map(_is_plain, (*args[1:], *kwargs.values())))


def _is_plain(item: Any) -> bool:
    if type(item) in (list, tuple):
        return _LABELS.issuperset(map(type, item))
    return type(item) in _NUMBERS or _is_array(item)


def _is_array(item: Any) -> bool:
    return issubclass(type(item), (kinds.TENSOR, StandIn))
