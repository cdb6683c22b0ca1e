"""Unitaries from their generators, in a plain training step on the CPU.

For a few small matrices, `matrix_exp` and its gradient take longer than a circuit's kernels. One
eigendecomposition serves for both.
"""

from typing import Any

import numpy as np
import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from qdp.frameworks.torch.levels import is_watched

_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor


def unitaries(exponents: torch.Tensor) -> torch.Tensor:
    """exp of each matrix in a stack of skew-Hermitian ones."""
    if has_torch_function_unary(exponents):  # qdp's tracer must record this as one call.
        return handle_torch_function(unitaries, (exponents,), exponents)  # type: ignore[no-any-return]
    is_plain = exponents.is_cpu and not (is_watched() or _is_legacy_batched(exponents))
    if is_plain and np.isfinite(exponents.numpy(force=True)).all():
        return _Exponential.apply(exponents)  # type: ignore[no-any-return,no-untyped-call]
    return torch.linalg.matrix_exp(exponents)  # type: ignore[no-any-return]


class _Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, exponents: torch.Tensor) -> torch.Tensor:
        levels, vectors = np.linalg.eigh(-1j * exponents.numpy(force=True))
        inverse = vectors.conj().swapaxes(-1, -2)
        ctx.save_for_backward(exponents)
        ctx.parts = levels, vectors, inverse
        return torch.from_numpy((vectors * np.exp(1j * levels)[..., None, :]) @ inverse)

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> Any:
        if torch.is_grad_enabled() or is_watched() or _is_legacy_batched(cotangent):
            # The corner of exp [[X†, G], [0, X†]], which has derivatives of its own.
            (exponents,), side = ctx.saved_tensors, cotangent.shape[-1]
            top = torch.cat([exponents.mH, cotangent], -1)
            bottom = torch.cat([torch.zeros_like(exponents), exponents.mH], -1)
            return torch.linalg.matrix_exp(torch.cat([top, bottom], -2))[..., :side, side:]
        levels, vectors, inverse = ctx.parts
        rows, columns = levels[..., :, None] / 2, levels[..., None, :] / 2
        # exp's divided differences, in a form that holds where two levels meet.
        slopes = np.exp(-1j * (rows + columns)) * np.sinc((rows - columns) / np.pi)
        turned = inverse @ cotangent.numpy(force=True) @ vectors
        return torch.from_numpy(vectors @ (turned * slopes) @ inverse)
