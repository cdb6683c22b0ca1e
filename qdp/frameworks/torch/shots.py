"""Drawing shots on the host, under torch's transforms."""

from collections.abc import Callable
from typing import Any

import torch


def on_host(function: Callable[[torch.Tensor], torch.Tensor], matrix: torch.Tensor) -> Any:
    """function(matrix) under `torch.func`, whose tensors have no memory of their own."""
    if torch.jit.is_tracing() or torch.compiler.is_compiling():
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
