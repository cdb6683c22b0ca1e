"""Whose arrays a circuit's parameters are. No framework is loaded that the caller has not used."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from autograd.tracer import isbox

from qdp.engine.framework import Framework
from qdp.frameworks.numpy import autograd, numpy

_SINGLE, _DOUBLE = np.dtype(np.complex64), np.dtype(np.complex128)


def loaded_torch() -> Any:
    return sys.modules.get("torch")


def without_gradients() -> Any:
    """A context in which torch builds no graph."""
    return torch.no_grad() if (torch := loaded_torch()) else nullcontext()


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_jax_array(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def is_array(value: Any) -> bool:
    """Whether a framework may want the derivative by it."""
    return is_tensor(value) or is_jax_array(value) or isbox(value)


def placement(
    parameters: Sequence[Any], prefers_torch: bool = False, prefers_jax: bool = False
) -> tuple[Framework, np.dtype]:
    """The parameters' framework, and the states' dtype: the widest among its arrays."""
    arrays = [p for p in parameters if not isinstance(p, float | int | np.ndarray)]
    if any(map(isbox, arrays)):
        return autograd(), _DOUBLE
    tensors = list(filter(is_tensor, arrays))
    theirs = list(filter(is_jax_array, arrays)) if len(tensors) < len(arrays) else []
    if theirs or (prefers_jax and not (tensors or prefers_torch)):
        from qdp.frameworks.jax.adapter import adapter

        xp = adapter()
        names = {a.dtype.name for a in theirs if a.dtype.kind not in "biu"}
        is_double = not names or not names.isdisjoint(("float64", "complex128"))
        return xp, xp.widest_dtype() if is_double else _SINGLE
    if not (tensors or prefers_torch):
        return numpy(), _DOUBLE
    import torch

    from qdp.frameworks.torch.adapter import torch_on

    dtypes = {t.dtype for t in tensors if t.dtype.is_floating_point or t.dtype.is_complex}
    is_double = not dtypes or not dtypes.isdisjoint((torch.float64, torch.complex128))
    return torch_on(_device_of(tensors) or torch.device("cpu")), _DOUBLE if is_double else _SINGLE


def _device_of(tensors: Iterable[Any]) -> Any:
    """Their one device, or None. A CPU tensor that needs no gradient can go with any device."""
    devices = {t.device for t in tensors if t.requires_grad or t.device.type != "cpu"}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(
            f"the circuit's tensors are on different devices: {names}. Move the inputs, the "
            "weights and any other tensor that needs a gradient to one of them with .to(device)."
        )
    return devices.pop() if devices else None
