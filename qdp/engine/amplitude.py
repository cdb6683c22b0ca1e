"""The amplitude encoder, y = pad(x) / ‖pad(x)‖, as a Program, and its derivative."""

import math
from functools import lru_cache
from typing import Any

from qdp.backends.plan import Preparation
from qdp.engine.framework import Framework
from qdp.engine.program import Program, Readout


@lru_cache(maxsize=64)
def encoder_program(preparation: Preparation) -> Program:
    flips = tuple(1 << bit for bit in reversed(range(preparation.qubits)))
    return Program(preparation.qubits, preparation, (), readout=Readout(0, flips))


def cut(array: Any, size: int) -> Any:
    return array if array.shape[-1] == size else array[..., :size]


def padded(xp: Framework, array: Any, size: int) -> Any:
    if array.shape[-1] == size:
        return array
    zeros = xp.zeros((*array.shape[:-1], size - array.shape[-1]), xp.dtype_of(array))
    return xp.concatenate([array, zeros], -1)


def along_states(
    xp: Framework, rows: Any, states: Any, vector: Any, pad_with: complex, is_cut: bool
) -> Any:
    """(v − y Re⟨y, v⟩) / ‖x‖, which takes tangents forward and gradients back.

    With `is_cut`, what lies beyond the features may be left out.
    """
    features = rows.shape[-1]
    if xp.dtype_of(rows).kind != "c" and not pad_with.imag:
        states, vector, pad_with = xp.real(states), xp.real(vector), pad_with.real
    if is_cut and not pad_with:
        states, vector = cut(states, features), cut(vector, features)
    # ‖x‖ = ⟨y, x⟩ has no squares to overflow.
    norm = (xp.conj(cut(states, features)) * rows).sum(-1, keepdims=True)
    if pad_with:
        norm = norm + xp.conj(states[..., features:]).sum(-1, keepdims=True) * pad_with
    norm, along = xp.real(norm), xp.real((xp.conj(states) * vector).sum(-1, keepdims=True))
    # A zero row that was grounded is a constant.
    return (vector - states * along) / xp.where(norm == 0, math.inf, norm)
