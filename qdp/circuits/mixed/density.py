"""Density matrices in the framework, and their real forms (see paulis.py)."""

import math
from collections.abc import Sequence
from typing import Any

from qdp.circuits.dense import dagger, group_wires, on_wires
from qdp.engine.framework import Framework


def outer_factors(xp: Framework, grouped: Any, is_real: bool) -> tuple[Any, Any]:
    """From states (batch, other wires, kept wires): the left and right for which leftᵀ · right is
    the real form of the density matrix on the kept wires."""
    real = xp.real(grouped)
    if is_real:
        return real, real
    imag = xp.imag(grouped)
    return xp.concatenate([real + imag, imag - real], 1), xp.concatenate([real, imag], 1)


def expectations(xp: Framework, forms: Any, left: Any, right: Any) -> Any:
    """The means (batch, observables) of a stack of real forms, or (batch,) of a single one. No
    density matrix is made."""
    batch, rest, side = right.shape
    images = xp.matmul(left.reshape((batch * rest, side)), forms)
    products = images * right.reshape((batch * rest, side))
    if rest > 1:
        products = products.reshape((*forms.shape[:-2], batch, rest * side))
    return products.sum(-1) if forms.ndim == 2 else xp.swapaxes(products.sum(-1), 0, 1)


def from_real_form(xp: Framework, forms: Any) -> Any:
    side = math.isqrt(forms.shape[-1])
    square = forms.reshape((len(forms), side, side))
    mirrored = xp.swapaxes(square, -1, -2)
    return ((square + mirrored) + 1j * (square - mirrored)) / 2


def to_real_form(xp: Framework, matrices: Any) -> Any:
    return flattened(xp.real(matrices) + xp.imag(matrices))


def flattened(matrices: Any) -> Any:
    """The matrices as states of twice the wires, of which the first half number the rows."""
    return matrices.reshape((len(matrices), matrices.shape[-1] ** 2))


def diagonals(matrices: Any) -> Any:
    """The diagonals of `flattened` matrices."""
    return matrices[..., :: math.isqrt(matrices.shape[-1]) + 1]


def _both_sides(matrices: Any, wires: Sequence[int]) -> list[int]:
    return [*wires, *(wire + int(matrices.shape[-1]).bit_length() - 1 for wire in wires)]


def reduced(xp: Framework, matrices: Any, wires: Sequence[int]) -> Any:
    """The density matrices of these wires alone, in this order."""
    side = 1 << len(wires)
    if list(wires) == list(range(len(wires))) and side == matrices.shape[-1]:
        return matrices
    grouped = group_wires(xp, flattened(matrices), _both_sides(matrices, wires))
    return diagonals(xp.swapaxes(grouped, 1, 2)).sum(-1).reshape((len(matrices), side, side))


def replaced(xp: Framework, matrices: Any, new: Any, wires: Sequence[int]) -> Any:
    """The matrices with these wires traced out, and put in the state `new`."""
    new = xp.cast(new, xp.dtype_of(matrices))
    new = ((new + dagger(xp, new)) / 2).reshape((-1, 1, 4 ** len(wires)))

    def replace(grouped: Any) -> Any:
        return diagonals(grouped).sum(-1)[..., None] * new

    found = on_wires(xp, replace, flattened(matrices), _both_sides(matrices, wires))
    return found.reshape(matrices.shape)
