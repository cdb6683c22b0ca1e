"""A QNode's traces: when to replay one, when to record again, and when to give up.

A guard finds the changes that it can see before each replay. For the rest there is the *audit*:
now and then a call is recorded afresh, and must come out the same as the trace.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from qdp.engine.amplitude import BadRowError
from qdp.engine.builder import TooManyWiresError
from qdp.engine.transforms import outside_transforms
from qdp.nn.compare import same
from qdp.nn.recorder import UntraceableError, modes
from qdp.nn.saving import has_hooks
from qdp.nn.trace import Finish, Recording, Trace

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
_SLOWER = (
    "QuantumLayer runs this circuit as TorchLayer would, which is slower, because it {}. "
    "Pass trace=False to accept that."
)
_UNWATCHED = "depends on something that has changed and cannot be watched, such as a file"
_AGAIN = "QuantumLayer keeps tracing its circuit again, which is slow, because {}."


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
    def __init__(self, qnode: Any, names: Sequence[str], validate: bool) -> None:
        self.qnode, self._names, self._validate = qnode, names, validate
        self.traces: dict[Hashable, _Entry] = {}
        # Kinds of call that have no trace, each with whether the engine can run it all the same.
        self._refused: dict[Hashable, bool] = {}
        self._has_given_up = False
        self._warned: set[str] = set()
        self._replays = self._short_lived = 0
        self._paid_until = time.monotonic()

    def __call__(
        self, tensors: list[torch.Tensor], layout: Hashable, finish: Callable[[Any], Finish]
    ) -> torch.Tensor:
        """`finish(layout)` makes the output from what the QNode returns."""
        key = (layout, tensors[0].dtype, tensors[0].device, modes())
        for tensor in tensors:
            key += (tensor.shape, tensor.requires_grad)  # type: ignore[assignment]
        entry, change = self.traces.get(key), None
        if entry is not None and (change := entry.own_change or entry.trace.guard.change()) is None:
            entry.calls += 1
            is_due = entry.calls in _EARLY_AUDITS or time.monotonic() >= entry.audit_time
            if not (is_due and self._may_audit(entry, tensors[0])):
                self._replays += 1
                return entry.trace(tensors)
        arguments = dict(zip(self._names, tensors, strict=True))
        is_refused = self._has_given_up or key in self._refused
        # A checkpoint wants its second run to go the way that its first did.
        if is_refused and not (self._refused.get(key, True) and has_hooks()):
            return finish(layout)(self.qnode(**arguments), tensors[0].dtype)
        try:
            recording = Recording(self.qnode, arguments, finish(layout), self._validate)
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
        output = finish(layout)(self.qnode(**arguments), tensors[0].dtype)
        self._refuse(key, reason, can_record=False)
        return output

    def _is_final(self, error: Exception) -> bool:
        """Whether the QNode would do no better. A checkpoint ends its second run by raising."""
        if isinstance(error, TooManyWiresError | MemoryError):
            return bool(self.qnode.execute_kwargs["mcm_method"] != "tree-traversal") or (
                self.qnode.device.name == "qdp.qubit"
            )
        return isinstance(error, BadRowError) or type(error).__module__ == "torch.utils.checkpoint"

    def _may_audit(self, entry: _Entry, inputs: torch.Tensor) -> bool:
        if inputs.is_cuda and torch.cuda.is_current_stream_capturing():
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
            with outside_transforms():
                is_same = trace is not None and same(trace.signature, old.trace.signature)
            if not is_same:
                self._has_given_up = True
                self.traces.clear()
                reason = recording.refusal or _UNWATCHED
                stale = f"Up to {self._replays - old.replays_before} earlier call(s) may have been"
                return self._warn_once("stale", _SLOWER.format(f"{reason}. {stale} stale"))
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
            reason = f"it has met {_MANY_KINDS} shapes of input. Pad the batches to a few sizes"
            self._warn_once("churn", _AGAIN.format(reason))

    def _refuse(self, key: Hashable, reason: str, can_record: bool = True) -> None:
        self._refused[key] = can_record
        self.traces.pop(key, None)
        self._warn_once("refusal", _SLOWER.format(reason))

    def _warn_once(self, topic: str, message: str) -> None:
        """At the user's own line, however many modules and wrappers lie between."""
        if topic in self._warned:
            return
        self._warned.add(topic)
        folders = tuple(os.path.dirname(path) + os.sep for path in (__file__, torch.__file__))
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(folders):
            frame, level = frame.f_back, level + 1
        warnings.warn(message, stacklevel=level)
