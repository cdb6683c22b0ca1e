"""Recording torch's calls too, through a function mode and a dispatch mode."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from qdp.engine.framework import Framework
from qdp.frameworks.torch.adapter import Torch
from qdp.frameworks.torch.levels import outside_transforms
from qdp.tracing.record.calls import Call, Slot, found_in, is_plain_index, mapped
from qdp.tracing.record.memory import copy_of, has_same_bytes, is_borrowed, memory_of
from qdp.tracing.record.modes import modes
from qdp.tracing.record.printing import is_printed
from qdp.tracing.record.recorder import Recorder
from qdp.tracing.record.stand_ins import array_of, is_stand_in, unwrapped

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

_GETITEM = torch.Tensor.__getitem__
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def name_of(function: Any) -> str:
    name: str = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


class _OwningStandIns(Torch):
    """To this adapter, a NumPy argument is a tensor that has yet to be converted."""

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) or is_stand_in(value)

    def array(self, value: Any) -> Any:
        if not is_stand_in(value):
            return super().array(value)
        recorder, convert = value._recorder, super().array
        with recorder.paused():
            tensor = convert(array_of(value))
        return recorder.append("to_tensor", convert, (value,), {}, tensor)

    def dtype_of(self, array: Any) -> np.dtype:
        return np.result_type(array_of(array)) if is_stand_in(array) else super().dtype_of(array)

    def cast(self, array: Any, dtype: np.dtype, copy: bool = False) -> Any:
        return super().cast(self.array(array) if is_stand_in(array) else array, dtype, copy)


_owning_stand_ins = cache(_OwningStandIns)


class TorchRecorder(Recorder, TorchFunctionMode):
    """A tensor from outside is *captured*, and read afresh at each replay."""

    def __init__(self, is_watched: Callable[[Any], bool]) -> None:
        Recorder.__init__(self)
        self._is_watched = is_watched
        self._generators: list[torch.Generator] = []
        self._slots: dict[int, int] = {}
        self._foreign_memory: set[int] = set()  # That of arguments and of captured tensors.
        # Memory that NumPy can write to, and the tensors on it. Their slots hold copies.
        self._lent_memory: set[int] = set()
        self._lent: dict[int, torch.Tensor] = {}
        self._postponed: dict[int, tuple[Any, ...]] = {}
        self._modes, self._watcher = modes(), _Watcher(self)
        self._gradients = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        self._is_alone = not torch._C._len_torch_dispatch_stack()

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self, self._watcher:
            yield

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        with outside_transforms(), _disable_current_modes():
            yield

    def aside(self) -> AbstractContextManager[Any]:
        return torch._C.DisableTorchFunction()  # type: ignore[no-any-return]

    def argument(self, array: Any) -> Any:
        if isinstance(array, torch.Tensor):
            # A new object, to tell an argument from the same tensor reached in another way.
            array = array.view_as(array)
            self._foreign_memory.add(memory_of(array))
        return self.given(array)

    def _followed(self, array: Any) -> Any:
        if not isinstance(array, torch.Tensor):
            return super()._followed(array)
        self._new_slot(array)
        return array

    def placement(self, parameters: Sequence[Any], prefers_torch: bool) -> tuple[Framework, Any]:
        xp, dtype = super().placement(parameters, prefers_torch)
        is_mixed = xp.library is torch and self.has_stand_ins
        return _owning_stand_ins(xp.device) if is_mixed else xp, dtype

    def slot_of(self, tensor: Any) -> int:
        if not isinstance(tensor, torch.Tensor):
            return super().slot_of(tensor)
        if id(tensor) not in self._slots:
            self.captured[self._new_slot(tensor, not self._is_watched(tensor))] = tensor
            self._foreign_memory.add(memory_of(tensor))
        elif (slot := self._slots[id(tensor)]) in self._lent and not self.refusal:
            with self.paused():
                has_changed = not has_same_bytes(tensor, self.arrays[slot])
            if has_changed:
                self.constants.add(self._new_slot(tensor))
        return self._slots[id(tensor)]

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return not self.has_mutation and self._slots.get(id(tensor)) in self.constants

    def check_outsiders(self) -> None:
        """Refuses a tensor that no guarded read leads to, if this call may have made it."""
        is_watched = self._is_watched
        unseen = [tensor for tensor in self.captured.values() if not is_watched(tensor)]
        if any(t.requires_grad for t in unseen) or not all(map(is_watched, self._generators)):
            self.refuse("uses a trainable tensor or a generator that cannot be watched")
        # A tensor that shares an earlier one's memory was made from it, by Parameter() or DLPack.
        first_slots: dict[int, int] = {}
        for slot, tensor in enumerate(self.arrays if unseen else ()):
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
            args, inputs = mapped(self.resolve, args), list[int]()
            with self.paused():
                result = function(*args)
            self._append(Call("", function, self._noted(args, inputs), {}, inputs, []), [result])
            self._slots[id(item)] = self._slots[id(result)]
        return self.arrays[self._slots[id(item)]]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _GETITEM and (picked := self._picked(*args)) is not None:
            return picked
        kwargs, name = kwargs or {}, name_of(func)
        if self._is_paused:
            return self._make(func, args, kwargs)
        if name in _METADATA and not (name == "type" and (len(args) > 1 or kwargs)):
            for tensor in found_in(args):
                if id(tensor) not in self._postponed:
                    self.slot_of(tensor)
            return self._make(func, args, kwargs)
        if self._postponed:
            args, kwargs = mapped(self.resolve, (args, kwargs))
        if self.refusal or is_printed(name):
            with self.paused():
                return self._make(func, args, kwargs)
        inputs: list[int] = []
        arg_slots, kwarg_slots = self._noted((args, kwargs), inputs)
        self.share(inputs)
        is_constant = not self.has_mutation and self.constants.issuperset(inputs)
        if "batch_norm" in name or "instance_norm" in name:
            self.refuse("updates running statistics")
        with self._watcher.watching(is_constant) as watcher:
            result = self._make(func, args, kwargs)
        is_constant &= not watcher.is_random
        if not is_constant and modes() != self._modes:
            self.refuse("switches gradients or precision, or calls a custom autograd.Function")
        made = found_in(result)
        if made or watcher.has_written:
            self.has_mutation |= watcher.has_written
            call = Call(name, func, arg_slots, kwarg_slots, inputs, [], is_random=watcher.is_random)
            self._append(call, made)
            if is_constant:
                self.constants.update(slot for slot in call.outputs if slot >= 0)
        elif not is_constant:
            self._note_read(name, "a tensor")
        elif not isinstance(result, _VALUES):  # As from numpy().
            self._lend({memory_of(self.arrays[slot]) for slot in inputs})
        return result

    def _make(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.has_stand_ins:
            args, kwargs = unwrapped((args, kwargs))
        return func(*args, **kwargs)

    def _picked(self, tensor: Any, index: Any) -> Any:
        """tensor[index], with none of the general way's checks if it can need none. Else None."""
        slot = self._slots.get(id(tensor))
        if (
            slot is None
            or not (self._is_alone and self.is_recording and is_plain_index(index))
            or type(tensor) not in _PLAIN_TENSORS
            or self._lent_memory
            or slot in self.constants
            or id(tensor) in self._postponed
            or (torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()) != self._gradients
        ):
            return None
        with torch._C._DisableTorchDispatch():
            picked = tensor[index]
        if picked is tensor:
            return None
        output = self._slots[id(picked)] = len(self.arrays)
        call = Call("__getitem__", _GETITEM, (Slot(slot), index), {}, [slot], [output])
        self.arrays.append(picked)
        self.calls.append(call)
        self.producers[output] = call
        return picked

    def _lend(self, memory: set[int]) -> None:
        self._lent_memory |= memory
        for slot in self.constants - self._lent.keys():
            if torch.is_tensor(array := self.arrays[slot]) and memory_of(array) in memory:
                self._hold_copy(slot)

    def _hold_copy(self, slot: int) -> None:
        self._lent[slot] = self.arrays[slot]
        with self.paused():
            self.arrays[slot] = copy_of(self._lent[slot])

    def _noted_item(self, item: Any, inputs: list[int]) -> Any:
        if isinstance(item, torch.Generator):
            self._generators.append(item)
        return super()._noted_item(item, inputs)

    def _new_slot(self, tensor: torch.Tensor, may_borrow: bool = False) -> int:
        slot = self._slots[id(tensor)] = len(self.arrays)
        self.arrays.append(tensor)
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


class _Watcher(TorchDispatchMode):
    """Sees what happens below Python: within a recorded call, or where none was seen."""

    def __init__(self, recorder: TorchRecorder) -> None:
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
            is_harmless = all(map(recorder.is_constant, found_in(args))) and not is_random
            if not (is_harmless or func is torch.ops.aten.lift_fresh.default):
                recorder.refuse(_UNSEEN)
            return
        read = []
        if func is torch.ops.aten.index.Tensor:
            read = [i for i in found_in(args[1]) if i.dtype in (torch.bool, torch.uint8)]
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            read = found_in(args)
        if not (self._is_constant or all(map(recorder.is_constant, read))):
            recorder._note_read(func.overloadpacket.__name__, "a tensor")
        self.is_random |= is_random
        for position, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                target = args[position] if position < len(args) else kwargs.get(argument.name)
                memory = set(map(memory_of, found_in(target)))
                if memory & recorder._lent_memory:
                    recorder.refuse("changes in place a tensor that shares a NumPy array's memory")
                if memory & recorder._foreign_memory:
                    recorder.refuse("changes its arguments or an outside tensor in place")
                self.has_written = True
