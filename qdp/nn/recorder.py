"""Recording the torch calls that a quantum function makes, so that they can be made again.

A recording is sound as long as no tensor's value reached Python, where it could have steered a
branch or been baked into a constant. Anything of the kind raises `UntraceableError`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# What may be asked of a tensor, because the trace is kept apart for each answer.
_METADATA = frozenset(
    """
    shape size ndim dim ndimension numel nelement __len__ dtype device layout type is_cuda is_cpu
    is_sparse is_meta is_complex is_floating_point element_size itemsize requires_grad result_type
    __hash__
    """.split()
)


class UntraceableError(Exception):
    """Its message completes "the circuit …"."""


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


def _map(function: Callable[[Any], Any], item: Any) -> Any:
    if type(item) in (tuple, list):
        return type(item)([_map(function, part) for part in item])
    if type(item) is dict:
        return {key: _map(function, part) for key, part in item.items()}
    return function(item)


def _tensors_in(item: Any) -> list[torch.Tensor]:
    if isinstance(item, torch.Tensor):
        return [item]
    if isinstance(item, tuple | list):
        return [tensor for part in item for tensor in _tensors_in(part)]
    return []


class Recorder(TorchFunctionMode):
    """Every tensor has a slot. The first hold the arguments; a tensor from outside is *captured*,
    and read afresh at each replay; one made from neither, and not at random, is a *constant*."""

    def __init__(self, arguments: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.tensors: list[torch.Tensor] = []
        self.producers: dict[int, Call] = {}
        self.calls: list[Call] = []
        self.captured: list[torch.Tensor] = []
        self.constants: set[int] = set()
        self.has_mutation = False
        # Kept, because the circuit may catch the exception and carry on.
        self.refusal: UntraceableError | None = None
        self._slots: dict[int, int] = {}
        self._foreign_memory: set[int] = set()
        for argument in arguments:
            self._add_foreign(argument)
        # Of the arguments, and of what has been computed from them.
        self._traced_memory = set(self._foreign_memory)

    def slot_of(self, tensor: torch.Tensor) -> int:
        if id(tensor) not in self._slots:
            if _memory_of(tensor) in self._traced_memory:
                raise self.refuse("makes a tensor from another in a way that cannot be recorded")
            self.captured.append(tensor)
            self._add_foreign(tensor)
        return self._slots[id(tensor)]

    def is_constant(self, tensor: torch.Tensor) -> bool:
        return not self.has_mutation and self._slots.get(id(tensor)) in self.constants

    def refuse(self, reason: str) -> UntraceableError:
        self.refusal = self.refusal or UntraceableError(reason)
        return self.refusal

    def _add(self, tensor: torch.Tensor) -> int:
        self._slots[id(tensor)] = len(self.tensors)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _add_foreign(self, tensor: torch.Tensor) -> None:
        self._add(tensor)
        self._foreign_memory.add(_memory_of(tensor))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, inputs = kwargs or {}, []

        def note(item: Any) -> Any:
            if not isinstance(item, torch.Tensor):
                return item
            inputs.append(self.slot_of(item))
            return Slot(inputs[-1])

        name, arg_slots, kwarg_slots = name_of(func), _map(note, tuple(args)), _map(note, kwargs)
        if name in _METADATA and not (name == "type" and (len(args) > 1 or kwargs)):
            return func(*args, **kwargs)
        is_constant = not self.has_mutation and self.constants.issuperset(inputs)
        if not is_constant and not torch.is_grad_enabled():
            raise self.refuse("turns gradients off, or calls a custom autograd.Function")
        if "batch_norm" in name:
            raise self.refuse("updates running statistics")
        with _Watcher(self, is_constant) as watcher:
            result = func(*args, **kwargs)
        made = _tensors_in(result)
        if not (made or watcher.has_written):
            if is_constant:
                return result
            raise self.refuse(f"reads a tensor's value ({name})")
        self.has_mutation |= watcher.has_written
        # A call may hand back its own argument, which keeps its slot.
        new = [id(tensor) not in self._slots for tensor in made]
        outputs = [self._add(t) if is_new else -1 for t, is_new in zip(made, new, strict=True)]
        call = Call(func, arg_slots, kwarg_slots, inputs, outputs, watcher.is_random)
        self.calls.append(call)
        for slot in outputs:
            if slot >= 0:
                self.producers[slot] = call
                if is_constant and not call.is_random:
                    self.constants.add(slot)
                else:
                    self._traced_memory |= {_memory_of(self.tensors[slot])} - self._foreign_memory
        return result

    def replay_plan(self, wanted: Iterable[int]) -> tuple[list[Call], list[Any]]:
        """The calls that the `wanted` slots need, and the slots' contents before those calls."""
        needed, calls = set(wanted), []
        for call in reversed(self.calls):
            is_needed = not needed.isdisjoint(set(call.outputs) - self.constants)
            # Skipping a random draw would change the ones after it.
            if is_needed or call.is_random or self.has_mutation:
                calls.append(call)
                needed.update(call.inputs)
        made = {slot for call in calls for slot in call.outputs}
        start = [t if s in needed and s not in made else None for s, t in enumerate(self.tensors)]
        return calls[::-1], start


def _memory_of(tensor: torch.Tensor) -> int:
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout is torch.strided and tensor.numel()
        return tensor.untyped_storage().data_ptr() if is_dense else id(tensor)


class _Watcher(TorchDispatchMode):
    """Sees what one recorded call does below Python, before it happens."""

    def __init__(self, recorder: Recorder, is_constant: bool) -> None:
        super().__init__()
        self._recorder, self._is_constant = recorder, is_constant
        self.is_random = self.has_written = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The default imports torch's compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        read = []
        if func is torch.ops.aten.index.Tensor:
            read = [i for i in _tensors_in(args[1]) if i.dtype in (torch.bool, torch.uint8)]
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}:
            read = _tensors_in(args)
        if not (self._is_constant or all(map(recorder.is_constant, read))):
            raise recorder.refuse(f"reads a tensor's value ({func.overloadpacket.__name__})")
        self.is_random |= torch.Tag.nondeterministic_seeded in func.tags
        for position, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                target = args[position] if position < len(args) else kwargs.get(argument.name)
                if any(_memory_of(t) in recorder._foreign_memory for t in _tensors_in(target)):
                    raise recorder.refuse("changes its arguments or an outside tensor in place")
                self.has_written = True
        return func(*args, **kwargs)
