"""An Operation as a node of torch's autograd, and under each level of `torch.func`.

A `torch.autograd.Function` would serve `torch.func` too, but torch then makes a new class for each
call and level, which takes longer than the kernels. So the levels are taken off here, in the way of
torch/_functorch/autograd_function.py.
"""

from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from qdp.engine.framework import Arrays, Framework, Operation
from qdp.engine.operations import Pull

_VMAP, _GRAD = _functorch.TransformType.Vmap, _functorch.TransformType.Grad
# Within it, new tensors are plain ones, whatever `torch.func` transform is at work around it.
outside_transforms = temporarily_clear_interpreter_stack


def is_watched() -> bool:
    """Whether something follows torch's calls, and would miss what a kernel does to memory."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
    )


def differentiated(xp: Framework, operation: Operation, tensors: Arrays, level: Any = None) -> Any:
    if type(operation) is not Pull:
        # The backward pass reads these. The caller may refill its buffers before then, and through
        # NumPy or `.data` torch would not notice.
        tensors = [None if tensor is None else tensor.clone() for tensor in tensors]
    return _OperationFunction.apply((xp, operation.for_derivatives(xp), level), *tensors)  # type: ignore[attr-defined]


class _OperationFunction(torch.autograd.function._SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, call: tuple[Framework, Operation, Any], *tensors: Any) -> Any:
        xp, operation, level = ctx.call = call
        if level is not None:
            results = _below_derivative(xp, operation, tensors, level)
        elif torch._C._len_torch_dispatch_stack():  # A compiler is following.
            results = xp.apply(operation, tensors)
        else:
            results = operation.compute(xp, tensors)
        residual = operation.residual(results)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors, residual)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(*tensors, residual)
        if residual is not None and operation.results[-1].is_private:  # type: ignore[union-attr]
            ctx.mark_non_differentiable(residual)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        (xp, operation, _), (*tensors, residual) = ctx.call, ctx.saved_tensors
        # A level of torch.func may have ended since.
        tensors = [None if t is None else _functorch.unwrap_if_dead(t) for t in tensors]
        nodes = iter(ctx.next_functions)
        needs = tuple([t is not None and _will_run(next(nodes)[0]) for t in tensors])
        return None, *operation.vjp(xp, tensors, residual, cotangents, needs)

    @staticmethod
    def jvp(ctx: Any, _: Any, *tangents: Any) -> Any:
        xp, operation, _ = ctx.call
        # torch turns forward mode off here, for the outer levels too. Only this one must be.
        with forward_ad._set_fwd_grad_enabled(True):
            *tensors, residual = (
                t if t is None or t.is_sparse else forward_ad.unpack_dual(t).primal
                for t in ctx.saved_tensors
            )
            return tuple(operation.jvp(xp, tensors, residual, tangents))


def _will_run(node: Any) -> bool:
    """`needs_input_grad` is also set for what this backward pass was not asked about."""
    return node is not None and (
        hasattr(node, "variable") or torch._C._will_engine_execute_node(node)
    )


def _below(xp: Framework, operation: Operation, tensors: Arrays, mapping: Any = None) -> Arrays:
    layer = _functorch.pop_dynamic_layer_stack()
    try:
        if mapping is not None:
            operation, tensors = operation.mapped(xp, mapping[0], tensors, mapping[1])
        return xp.apply(operation, tensors)
    finally:
        _functorch.push_dynamic_layer_stack(layer)


def _below_derivative(xp: Framework, operation: Operation, tensors: Arrays, level: Any) -> Arrays:
    number, is_grad = level.level(), level.key() == _GRAD
    inner = [None if t is None else _functorch._unwrap_for_grad(t, number) for t in tensors]
    # Autograd has turned both modes off, and will put them back.
    torch.set_grad_enabled(not is_grad or _functorch.CGradInterpreterPtr(level).prevGradMode())
    torch._C._set_fwd_grad_enabled(
        is_grad or _functorch.CJvpInterpreterPtr(level).prevFwdGradMode()
    )
    results = _below(xp, operation, inner)
    return [None if t is None else _functorch._wrap_for_grad(t, number) for t in results]


def through_level(xp: Framework, operation: Operation, tensors: Arrays, level: Any) -> Arrays:
    number = level.level()
    if not any(t is not None and _functorch.maybe_get_level(t) == number for t in tensors):
        if level.key() == _GRAD and not _functorch.CGradInterpreterPtr(level).prevGradMode():
            with torch.no_grad():
                return _below(xp, operation, tensors)
        return _below(xp, operation, tensors)
    if level.key() != _VMAP:
        with enable_single_level_autograd_function():
            results: Arrays = differentiated(xp, operation, tensors, level)
            return results
    pairs: list[Any] = [
        (None, None) if t is None else _functorch._unwrap_batched(t, number) for t in tensors
    ]
    inner = [tensor.movedim(axis, 0) if axis else tensor for tensor, axis in pairs]
    size = _functorch.CVmapInterpreterPtr(level).batchSize()
    is_mapped = tuple(axis is not None for _, axis in pairs)
    results = _below(xp, operation, inner, (int(size), is_mapped))
    return [None if t is None else _functorch._add_batch_dim(t, 0, number) for t in results]


def through_legacy_vmap(xp: Framework, operation: Operation, tensors: Arrays) -> Arrays:
    """`is_grads_batched=True` and `vectorize=True` use an older vmap, with levels of its own."""
    number = torch._C._vmapmode_increment_nesting()
    torch._C._vmapmode_decrement_nesting()
    size = 0
    while not size and (number := number - 1):
        # A tensor that lacks the level's axis is given an empty one.
        inner = [None if t is None else torch._remove_batch_dim(t, number, 0, 0) for t in tensors]
        is_mapped = tuple(tensor is not None and len(tensor) > 0 for tensor in inner)
        size = max(len(tensor) for tensor in inner if tensor is not None)
    inner = [new if flag else old for new, old, flag in zip(inner, tensors, is_mapped, strict=True)]
    results = xp.apply(*operation.mapped(xp, size, inner, is_mapped))
    return [None if t is None else torch._add_batch_dim(t, 0, number) for t in results]
