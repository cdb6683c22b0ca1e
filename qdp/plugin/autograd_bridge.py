"""Calling a torch function from PennyLane's NumPy interface, with derivatives of any order."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
import torch
from autograd.extend import defvjp_argnums, primitive

TorchFunction = Callable[..., Sequence[torch.Tensor]]


def call_torch(function: TorchFunction, arrays: Sequence[Any]) -> list[Any]:
    """`function(*arrays)`, where the arrays may be traced by autograd."""
    layouts: list[tuple[torch.Size, bool]] = []

    def flattened(*tensors: torch.Tensor) -> torch.Tensor:
        results = function(*tensors)
        layouts[:] = [(result.shape, result.is_complex()) for result in results]
        return torch.cat([result.flatten() for result in results])

    flat, start, results = _call_flat(flattened, *arrays), 0, []
    for shape, is_complex in layouts:
        part = anp.reshape(flat[start : start + shape.numel()], tuple(shape))
        results.append(part if is_complex else anp.real(part))
        start += shape.numel()
    return results


@primitive
def _call_flat(function: Callable[..., torch.Tensor], *arrays: Any) -> np.ndarray:
    arrays = tuple(np.array(a, dtype=complex if np.iscomplexobj(a) else float) for a in arrays)
    return function(*map(torch.from_numpy, arrays)).numpy(force=True)


def _make_vjp(positions: Sequence[int], _: Any, args: Sequence[Any], __: Any) -> Any:
    function, *arrays = args

    def pull_back(cotangent: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
        is_nested = any(tensor.requires_grad for tensor in (cotangent, *tensors))
        tensors = tuple(t if t.requires_grad else t.detach().requires_grad_() for t in tensors)
        with torch.enable_grad():
            # autograd's complex cotangents are the conjugates of torch's.
            total = (function(*tensors) * cotangent).real.sum()
        chosen = [tensors[position - 1] for position in positions]
        if not total.requires_grad:
            return [torch.zeros_like(tensor) for tensor in chosen]
        gradients = torch.autograd.grad(
            total, chosen, create_graph=is_nested, materialize_grads=True
        )
        return [gradient.conj() for gradient in gradients]

    return lambda cotangent: call_torch(pull_back, [cotangent, *arrays])


defvjp_argnums(_call_flat, _make_vjp)
