"""Where torch asks for more than a first-order gradient, the reference twins do the work."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

# Within it, new tensors are plain ones, whatever `torch.func` transform is at work around it.
outside_transforms = temporarily_clear_interpreter_stack


def is_transformed(*gradients: torch.Tensor | None) -> bool:
    """Whether `torch.func`, forward mode, a batched backward pass or `jit.trace` is at work.

    They follow torch's calls, and would miss what a kernel does to memory.
    """
    for gradient in gradients:
        if gradient is not None and torch._C._functorch.is_legacy_batchedtensor(gradient):
            return True
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def twin_gradients(
    twin: Callable[..., Sequence[torch.Tensor]],
    inputs: Sequence[Any],
    needs: Sequence[bool],
    grad_outputs: Sequence[torch.Tensor | None],
) -> list[torch.Tensor | None]:
    """What a backward method returns, found by differentiating `twin(*inputs)`."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be computed from another. Views keep the derivatives partial.
        inputs = [t.view_as(t) if need else t for t, need in zip(inputs, needs, strict=True)]
        pairs = [
            (output, gradient)
            for output, gradient in zip(twin(*inputs), grad_outputs, strict=True)
            if gradient is not None and output.requires_grad
        ]
    if not pairs:
        return [None] * len(needs)
    outputs, gradients = zip(*pairs, strict=True)
    chosen = [tensor for tensor, need in zip(inputs, needs, strict=True) if need]
    found = iter(
        torch.autograd.grad(
            outputs, chosen, gradients, create_graph=create_graph, allow_unused=True
        )
    )
    return [next(found) if need else None for need in needs]
