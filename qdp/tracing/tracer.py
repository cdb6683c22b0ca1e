"""A QNode's traces: when to replay one, when to record again, and when to do without."""

import os
import sys
import uuid
import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pennylane.exceptions import DeviceError

import qdp
from qdp.engine.builder import TooManyWiresError
from qdp.frameworks.placement import is_tensor, loaded_torch
from qdp.pennylane.settings import is_under_jax
from qdp.tracing.direct import call_directly
from qdp.tracing.form import Form
from qdp.tracing.guard.guard import Change
from qdp.tracing.record.modes import modes
from qdp.tracing.record.saving import has_hooks
from qdp.tracing.record.trace import Recording, Trace
from qdp.tracing.refusals import QNodeOnlyError, Refusal, StandInError
from qdp.tracing.tapes import calls_the_qnode, is_inspected

_MAX_TRACES = 256
# Tracing has not paid after this many traces in a row that each served fewer calls than this.
_CHURN = 10
# From then on, it is tried again in one call of this many.
_RETRY = 64
_MANY_KINDS = 100
_SLOWER = "runs this circuit as {} would, at every step, which is slower, because {} {}"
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
    """What the last recording of one kind of call gave."""

    trace: Trace | None
    # What that call changed of the state that it read, which makes its trace useless.
    own_change: Change | None
    replays: int = 0


class Tracer:
    def __init__(self, qnode: Any, validate: bool, owner: Owner) -> None:
        self.qnode, self._validate, self._owner = qnode, validate, owner
        self.traces: dict[Hashable, _Entry] = {}
        # Kinds of call that have no trace, each with whether the engine can run it all the same.
        self._refused: dict[Hashable, bool] = {}
        self._met: dict[
            Hashable, None
        ] = {}  # Among many kinds, each is recorded only if it recurs.
        self._warned: set[str] = set()
        self._short_lived = self._unrecorded = 0
        # For torch.compile, which can pass only plain values, and keeps graphs on disk.
        self.name, self.frozen = uuid.uuid4().hex, SimpleNamespace()
        BY_NAME[self.name] = self

    def __call__(
        self, arrays: list[Any], layout: Any, form_of: FormOf, is_tracing: bool = True
    ) -> Any:
        """`layout` is hashable, and settles all that the QNode is given but its tensors' shapes."""
        torch = loaded_torch()
        # torch.jit.trace follows torch's calls alone.
        if is_inspected(self.qnode.device) or (torch and torch.jit.is_tracing()):
            return form_of(layout).call(self.qnode, arrays)
        key: Any = (layout, modes(), torch and torch._C._len_torch_dispatch_stack())
        for tensor in filter(is_tensor, arrays):
            # Strides count: `contiguous()`, for one, is recorded only where it did something.
            key += (tensor.shape, tensor.stride(), tensor.requires_grad)
        # JAX follows the function itself, and would keep the shots of a replay for ever.
        if (trace := self.replayable(key)) is not None and not (trace.is_random and is_under_jax()):
            return trace(arrays)
        # A checkpoint wants its second run to go the way that its first did.
        is_recorded = is_tracing and not is_under_jax()
        is_recorded = is_recorded and (has_hooks() or self._is_worth_recording(key))
        form = form_of(layout)
        if not self._refused.get(key, True):
            return form.call(self.qnode, arrays)
        try:
            if is_recorded:
                return self._recorded_or_direct(key, arrays, form)
            return call_directly(self.qnode, arrays, form, self._validate)
        except (QNodeOnlyError, DeviceError, TooManyWiresError, MemoryError) as error:
            if not self._may_do_better(error):
                raise
            is_ours = isinstance(error, QNodeOnlyError)
            refusal = Refusal(str(error) if is_ours else f"is refused by qdp's engine ({error})")
        # If the fault is the circuit's, this raises it as TorchLayer would, and tracing goes on.
        output = form.call(self.qnode, arrays)
        # A transform such as `qml.matrix` leaves no circuit that a trace could speed up.
        is_circuit = not any(map(calls_the_qnode, self.qnode.compile_pipeline))
        self._refuse(key, refusal if is_tracing and is_circuit else None, is_on_engine=False)
        return output

    def _recorded_or_direct(self, key: Hashable, arrays: list[Any], form: Form) -> Any:
        try:
            return self.record(key, arrays, form)
        except StandInError as error:
            refusal = Refusal(str(error))
        output = call_directly(self.qnode, arrays, form, self._validate)
        self._refuse(key, refusal)
        return output

    def replayable(self, key: Hashable) -> Trace | None:
        """The trace, if it is current."""
        entry = self.traces.get(key)
        if entry is None or entry.trace is None or entry.trace.guard.change():
            return None
        entry.replays += 1
        return entry.trace

    def exported(self, arrays: list[Any], form: Form) -> Any:
        """A call on the engine that leaves no trace, since `torch.export` makes its own."""
        try:
            for _ in range(2):  # The first may fill a cache.
                recording = Recording(self.qnode, arrays, form, self._validate, is_for_export=True)
                if not (change := recording.guard.change()):
                    break
            refusal = recording.unwatchable or (change and _changes(change))
        except QNodeOnlyError as reason:
            refusal = Refusal(str(reason))
        if refusal:
            raise ValueError(f"this circuit cannot be exported, because {refusal}")
        return recording.output

    def record(self, key: Hashable, arrays: list[Any], form: Form) -> Any:
        old = self.traces.get(key)
        if old is not None and old.trace is not None:
            self._note_churn(old.trace.guard.change(), old.replays)
        recording = Recording(self.qnode, arrays, form, self._validate)
        own_change = recording.guard.change()
        if key in self._refused:
            return recording.output
        # One change is allowed for, as that may be a cache being filled.
        if own_change and old is not None and old.own_change:
            self._refuse(key, recording.refusal or _changes(own_change))
        elif recording.refusal and not own_change:
            self._refuse(key, recording.refusal)
        else:
            entry = _Entry(None if own_change else recording.trace, own_change)
            _keep(self.traces, key, entry)
        if len(self.traces) >= _MANY_KINDS:
            reason = f"it has met {_MANY_KINDS} shapes of input or static values. "
            reason += "Pad the batches to a few sizes, and pass what changes as an array"
            self._warn_once("churn", _AGAIN.format(reason))
        return recording.output

    def _is_worth_recording(self, key: Hashable) -> bool:
        if key in self._refused:
            return False
        if len(self.traces) >= _MANY_KINDS and key not in self.traces and key not in self._met:
            _keep(self._met, key, None)
            return False
        if self._short_lived < _CHURN or key not in self.traces:
            return True
        self._unrecorded += 1
        return self._unrecorded % _RETRY == 0

    def _note_churn(self, change: Change | None, replays: int) -> None:
        if change:
            self._short_lived = self._short_lived + 1 if replays < _CHURN else 0
        if change and self._short_lived >= _CHURN:
            remedy = "Hold it in a tensor, and change that in place"
            self._warn_once("churn", _AGAIN.format(f"{change.label} keeps changing. {remedy}"))

    def _may_do_better(self, error: Exception) -> bool:
        """Whether the QNode might run a circuit that the engine has declined."""
        if isinstance(error, QNodeOnlyError):
            return True
        if self.qnode.device.name.startswith("qdp."):
            return False
        is_tree = self.qnode.execute_kwargs["mcm_method"] == "tree-traversal"
        return is_tree or not isinstance(error, TooManyWiresError | MemoryError)

    def _refuse(self, key: Hashable, refusal: Refusal | None, is_on_engine: bool = True) -> None:
        _keep(self._refused, key, is_on_engine)
        self.traces.pop(key, None)
        if refusal:
            peer, remedy = self._owner.peer, self._owner.remedy
            self._warn_once("refusal", _SLOWER.format(peer, refusal, remedy))

    def _warn_once(self, topic: str, message: str) -> None:
        """Warns at the user's own line, however many modules and wrappers lie between."""
        if topic in self._warned:
            return
        self._warned.add(topic)
        packages = qdp, *map(sys.modules.get, ("torch", "autograd", "pennylane"))
        folders = tuple(package.__path__[0] + os.sep for package in packages if package)
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_code.co_filename.startswith(folders):
            frame, level = frame.f_back, level + 1
        warnings.warn(f"{self._owner.name} {message}", stacklevel=level)


def _changes(change: Change) -> Refusal:
    return Refusal(f"changes Python state that it can read ({change.label})", change.place)


def _keep(table: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    table[key] = value
    if len(table) > _MAX_TRACES:
        table.pop(next(iter(table)), None)
