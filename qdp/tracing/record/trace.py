"""One real call of a QNode, recorded so that later calls need no PennyLane.

A trace is: the torch calls that compute the gates' parameters, a `TracedTape` for each tape, and
the torch calls of the transforms' post-processing.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from types import FrameType
from typing import Any, NamedTuple

import pennylane as qml
import torch
from pennylane import pytrees

from qdp.circuits.circuit import Binding
from qdp.circuits.shots.circuit import postselects
from qdp.pennylane.binding import nested
from qdp.pennylane.queuing import not_recording
from qdp.tracing.direct import bound_tapes, run_tapes
from qdp.tracing.form import Form
from qdp.tracing.guard.frames import observed
from qdp.tracing.guard.guard import Guard
from qdp.tracing.guard.reach import Reach
from qdp.tracing.record.embeddings import PREPROCESS, Embeddings
from qdp.tracing.record.recorder import Call, Recorder, unwatched
from qdp.tracing.record.saving import saving_copies
from qdp.tracing.record.signals import HeldSignals
from qdp.tracing.record.traced_tape import TracedTape
from qdp.tracing.refusals import Refusal

_NEW_OPERATOR = qml.operation.Operator.__init__.__code__


class Trace(NamedTuple):
    """Valid for tensors of the kinds that it was made for, until `guard` reports a change."""

    guard: Guard
    start: list[Any]
    calls: list[Call]
    rest: Callable[[list[Any]], Any]
    outside_slots: list[int]  # Those of `start` that hold tensors from outside the call.
    is_random: bool

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        slots = self.start.copy()
        slots[: len(tensors)] = tensors
        if self.calls:
            _replay(self.calls, slots)
        return self.rest(slots)


def _replay(calls: list[Call], slots: list[Any]) -> None:
    with saving_copies():
        for call in calls:
            for slot, tensor in zip(call.outputs, call.apply(slots), strict=True):
                slots[slot] = tensor  # Slot -1 is a spare, for outputs that are not new.


class Recording:
    """Runs the function once, and the engine on its tapes. That gives `output`, and either a
    `trace` or the `refusal` that says why there can be none."""

    def __init__(
        self,
        qnode: Any,
        tensors: Sequence[torch.Tensor],
        form: Form,
        validate: bool,
        is_for_export: bool = False,
    ) -> None:
        """`torch.export` follows the tensors itself, so for it only Python's state is watched."""
        # New objects, to tell an argument from the same tensor reached in another way.
        tensors = [tensor.view_as(tensor) for tensor in tensors]
        self._dtype, self._form = tensors[0].dtype, form
        self._validate = validate and getattr(qnode.device, "validate", True)
        self._reach = Reach((form.objects or {}) | {"qnode": qnode, "os.environ": os.environ})
        self.guard = self._reach.guard
        with HeldSignals() as self._signals:
            self._recorder = Recorder(tensors, self._reach.sees)
            self._embeddings = Embeddings(self._recorder, self._validate)
            if is_for_export:
                self._recorder.refuse("is not to be traced")
            self._record(partial(self._bind, qnode, *form.arguments(tensors)), tensors[0])

    def _record(self, bind: Callable[[], Any], first: torch.Tensor) -> None:
        recorder, validate = self._recorder, self._validate
        self._bindings, postprocess = self._observe(bind)
        self._check_captured()
        with unwatched():
            traceable = [] if self.refusal else self._bindings
            tapes = [TracedTape(part, recorder, validate) for part in traceable]
        self._before = len(recorder.calls)
        if tapes:
            self._results = run_tapes(tapes, lambda tape: tape(recorder.tensors), first)
        else:
            self._results = run_tapes(self._bindings, lambda part: part.run(validate), first)
        self._result_slots = [list(map(recorder.add, part)) for part in self._results]
        results = tuple(map(nested, self._bindings, self._results))
        returned = self._observe(partial(postprocess, results))
        self.output = self._form.output(returned, self._dtype)

        self._check_captured()
        self._check_counts(returned)
        with unwatched():
            self.trace = None if self.refusal else self._trace(tapes, returned)

    @property
    def refusal(self) -> Refusal | None:
        return self._recorder.refusal or self._reach.refusal

    @property
    def unwatchable(self) -> Refusal | None:
        """The part of `refusal` that is about Python's state."""
        return self._reach.refusal

    def _observe(self, function: Callable[[], Any]) -> Any:
        reach, embeddings, signals = self._reach, self._embeddings, self._signals

        def on_frame(frame: FrameType) -> bool:
            if signals.held and frame.f_code is _NEW_OPERATOR:
                signals.deliver(frame)
            if frame.f_code is PREPROCESS:
                embeddings.enter(frame)
                return False
            return reach.enter(frame)

        with not_recording(), saving_copies(), self._recorder.recording():
            try:
                result, is_whole = observed(function, on_frame, reach.line)
            finally:
                reach.stop()
        if not is_whole:
            reach.refusal = reach.refusal or Refusal("was taken over by a debugger")
        return result

    def _bind(self, qnode: Any, args: Any, kwargs: Any) -> tuple[list[Binding], Any]:
        bindings, postprocess = bound_tapes(qnode, args, kwargs, self._embeddings.origin)
        for part in bindings:
            part.sources.arrays = list(map(self._recorder.resolve, part.sources.arrays))
            if part.sampling is not None and postselects(part):  # Its results' shapes may vary.
                self._recorder.refuse("has shots, and postselects")
            if part.sources.held_arrays:
                self._recorder.refuse("has a measurement that PennyLane computes from a tensor")
        return bindings, postprocess

    def _check_captured(self) -> None:
        recorder = self._recorder
        for part in self._bindings:
            for tensor in part.sources.everything():
                recorder.slot_of(tensor)
        recorder.check_outsiders()

    def _check_counts(self, returned: Any) -> None:
        """Refuses a transform that reads counts, which the recorder cannot follow."""
        others = {id(r) for part in self._results for r in part if not torch.is_tensor(r)}
        leaves = pytrees.flatten(returned, lambda item: id(item) in others)[0] if others else []
        if others != {id(leaf) for leaf in leaves if not torch.is_tensor(leaf)}:
            self._recorder.refuse("has a transform that reads counts")

    def _trace(self, traced_tapes: list[TracedTape], returned: Any) -> Trace:
        recorder, guard = self._recorder, self.guard
        results = {id(result) for part in self._results for result in part}
        leaves, structure = pytrees.flatten(returned, lambda item: id(item) in results)
        leaf_slots = list(map(recorder.slot_of, leaves))
        for tensor in recorder.captured.values():
            # A replay reads the values afresh, but the trace depends on everything else.
            guard.watch("an outside tensor's shape or type", _has_kind, tensor, _kind_of(tensor))
        roots = [slot for traced in traced_tapes for slot in traced.roots]
        calls, start = recorder.replay_plan([*roots, *leaf_slots])
        early = set(recorder.calls[: self._before])
        before, after = [c for c in calls if c in early], [c for c in calls if c not in early]
        result_slots, finish, dtype = self._result_slots, self._form.output, self._dtype

        def general(slots: list[Any]) -> Any:
            found = run_tapes(traced_tapes, lambda tape: tape(slots), slots[0])
            for slot, result in zip(chain(*result_slots), chain(*found), strict=True):
                slots[slot] = result
            if after:
                _replay(after, slots)
            return finish(pytrees.unflatten([slots[slot] for slot in leaf_slots], structure), dtype)

        def arrange(places: list[torch.Tensor]) -> torch.Tensor:
            return finish(pytrees.unflatten(places, structure), torch.int64)

        is_direct = result_slots == [leaf_slots] and not after and torch.is_tensor(self.output)
        quick = is_direct and traced_tapes[0].selection(
            arrange, self.output.dtype, recorder.tensors
        )
        outside = [slot for slot in recorder.captured if start[slot] is not None]
        is_random = any(call.is_random for call in calls)
        is_random |= any(part.sampling is not None for part in self._bindings)
        return Trace(guard, [*start, None], before, quick or general, outside, is_random)


def _kind_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    strides = tensor.layout is torch.strided and tensor.stride()
    return tensor.shape, strides, tensor.dtype, tensor.get_device(), tensor.requires_grad


def _has_kind(tensor: torch.Tensor, kind: tuple[Any, ...]) -> bool:
    return _kind_of(tensor) == kind
