"""An Operation as the torch operator `qdp::apply`, which `torch.compile` and `torch.export` keep.

Its first argument is the whole Operation as JSON (see schema.py). So a graph means the same in any
process that has imported qdp, whether it comes from the compiler's cache or `torch.export.save`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from qdp.engine.framework import Arrays, Framework, Operation, with_gaps
from qdp.engine.operations import Run
from qdp.frameworks.torch.rows import TORCH_DTYPES
from qdp.frameworks.torch.schema import from_text, to_text

_library = torch.library.Library("qdp", "DEF")
# `present` says which of the Operation's arrays are among `tensors`. `place` has their device.
_library.define(
    "apply(str operation, bool[] present, Tensor place, Tensor[] tensors) -> Tensor[]",
    tags=[torch.Tag.cudagraph_unsafe],  # Checking for bad rows waits for the GPU.
)
# For the backward pass, before which the caller may refill its buffers. A compiler drops a clone.
_library.define("copy(Tensor tensor, Tensor? witness=None) -> Tensor")


def apply(xp: Framework, operation: Operation, arrays: Arrays) -> Arrays:
    tensors = [tensor for tensor in arrays if tensor is not None]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        operation = operation.for_derivatives(xp)
        if isinstance(operation, Run):
            tensors = list(map(torch.ops.qdp.copy, tensors))
    present, place = [tensor is not None for tensor in arrays], torch.empty(0, device=xp.device)
    results = torch.ops.qdp.apply(to_text(operation), present, place, tensors)
    return with_gaps(results, operation.results)


def _compute(adapter: Any, text: str, present: list[bool], place: Any, tensors: list[Any]) -> Any:
    operation, arrays = from_text(text), with_gaps(tensors, present)
    run = getattr(operation, "run", operation)
    for operand, tensor in zip(run.operands, arrays, strict=False):
        if operand and (tensor.shape != operand.shape or tensor.device != place.device):
            raise ValueError(
                f"this circuit was traced for shape {operand.shape} on {place.device}, not "
                f"{tuple(tensor.shape)} on {tensor.device}. Trace it again."
            )
    results = [t for t in operation.compute(adapter(place.device), arrays) if t is not None]
    # An operator's results may share no memory, and compilers take them to be aligned.
    return [t if isinstance(operation, Run) or _is_whole(t) else _copy(t) for t in results]


def _is_whole(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.untyped_storage().nbytes() == tensor.nbytes


def _shapes(text: str, present: list[bool], place: Any, tensors: list[Any]) -> Any:
    results = filter(None, from_text(text).results)
    return [place.new_empty(shape, dtype=TORCH_DTYPES[dtype]) for shape, dtype, _ in results]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    text, ctx.present, place, tensors = inputs
    ctx.operation, ctx.device = from_text(text), place.device
    residual = ctx.operation.residual(with_gaps(output, ctx.operation.results))
    if residual is not None and ctx.operation.results[-1].is_private:
        ctx.mark_non_differentiable(residual)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, residual)


def _backward(adapter: Any, ctx: Any, cotangents: Any) -> Any:
    (*tensors, residual), operation = ctx.saved_tensors, ctx.operation
    needs = tuple(map(bool, with_gaps(ctx.needs_input_grad[3], ctx.present)))
    arrays, cotangents = with_gaps(tensors, ctx.present), with_gaps(cotangents, operation.results)
    gradients = operation.vjp(adapter(ctx.device), arrays, residual, cotangents, needs)
    return None, None, None, [g for g, flag in zip(gradients, ctx.present, strict=True) if flag]


def _copy(tensor: torch.Tensor, witness: Any = None) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _witness(ctx: Any, inputs: Any, output: Any) -> None:
    """A compiled graph has no second derivatives. It says so only if its backward pass reads a
    tensor that needs a gradient, and else takes them to be zero."""
    ctx.original = inputs[0].detach()


def _copy_back(ctx: Any, gradient: torch.Tensor) -> Any:
    return torch.ops.qdp.copy(gradient, ctx.original), None


def register(adapter: Callable[[torch.device], Framework]) -> None:
    _library.impl("apply", partial(_compute, adapter), "CompositeExplicitAutograd")
    _library.impl("apply", _shapes, "Meta")
    backward = partial(_backward, adapter)
    torch.library.register_autograd("qdp::apply", backward, setup_context=_remember, lib=_library)
    _library.impl("copy", _copy, "CompositeExplicitAutograd")
    _library.impl("copy", _copy, "Meta")
    torch.library.register_autograd("qdp::copy", _copy_back, setup_context=_witness, lib=_library)
