"""Recording the torch calls that a quantum function makes, so that they can be made again.

A recording is sound as long as no tensor's value reached Python, where it could have steered a
branch or been baked into a constant. Anything of the kind sets `refusal`; the call goes on.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from qdp.frameworks.torch.levels import outside_transforms
from qdp.tracing.guard.frames import place_of
from qdp.tracing.record.idle_reads import is_idle_read
from qdp.tracing.record.memory import copy_of, has_same_bytes, is_borrowed, memory_of
from qdp.tracing.record.printing import is_printed
from qdp.tracing.refusals import Refusal

# What may be asked of a tensor, because the trace is kept apart for each answer.
_METADATA = frozenset(
    """
    shape size ndim dim ndimension numel nelement __len__ dtype device layout type is_cuda is_cpu
    is_sparse is_meta is_complex is_floating_point element_size itemsize requires_grad result_type
    __hash__
    """.split()
)
_UNSEEN = "makes a tensor from another in a way that cannot be recorded"
_VALUES = (bool, int, float, complex, str, list, tuple, type(None))


class Slot(NamedTuple):
    """Stands for a tensor in a call's arguments."""

    number: int


@dataclass(eq=False)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    is_random: bool

    @property
    def name(self) -> str:
        return name_of(self.function)

    def apply(self, tensors: Any) -> list[torch.Tensor]:
        """Make the call on `tensors[slot]`."""

        def fill(item: Any) -> Any:
            return tensors[item.number] if type(item) is Slot else item

        result = self.function(*_map(fill, self.args), **_map(fill, self.kwargs))
        return _tensors_in(result)


def name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def modes() -> tuple[Any, ...]:
    """The settings of torch that change what a call does."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch._C._is_fwd_grad_enabled(),
        torch._C._functorch.maybe_current_level(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
    )


@contextmanager
def unwatched() -> Iterator[None]:
    """For the tracer's own tensors, which no transform or compiler of the user's should see."""
    with outside_transforms(), _disable_current_modes():
        yield


def _map(function: Callable[[Any], Any], item: Any) -> Any:
    if isinstance(item, tuple | list) and _is_mere_sequence(item):
        parts = [_map(function, part) for part in item]
        return parts if isinstance(item, list) else tuple(parts)
    if type(item) is dict:
        return {key: _map(function, part) for key, part in item.items()}
    return function(item)


def _is_mere_sequence(item: Any) -> bool:
    """Named tuples stay as they are, unless tensors would hide in them."""
    return type(item) in (tuple, list) or bool(_tensors_in(item))


def _tensors_in(item: Any) -> list[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        return [item]
    if isinstance(item, tuple | list):
        return [tensor for part in item for tensor in _tensors_in(part)]
    return []


class Recorder(TorchFunctionMode):
    """Every tensor has a slot. The first hold the arguments; a tensor from outside is *captured*,
    and read afresh at each replay; one made from neither, and not at random, is a *constant*."""

    def __init__(
        self, arguments: Sequence[torch.Tensor], is_watched: Callable[[Any], bool]
    ) -> None:
        super().__init__()
        self._is_watched = is_watched
        self.tensors: list[torch.Tensor] = []
        self.producers: dict[int, Call] = {}
        self.calls: list[Call] = []
        self.captured: dict[int, torch.Tensor] = {}  # By slot.
        self._generators: list[torch.Generator] = []
        self.constants: set[int] = set()
        self.has_mutation = False
        self.refusal: Refusal | None = None
        self._slots: dict[int, int] = {}
        self._given: set[int] = set()
        self._foreign_memory: set[int] = set()  # That of arguments and of captured tensors.
        # Memory that NumPy can write to, and the tensors on it. Their slots hold copies.
        self._lent_memory: set[int] = set()
        self._lent: dict[int, torch.Tensor] = {}
        self._postponed: dict[int, tuple[Any, ...]] = {}
        self._modes, self._watcher, self._is_paused = modes(), _Watcher(self), False
        for argument in arguments:
            self.add(argument)
            self._foreign_memory.add(memory_of(argument))

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self, self._watcher:
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or Refusal(reason, place_of(sys._getframe()))

    def add(self, tensor: torch.Tensor) -> int:
        """A slot that the replay's caller fills."""
        self._given.add(len(self.tensors))
        return self._new_slot(tensor)

    def slot_of(self, tensor: torch.Tensor) -> int:
        if id(tensor) not in self._slots:
            self.captured[self._new_slot(tensor, not self._is_watched(tensor))] = tensor
            self._foreign_memory.add(memory_of(tensor))
        elif (slot := self._slots[id(tensor)]) in self._lent and not self.refusal:
            with self.paused():
                has_changed = not has_same_bytes(tensor, self.tensors[slot])
            if has_changed:
                self.constants.add(self._new_slot(tensor))
        return self._slots[id(tensor)]

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return not self.has_mutation and self._slots.get(id(tensor)) in self.constants

    def uncloned(self, slot: int) -> int:
        """The slot that this one is a clone of, if that has the same values at the end."""
        while not self.has_mutation and (call := self.producers.get(slot)):
            if call.function is not torch.Tensor.clone:
                break
            slot = call.inputs[0]
        return slot

    def check_outsiders(self) -> None:
        """Refuses a tensor that no guarded read leads to, if this call may have made it."""
        is_watched = self._is_watched
        unseen = [tensor for tensor in self.captured.values() if not is_watched(tensor)]
        if any(t.requires_grad for t in unseen) or not all(map(is_watched, self._generators)):
            self.refuse("uses a trainable tensor or a generator that cannot be watched")
        # A tensor that shares an earlier one's memory was made from it, by Parameter() or DLPack.
        first_slots: dict[int, int] = {}
        for slot, tensor in enumerate(self.tensors if unseen else ()):
            tensor = self._lent.get(slot, tensor)
            first_slots.setdefault(memory_of(tensor) if torch.is_tensor(tensor) else -1, slot)
        varying = (self._given | self.producers.keys()) - self.constants
        if any(first_slots[memory_of(tensor)] in varying for tensor in unseen):
            self.refuse(_UNSEEN)

    def postpone(self, stand_in: torch.Tensor, function: Callable[..., Any], *args: Any) -> None:
        """`stand_in` has the shape of `function(*args)`, which is called if more is ever asked."""
        self._postponed[id(stand_in)] = (stand_in, function, args)

    def resolve(self, item: Any) -> Any:
        if id(item) not in self._postponed:
            return item
        if id(item) not in self._slots:
            _, function, args = self._postponed[id(item)]
            args, inputs = _map(self.resolve, args), list[int]()
            with self.paused():
                result = function(*args)
            self._append(Call(function, self._noted(args, inputs), {}, inputs, [], False), [result])
            self._slots[id(item)] = self._slots[id(result)]
        return self.tensors[self._slots[id(item)]]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        if self._is_paused:
            return func(*args, **kwargs)
        if name in _METADATA and not (name == "type" and (len(args) > 1 or kwargs)):
            for tensor in _tensors_in(args):
                if id(tensor) not in self._postponed:
                    self.slot_of(tensor)
            return func(*args, **kwargs)
        if self._postponed:
            args, kwargs = _map(self.resolve, (args, kwargs))
        if self.refusal or is_printed(name):
            with self.paused():
                return func(*args, **kwargs)
        inputs: list[int] = []
        arg_slots, kwarg_slots = self._noted((args, kwargs), inputs)
        is_constant = not self.has_mutation and self.constants.issuperset(inputs)
        if "batch_norm" in name or "instance_norm" in name:
            self.refuse("updates running statistics")
        with self._watcher.watching(is_constant) as watcher:
            result = func(*args, **kwargs)
        is_constant &= not watcher.is_random
        if not is_constant and modes() != self._modes:
            self.refuse("switches gradients or precision, or calls a custom autograd.Function")
        made = _tensors_in(result)
        if made or watcher.has_written:
            self.has_mutation |= watcher.has_written
            call = Call(func, arg_slots, kwarg_slots, inputs, [], watcher.is_random)
            self._append(call, made)
            if is_constant:
                self.constants.update(slot for slot in call.outputs if slot >= 0)
        elif not is_constant:
            self._note_read(name)
        elif not isinstance(result, _VALUES):  # As from numpy().
            self._lend({memory_of(self.tensors[slot]) for slot in inputs})
        return result

    def _lend(self, memory: set[int]) -> None:
        self._lent_memory |= memory
        for slot in self.constants - self._lent.keys():
            if memory_of(self.tensors[slot]) in memory:
                self._hold_copy(slot)

    def _hold_copy(self, slot: int) -> None:
        self._lent[slot] = self.tensors[slot]
        with self.paused():
            self.tensors[slot] = copy_of(self._lent[slot])

    def _note_read(self, name: str) -> None:
        with self.paused():
            if not is_idle_read():
                self.refuse(f"reads a tensor's value ({name})")

    def _noted(self, arguments: Any, inputs: list[int]) -> Any:
        def note(item: Any) -> Any:
            if isinstance(item, torch.Tensor):
                inputs.append(self.slot_of(item))
                return Slot(inputs[-1])
            if isinstance(item, torch.Generator):
                self._generators.append(item)
            return item.copy() if isinstance(item, np.ndarray) else item

        return _map(note, arguments)

    def _new_slot(self, tensor: torch.Tensor, may_borrow: bool = False) -> int:
        slot = self._slots[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        if may_borrow and is_borrowed(tensor):
            self._lent_memory.add(memory_of(tensor))
        if self._lent_memory and torch.is_tensor(tensor) and memory_of(tensor) in self._lent_memory:
            self._hold_copy(slot)
        return slot

    def _append(self, call: Call, made: list[torch.Tensor]) -> None:
        # A call may hand back its own argument, which keeps its slot.
        call.outputs = [
            -1 if id(t) in self._slots else self._new_slot(t, not call.inputs) for t in made
        ]
        self.calls.append(call)
        self.producers.update((slot, call) for slot in call.outputs if slot >= 0)

    def replay_plan(self, wanted: Iterable[int]) -> tuple[list[Call], list[Any]]:
        """The calls that the `wanted` slots need, and the slots' contents before those calls."""
        needed, calls = set(wanted), []
        for call in reversed(self.calls):
            is_needed = not needed.isdisjoint(set(call.outputs) - self.constants)
            # Skipping a random draw would change the ones after it.
            if is_needed or call.is_random or self.has_mutation:
                calls.append(call)
                needed.update(call.inputs)
        held = needed - self._given - {slot for call in calls for slot in call.outputs}
        return calls[::-1], [t if slot in held else None for slot, t in enumerate(self.tensors)]


class _Watcher(TorchDispatchMode):
    """Sees what happens below Python: within a recorded call, or where none was seen."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        # A cycle would keep the call's tensors until the next garbage collection.
        self._recorder = weakref.proxy(recorder)
        self._is_constant: bool | None = None
        self.is_random = self.has_written = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports torch's compiler, which takes seconds.

    @contextmanager
    def watching(self, is_constant: bool) -> Iterator["_Watcher"]:
        self._is_constant, self.is_random, self.has_written = is_constant, False, False
        try:
            yield self
        finally:
            self._is_constant = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        with torch._C.DisableTorchFunction():
            if not (recorder.refusal or recorder._is_paused):
                self._inspect(func, args, kwargs)
            return func(*args, **kwargs)

    def _inspect(self, func: Any, args: Any, kwargs: Any) -> None:
        recorder, is_random = self._recorder, torch.Tag.nondeterministic_seeded in func.tags
        if self._is_constant is None:
            # TorchScript, or a C++ extension. from_numpy only announces its result.
            is_harmless = all(map(recorder.is_constant, _tensors_in(args))) and not is_random
            if not (is_harmless or func is torch.ops.aten.lift_fresh.default):
                recorder.refuse(_UNSEEN)
            return
        read = []
        if func is torch.ops.aten.index.Tensor:
            read = [i for i in _tensors_in(args[1]) if i.dtype in (torch.bool, torch.uint8)]
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            read = _tensors_in(args)
        if not (self._is_constant or all(map(recorder.is_constant, read))):
            recorder._note_read(func.overloadpacket.__name__)
        self.is_random |= is_random
        for position, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                target = args[position] if position < len(args) else kwargs.get(argument.name)
                memory = set(map(memory_of, _tensors_in(target)))
                if memory & recorder._lent_memory:
                    recorder.refuse("changes in place a tensor that shares a NumPy array's memory")
                if memory & recorder._foreign_memory:
                    recorder.refuse("changes its arguments or an outside tensor in place")
                self.has_written = True
