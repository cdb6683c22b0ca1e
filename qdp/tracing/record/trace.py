"""One real call of a QNode, recorded so that later calls need no PennyLane.

A trace is: the calls that compute the gates' parameters, a `TracedTape` for each tape, and the
calls of the transforms' post-processing.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from pennylane import pytrees

from qdp.circuits.circuit import Binding
from qdp.circuits.collector import without_collections
from qdp.circuits.shots.circuit import postselects
from qdp.frameworks.placement import is_tensor, loaded_torch
from qdp.pennylane.binding import nested
from qdp.tracing.direct import bound_tapes, run_tapes
from qdp.tracing.form import Form
from qdp.tracing.guard.guard import Guard
from qdp.tracing.guard.reach import Reach
from qdp.tracing.record.calls import Call
from qdp.tracing.record.numpy_calls import is_numeric
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.saving import saving_copies
from qdp.tracing.record.signals import HeldSignals
from qdp.tracing.record.stand_ins import array_of, is_stand_in, unwrapped
from qdp.tracing.record.traced_tape import TracedTape
from qdp.tracing.record.watching import Watcher
from qdp.tracing.refusals import QNodeOnlyError, Refusal, StandInError


class Trace(NamedTuple):
    """Valid for arrays of the kinds that it was made for, until `guard` reports a change."""

    guard: Guard
    start: list[Any]
    calls: list[Call]
    rest: Callable[[list[Any]], Any]
    outside_slots: list[int]  # Those of `start` that hold tensors from outside the call.
    is_random: bool

    def __call__(self, arrays: Sequence[Any]) -> Any:
        slots = self.start.copy()
        slots[: len(arrays)] = arrays
        if self.calls:
            _replay(self.calls, slots)
        return self.rest(slots)


def _replay(calls: list[Call], slots: list[Any]) -> None:
    with saving_copies():
        for call in calls:
            for slot, array in zip(call.outputs, call.apply(slots), strict=True):
                slots[slot] = array  # Slot -1 is a spare, for outputs that are not new.


def _new_recorder(reach: Reach) -> Recorder:
    if not loaded_torch():
        return Recorder()
    from qdp.tracing.record.torch_recorder import TorchRecorder

    return TorchRecorder(reach.sees)


class Recording:
    """Runs the function once, and the engine on its tapes. That gives `output`, and either a
    `trace` or the `refusal` that says why there can be none.

    Raises StandInError if the function may have behaved otherwise on its real arguments.
    """

    def __init__(
        self,
        qnode: Any,
        arrays: Sequence[Any],
        form: Form,
        validate: bool,
        is_for_export: bool = False,
    ) -> None:
        """`torch.export` follows the tensors itself, so for it only Python's state is watched."""
        self._form, self._validate = form, validate and getattr(qnode.device, "validate", True)
        self._reach = Reach((form.objects or {}) | {"qnode": qnode, "os.environ": os.environ})
        self.guard, self._recorder = self._reach.guard, _new_recorder(self._reach)
        recorder = self._recorder
        with HeldSignals() as signals, without_collections():
            self._watcher = Watcher(self._reach, recorder, signals, self._validate)
            given = list(map(recorder.argument, arrays))
            if is_for_export:
                recorder.refuse("is not to be traced")
            try:
                self._record(partial(self._bind, qnode, given), arrays)
            except Exception as error:
                if not recorder.has_stand_ins or isinstance(error, QNodeOnlyError):
                    raise
                raise StandInError(f"cannot be followed ({error!r:.200})") from error
            finally:
                recorder.is_finished = True

    def _record(self, bind: Callable[[], Any], arrays: Sequence[Any]) -> None:
        recorder, validate = self._recorder, self._validate
        self._bindings, postprocess = self._observe(bind)
        self._check_captured()
        with recorder.unwatched():
            traceable = [] if self.refusal else self._bindings
            tapes = [TracedTape(part, recorder, validate) for part in traceable]
        self._before = len(recorder.calls)
        with recorder.paused():
            if tapes:
                results = run_tapes(tapes, lambda tape: tape(recorder.arrays), arrays)
            else:
                results = run_tapes(self._bindings, partial(_run, validate), arrays)
        self._result_slots, self._results = list[list[int]](), list[list[Any]]()
        for part in results:
            self._result_slots.append([len(recorder.arrays) + n for n in range(len(part))])
            self._results.append(list(map(recorder.given, part)))
        nests = tuple(map(nested, self._bindings, self._results))
        returned = self._observe(partial(postprocess, nests))
        given = {id(result) for part in self._results for result in part}
        leaves, structure = pytrees.flatten(returned, lambda item: id(item) in given)
        if recorder.has_stand_ins:
            returned = pytrees.unflatten(list(map(array_of, leaves)), structure)
        self.output = self._form.output(returned, arrays)

        self._check_captured()
        self._check_leaves(leaves)
        with recorder.unwatched():
            self.trace = None if self.refusal else self._trace(tapes, leaves, structure)

    @property
    def refusal(self) -> Refusal | None:
        return self._recorder.refusal or self._reach.refusal

    @property
    def unwatchable(self) -> Refusal | None:
        """The part of `refusal` that is about Python's state."""
        return self._reach.refusal

    def _observe(self, function: Callable[[], Any]) -> Any:
        result = self._watcher.observe(function)
        if self._recorder.has_stand_ins and self._watcher.may_ask_types:
            raise TypeError("it uses type(), where isinstance() could be traced")
        return result

    def _bind(self, qnode: Any, arrays: Sequence[Any]) -> tuple[list[Binding], Any]:
        bindings, postprocess = bound_tapes(qnode, arrays, self._form, self._watcher)
        for part in bindings:
            part.sources.arrays = list(map(self._recorder.resolve, part.sources.arrays))
            if part.sampling is not None and postselects(part):  # Its results' shapes may vary.
                self._recorder.refuse("has shots, and postselects")
            if part.sources.held_arrays:
                self._recorder.refuse("has a measurement that PennyLane computes from an array")
            if part.sources.xp.library.__name__ == "jax.numpy":
                self._recorder.refuse("uses arrays of JAX's that are not arguments")
        return bindings, postprocess

    def _check_captured(self) -> None:
        for part in () if self.refusal else self._bindings:
            for array in part.sources.everything():
                self._recorder.slot_of(array)
        self._recorder.check_outsiders()

    def _check_leaves(self, leaves: list[Any]) -> None:
        """Refuses a transform that reads counts, which the recorder cannot follow."""
        results = (result for part in self._results for result in part)
        others = {id(result) for result in results if not is_numeric(array_of(result))}
        if others != {id(leaf) for leaf in leaves if not (is_tensor(leaf) or is_stand_in(leaf))}:
            self._recorder.refuse("has a transform that reads counts, or gives a constant")

    def _trace(self, traced_tapes: list[TracedTape], leaves: list[Any], structure: Any) -> Trace:
        recorder, guard, result_slots = self._recorder, self.guard, self._result_slots
        places = dict(zip(map(id, chain(*self._results)), chain(*result_slots), strict=True))
        leaf_slots = [
            recorder.slot_of(leaf) if is_numeric(array_of(leaf)) else places[id(leaf)]
            for leaf in leaves
        ]
        for tensor in recorder.captured.values():
            # A replay reads the values afresh, but the trace depends on everything else.
            guard.watch("an outside tensor's shape or type", _has_kind, tensor, _kind_of(tensor))
        roots = [slot for traced in traced_tapes for slot in traced.roots]
        calls, start = recorder.replay_plan([*roots, *leaf_slots])
        early = set(recorder.calls[: self._before])
        before, after = [c for c in calls if c in early], [c for c in calls if c not in early]
        form = self._form

        def general(slots: list[Any]) -> Any:
            found = run_tapes(traced_tapes, lambda tape: tape(slots), slots)
            for slot, result in zip(chain(*result_slots), chain(*found), strict=True):
                slots[slot] = result
            if after:
                _replay(after, slots)
            return form.output(pytrees.unflatten([slots[n] for n in leaf_slots], structure), slots)

        def arrange(places: list[Any]) -> Any:
            return form.output(pytrees.unflatten(places, structure), places)

        is_direct = result_slots == [leaf_slots] and not after and is_numeric(self.output)
        quick = is_direct and traced_tapes[0].selection(arrange, self.output, recorder.arrays)
        outside = [slot for slot in recorder.captured if start[slot] is not None]
        is_random = any(call.is_random for call in calls)
        is_random |= any(part.sampling is not None for part in self._bindings)
        return Trace(guard, [*start, None], before, quick or general, outside, is_random)


def _run(validate: bool, binding: Binding) -> list[Any]:
    sources = binding.sources
    sources.operands, sources.coefficients, sources.arrays = unwrapped(
        [sources.operands, sources.coefficients, sources.arrays]
    )
    return binding.run(validate)


def _kind_of(tensor: Any) -> tuple[Any, ...]:
    strides = tensor.layout is loaded_torch().strided and tensor.stride()
    return tensor.shape, strides, tensor.dtype, tensor.get_device(), tensor.requires_grad


def _has_kind(tensor: Any, kind: tuple[Any, ...]) -> bool:
    return _kind_of(tensor) == kind
