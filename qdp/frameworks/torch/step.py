"""The usual training step: a Run with one result, and one plain backward pass.

It saves the kernels' own inputs, and adds no other node to the graph. Should more be asked of it
after all, it rebuilds the Run's arrays from those.
"""

from typing import Any

import torch

from qdp.engine.framework import Framework
from qdp.engine.operations import Run
from qdp.frameworks.torch.levels import is_watched, outside_transforms

_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor


class _StepFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, xp: Framework, run: Run, *tensors: Any) -> Any:
        (rows, shared, per_sample), layout = run.inputs(xp, tensors[0], tensors)
        result, states = run.execute(xp, (rows, shared, per_sample), layout)
        if run.program.readout is not None:
            result, states = states, None
        # Copies, since the caller may refill its buffers.
        needs_rows = rows is not None and (tensors[0].requires_grad or run.needs_rows(states))
        ctx.save_for_backward(
            tensors[0].clone() if needs_rows else None,
            None if shared is None else shared.clone(),
            None if per_sample is None else per_sample.clone(),
            states,
        )
        ctx.call = xp, run, [t if t is not None and t.requires_grad else None for t in tensors]
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> Any:
        (xp, run, originals), (*inputs, states) = ctx.call, ctx.saved_tensors
        needs, is_recorded = ctx.needs_input_grad[2:], torch.is_grad_enabled()
        cotangents = (cotangent, None) if run.program.readout is None else (None, cotangent)
        if not (needs[0] or is_recorded or is_watched() or _is_legacy_batched(cotangent)):
            inputs[0], layout = (None, None) if inputs[0] is None else run.readable(xp, inputs[0])
            return None, None, *run.pull(needs).execute(xp, inputs, layout, states, *cotangents)
        with outside_transforms():
            run, arrays = run.undone(xp, inputs, states)
            if is_recorded:
                pairs = zip(originals, arrays, strict=True)
                arrays = [new if old is None else _Restored.apply(old, new) for old, new in pairs]
        return None, None, *run.vjp(xp, arrays, states, cotangents, needs)


class _Restored(torch.autograd.Function):
    """A tensor's place in the graph, with the values that it once had."""

    @staticmethod
    def forward(ctx: Any, _: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return values.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


step = _StepFunction.apply
