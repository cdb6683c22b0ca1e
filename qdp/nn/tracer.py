"""A QNode's traces: when to replay one, when to record again, and when to give up.

A guard finds the changes that it can see before each replay. For the rest there is the *audit*:
now and then a call is recorded afresh, and must come out the same as the trace.
"""

import os
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch

from qdp.engine.builder import TooManyWiresError
from qdp.engine.errors import BadRowError
from qdp.nn.compare import same
from qdp.nn.recorder import UntraceableError, modes, unwatched
from qdp.nn.saving import has_hooks
from qdp.nn.trace import Form, Recording, Trace

_MAX_TRACES = 256
# A trace is audited at these calls, and then whenever it has gone unchecked for _AUDIT_SECONDS.
_EARLY_AUDITS = (1, 4, 16)
_AUDIT_SECONDS = 0.8
# But for the early audits of a few traces, they take this share of the time. Up to a second of it
# can be saved up.
_AUDIT_SHARE = 0.02
_FEW_KINDS = 4
# Tracing has not paid after this many traces in a row that each served fewer calls than this.
_CHURN = 10
_MANY_KINDS = 100
_SLOWER = "runs this circuit as {} would, which is slower, because it {}. {}"
_UNWATCHED = "depends on something that has changed and cannot be watched, such as a file"
_AGAIN = "keeps tracing its circuit again, which is slow, because {}."


FormOf = Callable[[Any], Form]
BY_NAME: "WeakValueDictionary[str, Tracer]" = WeakValueDictionary()


class Owner(NamedTuple):
    """For warnings: whose tracer it is, what that stands in for, and how to do without a trace."""

    name: str
    peer: str
    remedy: str


@dataclass(slots=True)
class _Entry:
    trace: Trace
    calls: int
    # False once the state has changed: early audits after every change would not be 2%.
    is_first: bool
    audit_time: float
    replays_before: int
    # What the call that made the trace changed, which makes the trace useless.
    own_change: str | None


class Tracer:
    def __init__(self, qnode: Any, validate: bool, owner: Owner) -> None:
        self.qnode, self._validate, self._owner = qnode, validate, owner
        self.traces: dict[Hashable, _Entry] = {}
        # Kinds of call that have no trace, each with whether the engine can run it all the same.
        self._refused: dict[Hashable, bool] = {}
        self._has_given_up = False
        self._warned: set[str] = set()
        self._replays = self._short_lived = 0
        self._paid_until = time.monotonic()
        # For torch.compile, which can pass only plain values, and keeps graphs on disk.
        self.name, self.frozen = uuid.uuid4().hex, SimpleNamespace()
        BY_NAME[self.name] = self

    def __call__(self, tensors: list[torch.Tensor], layout: Any, form_of: FormOf) -> Any:
        """`layout` is hashable, and settles all that the QNode is given but the tensors' shapes."""
        # A tracker counts the device's work, and torch.jit.trace follows torch's calls alone.
        if self.qnode.device.tracker.active or torch._C._is_tracing():
            return form_of(layout).call(self.qnode, tensors)
        key: Any = (layout, modes(), torch._C._len_torch_dispatch_stack())
        for tensor in tensors:
            key += (tensor.shape, tensor.requires_grad)
        if (trace := self.replayable(key)) is not None:
            return trace(tensors)
        return self.record(key, tensors, form_of(layout))

    def replayable(self, key: Hashable) -> Trace | None:
        """The trace, if it is current and no audit is due."""
        entry = self.traces.get(key)
        if entry is None or entry.own_change or entry.trace.guard.change():
            return None
        entry.calls += 1
        is_due = entry.calls in _EARLY_AUDITS or time.monotonic() >= entry.audit_time
        if is_due and self._may_audit(entry):
            return None
        self._replays += 1
        return entry.trace

    def exported(self, tensors: list[torch.Tensor], form: Form) -> Any:
        """A call on the engine that leaves no trace, since `torch.export` makes its own."""
        try:
            return Recording(self.qnode, tensors, form, self._validate, wants_trace=False).output
        except UntraceableError as reason:
            raise ValueError(f"this circuit cannot be exported, because it {reason}.") from None

    def record(self, key: Hashable, tensors: list[torch.Tensor], form: Form) -> Any:
        entry = self.traces.get(key)
        change = None if entry is None else entry.own_change or entry.trace.guard.change()
        is_refused = self._has_given_up or key in self._refused
        # A checkpoint wants its second run to go the way that its first did.
        if is_refused and not (self._refused.get(key, True) and has_hooks()):
            return form.call(self.qnode, tensors)
        try:
            recording = Recording(self.qnode, tensors, form, self._validate)
        except Exception as error:
            if self._is_final(error):
                raise
            is_ours = isinstance(error, UntraceableError)
            reason = str(error) if is_ours else f"fails on qdp's engine ({error})"
        else:
            if not is_refused:
                self._review(recording, key, entry, change)
            return recording.output
        # If the fault is the circuit's, this raises it as TorchLayer would, and tracing goes on.
        output = form.call(self.qnode, tensors)
        self._refuse(key, reason, can_record=False)
        return output

    def _is_final(self, error: Exception) -> bool:
        """Whether the QNode would do no better. A checkpoint ends its second run by raising."""
        if isinstance(error, TooManyWiresError | MemoryError):
            return bool(self.qnode.execute_kwargs["mcm_method"] != "tree-traversal") or (
                self.qnode.device.name.startswith("qdp.")
            )
        return isinstance(error, BadRowError) or type(error).__module__ == "torch.utils.checkpoint"

    def _may_audit(self, entry: _Entry) -> bool:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return False
        return self._is_free(entry) or time.monotonic() >= self._paid_until

    def _is_free(self, entry: _Entry) -> bool:
        return entry.is_first and entry.calls in _EARLY_AUDITS and len(self.traces) <= _FEW_KINDS

    def _review(
        self, recording: Recording, key: Hashable, old: _Entry | None, change: str | None
    ) -> None:
        trace, calls, now = recording.trace, 0, time.monotonic()
        is_audit = old is not None and change is None
        if old is not None and is_audit:
            with unwatched():
                is_same = trace is not None and same(trace.signature, old.trace.signature)
            if not is_same:
                self._has_given_up = True
                self.traces.clear()
                reason = recording.refusal or _UNWATCHED
                stale = f"Up to {self._replays - old.replays_before} earlier call(s) may have been"
                return self._warn_once("stale", self._slower(f"{reason}. {stale} stale"))
            calls = old.calls
            if not self._is_free(old):
                saved_up = max(self._paid_until, now - 1 / _AUDIT_SHARE)
                self._paid_until = saved_up + recording.seconds / _AUDIT_SHARE
        else:
            self._paid_until = max(self._paid_until, now)
        if trace is None:
            return self._refuse(key, str(recording.refusal))
        # Once is allowed for, as that may be a cache being filled.
        own_change = trace.guard.change()
        if own_change and old is not None and old.own_change:
            return self._refuse(key, f"changes Python state that it can read ({own_change})")
        # One trace leaves some of the share to the others. A first recording also imports.
        wait = max(_AUDIT_SECONDS, is_audit * 1.2 * recording.seconds / _AUDIT_SHARE)
        is_first = old is None or (old.is_first and (is_audit or old.own_change is not None))
        self.traces[key] = _Entry(trace, calls, is_first, now + wait, self._replays, own_change)
        if len(self.traces) > _MAX_TRACES:
            self.traces.pop(next(iter(self.traces)), None)
        if old is not None and change:
            self._short_lived = self._short_lived + 1 if old.calls < _CHURN else 0
        if self._short_lived >= _CHURN:
            remedy = "Hold it in a tensor, and change that in place"
            self._warn_once("churn", _AGAIN.format(f"{change} keeps changing. {remedy}"))
        elif len(self.traces) >= _MANY_KINDS:
            reason = f"it has met {_MANY_KINDS} shapes of input or static values. "
            reason += "Pad the batches to a few sizes, and pass what changes as a tensor"
            self._warn_once("churn", _AGAIN.format(reason))

    def _refuse(self, key: Hashable, reason: str, can_record: bool = True) -> None:
        self._refused[key] = can_record
        if len(self._refused) > _MAX_TRACES:
            self._refused.pop(next(iter(self._refused)), None)
        self.traces.pop(key, None)
        self.warn_untraced(reason)

    def warn_untraced(self, reason: str) -> None:
        self._warn_once("refusal", self._slower(reason))

    def _slower(self, reason: str) -> str:
        return _SLOWER.format(self._owner.peer, reason, self._owner.remedy)

    def _warn_once(self, topic: str, message: str) -> None:
        """At the user's own line, however many modules and wrappers lie between."""
        if topic in self._warned:
            return
        self._warned.add(topic)
        folders = tuple(os.path.dirname(path) + os.sep for path in (__file__, torch.__file__))
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(folders):
            frame, level = frame.f_back, level + 1
        warnings.warn(f"{self._owner.name} {message}", stacklevel=level)
