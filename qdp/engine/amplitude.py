"""The amplitude encoder, y = pad(x) / ‖pad(x)‖, as a Program, and its derivative."""

import cmath
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.plan import Preparation
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.program import Program, Readout


def checked_padding(pad_with: Any) -> complex:
    if type(pad_with) is float and pad_with == 0:
        return 0j
    is_number = hasattr(pad_with, "__float__") or hasattr(pad_with, "__complex__")
    if isinstance(pad_with, str) or not is_number:
        raise TypeError(f"pad_with must be a number, not {pad_with!r}.")
    value = complex(pad_with)
    if not cmath.isfinite(value):
        raise ValueError(f"pad_with must be finite, not {pad_with!r}.")
    return value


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


class Start(NamedTuple):
    """From a Run's rows to its prepared states. `states` may be given, to save encoding again."""

    rows: Operand
    preparation: Preparation
    dtype: np.dtype
    encode: Callable[..., Any]

    def _spread(self, xp: Framework, rows: Any) -> Any:
        return self.rows.spread(xp, rows, self.rows.axes)

    def states(self, xp: Framework, rows: Any) -> Any:
        if self.preparation.normalize:
            return self.encode(xp, self._spread(xp, rows), self.preparation, self.dtype, None)
        return padded(xp, xp.cast(self._spread(xp, rows), self.dtype), 1 << self.preparation.qubits)

    def _along(self, xp: Framework, rows: Any, vector: Any, states: Any, is_cut: bool) -> Any:
        if not self.preparation.normalize:
            return vector
        states = self.states(xp, rows) if states is None else states
        pad_with = self.preparation.pad_with
        return _along_states(xp, self._spread(xp, rows), states, vector, pad_with, is_cut)

    def jvp(self, xp: Framework, rows: Any, tangent: Any, states: Any = None) -> Any:
        tangent = padded(xp, self._spread(xp, tangent), 1 << self.preparation.qubits)
        return xp.cast(self._along(xp, rows, tangent, states, False), self.dtype)

    def vjp(self, xp: Framework, rows: Any, cotangent: Any, states: Any = None) -> Any:
        gradient = cut(self._along(xp, rows, cotangent, states, True), self.rows.width)
        dtype = xp.dtype_of(rows)
        gradient = xp.cast(gradient if dtype.kind == "c" else xp.real(gradient), dtype)
        return self.rows.gather(gradient, self.rows.axes)


def _along_states(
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
