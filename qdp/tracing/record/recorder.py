"""Recording the calls that a quantum function makes on arrays, so that they can be made again.

A recording is sound as long as no array's value reached Python, where it could have steered a
branch or been baked into a constant. Anything of the kind sets `refusal`; the call goes on.

This recorder follows NumPy and autograd, through stand-ins. Its subclass also follows torch.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from autograd.tracer import isbox

from qdp.engine.framework import Framework
from qdp.frameworks.numpy import autograd
from qdp.frameworks.placement import is_tensor, placement
from qdp.tracing.guard.frames import place_of
from qdp.tracing.record import numpy_calls
from qdp.tracing.record.calls import Call, Slot, mapped
from qdp.tracing.record.idle_reads import is_idle_read
from qdp.tracing.record.printing import is_printed
from qdp.tracing.record.stand_ins import METADATA, array_of, is_stand_in, point, stand_in, unwrapped
from qdp.tracing.refusals import Refusal

# No value can cause these, so a function may catch them.
_ABOUT_KINDS = (TypeError, IndexError, AttributeError)


class Recorder:
    """Every array has a slot. The first hold the arguments. One that is made from none of those,
    and not at random, is a *constant*."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.producers: dict[int, Call] = {}
        self.calls: list[Call] = []
        self.constants: set[int] = set()
        self.captured: dict[int, Any] = {}  # Tensors from outside, which each replay reads afresh.
        self.has_mutation = self.has_stand_ins = self.is_finished = False
        self.refusal: Refusal | None = None
        self._given: set[int] = set()
        self._unshared: set[int] = set()  # New arrays, of which no view can have been taken.
        self._is_paused = False

    @property
    def is_recording(self) -> bool:
        return not (self.is_finished or self.refusal or self._is_paused)

    def recording(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def unwatched(self) -> AbstractContextManager[Any]:
        """For the tracer's own arrays, which no transform or compiler of the user's should see."""
        return nullcontext()

    def aside(self) -> AbstractContextManager[Any]:
        """For code that asks arrays only for their shapes and types."""
        return nullcontext()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or Refusal(reason, place_of(sys._getframe()))

    def argument(self, array: Any) -> Any:
        """What the function gets for one of its arguments."""
        return self.given(array)

    def given(self, array: Any) -> Any:
        """What code gets for an array that the replay's caller will put in the next slot."""
        self._given.add(len(self.arrays))
        if numpy_calls.is_numeric(array):
            return self._followed(array)
        self.arrays.append(array)
        return array

    def _followed(self, array: Any) -> Any:
        self.arrays.append(array)
        self.has_stand_ins = True
        return stand_in(array, self, len(self.arrays) - 1)

    def slot_of(self, array: Any) -> int:
        """A plain array must be the caller's own copy."""
        if is_stand_in(array) and array._recorder is self:
            return int(array._slot)
        if isbox(array) or is_stand_in(array):
            self.refuse("uses an array that is being differentiated, and is not an argument")
        self.constants.add(len(self.arrays))
        self.arrays.append(array)
        return len(self.arrays) - 1

    def placement(self, parameters: Sequence[Any], prefers_torch: bool) -> tuple[Framework, Any]:
        """With an adapter that owns the stand-ins, so that it does not read them."""
        xp, dtype = placement(list(map(array_of, parameters)), prefers_torch)
        return autograd() if xp.library is np else xp, dtype

    def uncopied(self, slot: int) -> int:
        """The slot that this one is a copy of, if that has the same values at the end."""
        while not self.has_mutation and (call := self.producers.get(slot)):
            if call.name not in ("clone", "copy") or call.args[1:] or call.kwargs:
                break
            slot = call.inputs[0]
        return slot

    def check_outsiders(self) -> None:
        """Refuses what the call has used from outside, if a replay could not find it again."""

    def resolve(self, item: Any) -> Any:
        return item

    def call(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Makes a call that has a stand-in among its arguments."""
        is_recording, was_paused, self._is_paused = self.is_recording, self._is_paused, True
        try:
            result = function(*unwrapped(args), **unwrapped(kwargs))
        except Exception as error:
            if is_recording and not isinstance(error, _ABOUT_KINDS):
                self.refuse(f"meets an error that may depend on an array's value ({name})")
            raise
        finally:
            self._is_paused = was_paused
        return self.note(name, function, args, kwargs, result) if is_recording else result

    def note(self, name: str, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """What the caller gets for the result of such a call."""
        if name in METADATA:
            return result
        result, first, rest = unwrapped(result), list[Any](), list[Any]()
        mapped(first.append, args[:1])
        mapped(rest.append, (args[1:], kwargs))
        if not numpy_calls.is_replayable(name, len(args), first, rest, result):
            if not is_printed(name):
                self._note_read(name, "an array")
            return result
        return self.append(name, function, args, kwargs, result)

    def append(self, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """The same, for a call that is known to be replayable."""
        inputs: list[int] = []
        (args, kwargs), first = self._noted((args, kwargs), inputs), len(self.arrays)
        call = Call(name, function, args, kwargs, inputs, [], numpy_calls.is_numeric)
        result = mapped(self._followed, result)
        call.outputs = list(range(first, len(self.arrays)))
        self.calls.append(call)
        self.producers.update(dict.fromkeys(call.outputs, call))
        if name in numpy_calls.ELEMENTWISE and name not in numpy_calls.VIEWS:
            self._unshared.update(call.outputs)
        else:
            self.share(inputs)
        return result

    def share(self, slots: Iterable[int]) -> None:
        """Something other than its stand-in may now lead to each of these arrays."""
        self._unshared.difference_update(slots)

    def call_in_place(self, function: Any, changing: Any, target: Any, other: Any) -> Any:
        """If only the stand-in leads to an array, that need not change: the stand-in moves on."""
        if self.is_recording and target._slot in self._unshared and not is_tensor(other):
            old, new = target._array, self.call(function.__name__, function, (target, other), {})
            if is_stand_in(new) and (new.__class__, new.shape, new.dtype) == _kind_of(old):
                return point(target, new._array, self, new._slot)
        return self.call("changes it in place", changing, (target, other), {})

    def _note_read(self, name: str, what: str) -> None:
        with self.paused():
            if not is_idle_read():
                self.refuse(f"reads {what}'s value ({name})")

    def _noted(self, arguments: Any, inputs: list[int]) -> Any:
        return mapped(lambda item: self._noted_item(item, inputs), arguments)

    def _noted_item(self, item: Any, inputs: list[int]) -> Any:
        if is_stand_in(item) or is_tensor(item):
            inputs.append(self.slot_of(item))
            return Slot(inputs[-1])
        return item.copy() if isinstance(item, np.ndarray) else item

    def replay_plan(self, wanted: Iterable[int]) -> tuple[list[Call], list[Any]]:
        """The calls that the `wanted` slots need, and the slots' contents before those calls."""
        needed, calls = set(wanted), []
        for call in reversed(self.calls):
            is_needed = not needed.isdisjoint(call.outputs) and not self.constants.issuperset(
                needed.intersection(call.outputs)
            )
            # Skipping a random draw would change the ones after it.
            if is_needed or call.is_random or self.has_mutation:
                calls.append(call)
                needed.update(call.inputs)
        held = needed - self._given - {slot for call in calls for slot in call.outputs}
        return calls[::-1], [a if slot in held else None for slot, a in enumerate(self.arrays)]


def _kind_of(array: Any) -> tuple[Any, ...]:
    return type(array), array.shape, array.dtype
