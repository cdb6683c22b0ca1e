"""Checks of the arguments that several entry points share."""

import operator
from typing import Any

import torch

from qdp.backends import MAX_QUBITS, backend_for

_STATE_DTYPES = {"float32": torch.complex64, "float64": torch.complex128}


def checked_whole(name: str, value: Any, lowest: int, highest: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if number < lowest or (highest is not None and number > highest):
        span = f"at least {lowest}" if highest is None else f"from {lowest} to {highest:,}"
        raise ValueError(f"{name} must be {span}, not {number}.")
    return number


def checked_qubits(num_qubits: Any) -> int:
    if type(num_qubits) is int and 1 <= num_qubits <= MAX_QUBITS:
        return num_qubits
    return checked_whole("num_qubits", num_qubits, 1, MAX_QUBITS)


def state_dtype(precision: str | None, data_dtype: torch.dtype) -> torch.dtype:
    if precision is None:
        is_double = data_dtype is torch.float64 or data_dtype is torch.complex128
        return torch.complex128 if is_double else torch.complex64
    if not isinstance(precision, str) or precision not in _STATE_DTYPES:
        raise ValueError(f'precision must be "float32" or "float64", not {precision!r}.')
    return _STATE_DTYPES[precision]


def checked_device(device: Any) -> torch.device:
    """`device` as a torch device that qdp can run on, a GPU with its index filled in."""
    try:
        target = torch.device("cuda", device) if type(device) is int else torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}.') from None
    backend_for(target)
    if target.type == "cpu":
        return torch.device("cpu")
    return target if target.index is not None else torch.device("cuda", torch.cuda.current_device())


def check_out(
    out: torch.Tensor,
    data: torch.Tensor,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
) -> None:
    if out.shape != shape or out.dtype is not dtype or out.device != device:
        raise ValueError(
            f"out must have shape {shape} and dtype {dtype} on {device}, but it has shape "
            f"{tuple(out.shape)} and dtype {out.dtype} on {out.device}. Allocate it to match, "
            "or pass the precision and device that it has."
        )
    if not out.is_contiguous() or out.is_conj() or out.is_neg():
        raise ValueError("out must be contiguous, and no lazy view. Allocate it with torch.empty.")
    if torch.is_grad_enabled() and (data.requires_grad or out.requires_grad):
        raise ValueError("out cannot carry a gradient. Leave out=, or use torch.no_grad().")
    if data.device == device and data.numel() and _overlap(out, data):
        raise ValueError("out shares memory with data, which is never modified. Pass another.")


def _overlap(out: torch.Tensor, data: torch.Tensor) -> bool:
    last = sum((size - 1) * step for size, step in zip(data.shape, data.stride(), strict=True))
    data_end = data.data_ptr() + (last + 1) * data.element_size()
    return out.data_ptr() < data_end and data.data_ptr() < out.data_ptr() + out.nbytes
