"""Draws on the host, and derivatives by parameter shift, as nodes of torch's autograd."""

from collections.abc import Callable
from typing import Any

import torch

from qdp.engine.framework import Arrays, Slopes
from qdp.frameworks.torch.levels import is_watched


def on_host(function: Callable[[torch.Tensor], torch.Tensor], matrix: torch.Tensor) -> Any:
    """Under `torch.func`, whose tensors have no memory of their own."""
    if torch._C._is_tracing() or torch.compiler.is_compiling():
        raise ValueError(
            "a circuit with shots cannot be exported or traced by torch, which would keep one "
            "call's draws for ever. Leave out the shots."
        )
    return _OnHost.apply(function, matrix)  # type: ignore[no-untyped-call]


class _OnHost(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[[torch.Tensor], torch.Tensor], matrix: torch.Tensor) -> Any:
        return function(matrix)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(_: Any, axes: Any, function: Any, matrix: torch.Tensor) -> Any:
        stack = matrix.movedim(axes[1], 0)
        return on_host(function, stack.flatten(0, 1)).unflatten(0, stack.shape[:2]), 0


def with_slopes(values: torch.Tensor, slopes: Slopes, arrays: Arrays) -> Any:
    is_trained = any(array is not None and array.requires_grad for array in arrays)
    if not (is_watched() or (is_trained and torch.is_grad_enabled())):
        return values
    # The caller may refill its buffers before the backward pass.
    copies = (None if array is None else array.clone() for array in arrays)
    return _WithSlopes.apply(values, slopes, *copies)  # type: ignore[no-untyped-call]


class _WithSlopes(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(values: torch.Tensor, *_: Any) -> Any:
        return values.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _, ctx.slopes, *arrays = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*arrays)
        ctx.save_for_forward(*arrays)

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        needs = [need and cotangent is not None for need in ctx.needs_input_grad[2:]]
        return None, None, *ctx.slopes.vjp(ctx.saved_tensors, cotangent, needs)

    @staticmethod
    def jvp(ctx: Any, _: Any, __: Any, *tangents: Any) -> Any:
        return ctx.slopes.jvp(ctx.saved_tensors, tangents)
