"""The kernel matrix of two batches of states: K[i, j] = |⟨aᵢ|bⱼ⟩|²."""

from collections.abc import Iterator
from typing import Any

import torch

from qdp.backends.memory import require_memory
from qdp.encoding.arguments import state_dtype
from qdp.encoding.arrays import as_tensor

# The complex overlaps exist only a block at a time, in the backward pass too.
_BLOCK_ENTRIES = 1 << 21


def fidelity(a: Any, b: Any = None) -> torch.Tensor:
    """The `(len(a), len(b))` matrix of squared overlaps, differentiable in both.

    Args:
        a: States of shape `(count, 2**n)`, as `qdp.encode` gives them. They are not normalised.
        b: The same. `None` compares `a` with itself, and the result is then exactly symmetric.
    """
    left = _states(a, "a")
    right = left if b is None else _states(b, "b")
    if left.shape[1] != right.shape[1]:
        raise ValueError(
            f"a has {left.shape[1]} amplitudes a state, but b has {right.shape[1]}. "
            "Encode both on the same number of qubits."
        )
    if left.device != right.device:
        raise ValueError(f"a is on {left.device}, but b is on {right.device}. Move one with .to().")
    dtype = state_dtype(None, torch.promote_types(left.dtype, right.dtype))
    require_memory(
        len(left) * len(right) * dtype.to_real().itemsize,
        left.device,
        f"A {len(left)} by {len(right)} kernel matrix",
        "Compute it a few rows at a time.",
    )
    # Copies for the backward pass, as the caller may have refilled its buffers by then.
    is_kept = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    left = left.to(dtype, copy=is_kept)
    return _Fidelity.apply(left, left if b is None else right.to(dtype, copy=is_kept))


def _states(data: Any, name: str) -> torch.Tensor:
    states = as_tensor(data, name)
    if states.ndim != 2:
        raise ValueError(
            f"{name} must have shape (states, amplitudes), not {tuple(states.shape)}. "
            f"Pass {name}.reshape(-1, amplitudes)."
        )
    return states


def _blocks(rows: int, columns: int) -> Iterator[slice]:
    step = max(16, _BLOCK_ENTRIES // max(1, columns))
    return (slice(start, start + step) for start in range(0, rows, step))


class _Fidelity(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(a, b)
        kernel = a.new_empty((len(a), len(b)), dtype=a.dtype.to_real())
        for rows in _blocks(len(a), len(b)):
            # Of a symmetric matrix, only the upper triangle is computed.
            first = rows.start if a is b else 0
            overlaps = a[rows] @ b[first:].mH
            block = overlaps.real.square().addcmul_(overlaps.imag, overlaps.imag)
            kernel[rows, first:] = block
            if a is b:
                corner = block[:, : len(block)].triu()
                kernel[first:, rows] = block.T
                kernel[rows, rows] = corner + corner.triu(1).T
        return kernel

    @staticmethod
    def backward(ctx: Any, grad_kernel: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        a, b = ctx.saved_tensors
        needs_a, needs_b = ctx.needs_input_grad
        parts, grad_b = [a[:0]], torch.zeros_like(b) if needs_b else None
        for rows in _blocks(len(a), len(b)):
            weighted = 2 * grad_kernel[rows] * (a[rows] @ b.mH)
            if needs_a:
                parts.append(weighted @ b)
            if grad_b is not None:
                grad_b = grad_b + weighted.mH @ a[rows]
        return torch.cat(parts) if needs_a else None, grad_b
