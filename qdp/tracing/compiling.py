"""A trace as part of the graph that `torch.compile` or `torch.export` makes.

torch's compiler cannot follow PennyLane. So while it compiles, the QNode is traced on stand-in
values, and the compiler follows the replay of that. The trace's guard becomes one more of the
compiled graph's guards. Any other call breaks the graph, and runs as it would outside.
Importing this module loads the compiler.
"""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch.compiler import assume_constant_result

from qdp.frameworks.torch.dynamo import followed, wants_whole_graph
from qdp.frameworks.torch.levels import outside_transforms
from qdp.tracing.record.modes import modes
from qdp.tracing.tracer import BY_NAME, FormOf, Tracer


def compiled(
    tracer: Tracer | None,
    tensors: list[torch.Tensor],
    layout: Any,
    form_of: FormOf,
    call: Callable[..., Any],
) -> Any:
    """What `call(tensors, layout)` gives. That is also what runs where there is no `tracer`."""
    if not torch.compiler.is_dynamo_compiling():
        return tracer.exported(tensors, form_of(layout)) if tracer else call(tensors, layout)
    if tracer is not None and wants_whole_graph():
        # The kernels' launches are written for one size, so no size may stay symbolic.
        kinds = tuple(
            (tuple(map(operator.index, t.shape)), t.dtype, t.device, t.requires_grad)
            for t in tensors
        )
        if number := _freeze(tracer.name, kinds, tuple(map(_fixed, layout)), form_of):
            name = f"trace_{number}"
            outside = getattr(tracer.frozen, name).outside
            return followed(__name__, "_replay", tracer.name, name, tensors, outside)
    return torch.compiler.disable(call)(tensors, layout)


def _fixed(item: Any) -> Any:
    return tuple(map(operator.index, item)) if isinstance(item, torch.Size) else item


def _stand_in(shape: tuple[int, ...], dtype: torch.dtype, device: Any, requires_grad: bool) -> Any:
    """Its rows have norm 1, so they pass for states."""
    value = max(shape[-1], 1) ** -0.5 if shape else 1
    return torch.full(shape, value, dtype=dtype, device=device, requires_grad=requires_grad)


@assume_constant_result
def _freeze(tracer_name: str, kinds: Any, layout: Any, form_of: FormOf) -> int:
    """The number under which a trace for these kinds of tensor is kept, or 0 if there is none."""
    tracer, has_grad = BY_NAME[tracer_name], torch.is_grad_enabled()
    key = ("compiled", kinds, layout, modes())

    def record() -> None:
        with outside_transforms(), torch.set_grad_enabled(has_grad):
            tracer.record(key, [_stand_in(*kind) for kind in kinds], form_of(layout))

    if tracer.qnode.device.tracker.active:
        return 0
    try:
        for _ in range(2):  # The first may fill a cache.
            if tracer.replayable(key) is None:
                record()
    except Exception:
        return 0  # The real call will raise it, unless the stand-ins were the cause.
    # Recording it on stand-ins has drawn numbers, so the graph's would not be the eager ones.
    if (trace := tracer.replayable(key)) is None or trace.is_random:
        return 0

    def is_current(_: Any) -> bool:
        return not (tracer.qnode.device.tracker.active or trace.guard.change())

    def add_guard(builder: Any, _: Any) -> None:
        root, text = builder.guard_manager.root, ["qdp's trace of the circuit is current"]
        try:
            root.add_lambda_guard(is_current, text, None)
        except TypeError:  # An older torch takes no third argument, the user's stack.
            root.add_lambda_guard(is_current, text)

    install_guard(GlobalStateSource().make_guard(add_guard))
    number = len(vars(tracer.frozen)) + 1
    outside = [trace.start[slot] for slot in trace.outside_slots]
    setattr(tracer.frozen, f"trace_{number}", SimpleNamespace(trace=trace, outside=outside))
    return number


def _replay(tracer_name: str, name: str, tensors: list[Any], outside: list[Any]) -> Any:
    """Tensors from outside are arguments here, so that they too get their gradients."""
    trace = getattr(BY_NAME[tracer_name].frozen, name).trace
    start = trace.start.copy()
    for slot, tensor in zip(trace.outside_slots, outside, strict=True):
        start[slot] = tensor
    # The stand-ins were contiguous.
    return trace._replace(start=start)([tensor.contiguous() for tensor in tensors])
