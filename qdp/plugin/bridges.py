"""Calling a torch function from autograd or JAX, with reverse-mode derivatives of any order.

The derivative of a bridged function is another torch function, which is bridged in its turn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
import torch
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import isbox

TorchFunction = Callable[..., Sequence[torch.Tensor]]


def _on_arrays(function: TorchFunction, arrays: Sequence[Any]) -> list[np.ndarray]:
    results = function(*(torch.from_numpy(np.array(array)) for array in arrays))
    return [result.numpy(force=True) for result in results]


def _pulled_back(function: TorchFunction, inputs: int) -> TorchFunction:
    """Takes the `inputs` arguments and then the results' cotangents to the arguments' gradients."""

    def pull_back(*tensors: torch.Tensor) -> list[torch.Tensor]:
        is_nested = any(tensor.requires_grad for tensor in tensors)
        arguments = [
            t if t.requires_grad else t.detach().requires_grad_() for t in tensors[:inputs]
        ]
        with torch.enable_grad():
            # In both libraries a complex cotangent is the conjugate of torch's.
            pairs = zip(function(*arguments), tensors[inputs:], strict=True)
            total: Any = sum((result * cotangent).real.sum() for result, cotangent in pairs)
        if not total.requires_grad:
            return [torch.zeros_like(argument) for argument in arguments]
        found = torch.autograd.grad(
            total, arguments, create_graph=is_nested, materialize_grads=True
        )
        return [gradient.conj() for gradient in found]

    return pull_back


def jacobians(function: TorchFunction, arrays: Sequence[Any]) -> list[list[np.ndarray]]:
    """For each result and each array, the derivatives: (*result.shape, *array.shape)."""
    is_complex: list[bool] = []

    def parts(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = function(*tensors)
        is_complex[:] = [result.is_complex() for result in results]
        return tuple(torch.stack([r.real, r.imag]) if r.is_complex() else r for r in results)

    tensors = tuple(torch.tensor(np.asarray(array) * 1.0) for array in arrays)
    found = torch.autograd.functional.jacobian(parts, tensors)
    return [
        [(block[0] + 1j * block[1] if has_parts else block).numpy(force=True) for block in row]
        for row, has_parts in zip(found, is_complex, strict=True)
    ]


def call_from_autograd(function: TorchFunction, arrays: Sequence[Any]) -> list[Any]:
    layouts: list[tuple[torch.Size, bool]] = []

    # An autograd primitive has a single result.
    def flattened(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results = function(*tensors)
        layouts[:] = [(result.shape, result.is_complex()) for result in results]
        return [torch.cat([result.flatten() for result in results])]

    flat, start, results = _call_flat(flattened, *arrays), 0, []
    for shape, is_complex in layouts:
        part = anp.reshape(flat[start : start + shape.numel()], tuple(shape))
        results.append(part if is_complex else anp.real(part))
        start += shape.numel()
    return results


@primitive
def _call_flat(function: TorchFunction, *arrays: Any) -> np.ndarray:
    return _on_arrays(function, [np.asarray(a, np.result_type(a, np.float64)) for a in arrays])[0]


def _make_vjp(positions: Sequence[int], _: Any, args: Sequence[Any], __: Any) -> Any:
    function, *arrays = args
    arrays = [array if isbox(array) else np.array(array) for array in arrays]  # Safe from refills.

    def vjp(cotangent: Any) -> list[Any]:
        gradients = call_from_autograd(_pulled_back(function, len(arrays)), [*arrays, cotangent])
        return [gradients[position - 1] for position in positions]

    return vjp


defvjp_argnums(_call_flat, _make_vjp)


def call_from_jax(
    function: TorchFunction, arrays: Sequence[Any], models: Sequence[Any] | None = None
) -> list[Any]:
    """`models` have the shapes and dtypes of the results."""
    import jax

    if models is None:
        # JAX wants the shapes before the values. Rows of unit norm will pass for states.
        probes = [np.full(a.shape, (a.shape or (1,))[-1] ** -0.5, a.dtype) for a in arrays]
        models = _on_arrays(function, probes)
    kinds = [jax.ShapeDtypeStruct(m.shape, jax.dtypes.canonicalize_dtype(m.dtype)) for m in models]

    def callback(*values: Any) -> list[np.ndarray]:
        results = _on_arrays(function, values)
        return [result.astype(kind.dtype) for result, kind in zip(results, kinds, strict=True)]

    def backward(values: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        pull_back = _pulled_back(function, len(values))
        return tuple(call_from_jax(pull_back, [*values, *cotangents], values))

    call: Any = jax.custom_vjp(
        lambda *values: jax.pure_callback(callback, kinds, *values, vmap_method="sequential")
    )
    call.defvjp(lambda *values: (call(*values), values), backward)
    return list(call(*arrays))
