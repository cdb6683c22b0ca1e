"""The Jacobians of many small arrays by one, in autograd and in torch, and forward mode in each.

Each array is followed back by itself. A framework's own `jacobian` would go through all of them
for each element, and a circuit that is written gate by gate has an array for each gate. Nor is
`torch.func` used there, since PennyLane's embeddings read their values and so fail under it.

An array that is larger than the value is followed forward instead, as the derivative of its
backward pass, so that the work never grows with the square of its size.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import list as traced_list
from autograd.core import backward_pass, make_jvp, make_vjp
from autograd.tracer import isbox

from qdp.frameworks.placement import is_tensor, loaded_torch

# The arrays, and for each its Jacobian (size of the value, *shape), or None for zeros.
_Found = tuple[list[Any], list[Any]]


def with_jacobians(function: Callable[[Any], list[Any]], value: Any) -> _Found:
    """The value is real. Both results keep their own derivatives."""
    return (_in_torch if is_tensor(value) else _in_autograd)(function, value)


def pushed(function: Callable[[Any], Any], arrays: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """function(arrays), and its derivative along the tangents."""
    if is_tensor(arrays[0]):
        # A dual tensor's elements may not share their memory.
        dense = ([array.contiguous() for array in each] for each in (arrays, tangents))
        return loaded_torch().func.jvp(function, *((each,) for each in dense))
    return make_jvp(function, traced_list(arrays))(traced_list(tangents))


def _units(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    return (np.eye(1, math.prod(shape), n).reshape(shape) for n in range(math.prod(shape)))


def _in_autograd(function: Callable[[Any], list[Any]], value: Any) -> _Found:
    arrays, jacobians = list[Any](), list[Any]()

    def jacobian(array: Any, root: Any) -> Any:
        if array is root:
            return np.eye(value.size).reshape(value.size, *value.shape)
        if array.dtype.kind == "c":
            return jacobian(anp.real(array), root) + 1j * jacobian(anp.imag(array), root)
        pull = partial(backward_pass, end_node=array._node)
        if array.size > value.size:
            push = make_vjp(pull, np.zeros(array.shape))[0]
            return anp.stack([push(unit) for unit in _units(value.shape)])
        columns = [anp.ravel(pull(unit)) for unit in _units(array.shape)]
        return anp.reshape(anp.stack(columns, -1), (value.size, *array.shape))

    def traced(root: Any) -> Any:
        for array in function(root):
            is_traced = isbox(array) and array._trace == root._trace
            arrays.append(array._value if is_traced else array)
            jacobians.append(jacobian(array, root) if is_traced else None)
        return root

    make_vjp(traced, value)
    return arrays, jacobians


def _in_torch(function: Callable[[Any], list[Any]], value: Any) -> _Found:
    torch, size = loaded_torch(), value.numel()
    options = {"retain_graph": True, "create_graph": torch.is_grad_enabled(), "allow_unused": True}

    def rows_of(array: Any, root: Any) -> Any:
        count = array.numel()
        units = torch.eye(count, dtype=array.dtype, device=array.device).view(count, *array.shape)
        given = {"is_grads_batched": True, "grad_outputs": units} if count > 1 else {}
        (rows,) = (
            (units,) if array is root else torch.autograd.grad(array, root, **options, **given)
        )
        return None if rows is None else rows.reshape(count, root.numel())

    def jacobian(array: Any, root: Any) -> Any:
        if not array.requires_grad:
            return None
        if array.is_complex():
            real, imaginary = (jacobian(part, root) for part in (array.real, array.imag))
            return None if real is None else torch.complex(real, imaginary)
        if array.numel() <= size:
            rows = rows_of(array, root)
            return None if rows is None else rows.T.reshape(size, *array.shape)
        seed = torch.zeros_like(array, requires_grad=True)
        (pulled,) = torch.autograd.grad(array, root, seed, create_graph=True, allow_unused=True)
        rows = rows_of(pulled, seed) if pulled is not None and pulled.requires_grad else None
        return None if rows is None else rows.reshape(size, *array.shape)

    with torch.inference_mode(False), torch.enable_grad():
        # A node of its own, since the same tensor may be another argument too.
        root = value.clone() if value.requires_grad else value.clone().requires_grad_()
        arrays = function(root)
        jacobians = [jacobian(array, root) for array in arrays]
    return arrays, jacobians
