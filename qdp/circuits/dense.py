"""Applying a matrix to some wires in the framework, for what the kernels' gates cannot express."""

from collections.abc import Callable, Sequence
from typing import Any

from qdp.circuits.mottonen import apply_factors
from qdp.engine.builder import Controls
from qdp.engine.framework import Framework


def on_wires(
    xp: Framework, function: Callable[[Any], Any], states: Any, wires: Sequence[int]
) -> Any:
    """Apply `function` to (batch, 2**n) states viewed as (batch, the other wires, `wires`)."""
    axes, ends, shape = _moves(states, wires)
    result = function(group_wires(xp, states, wires)).reshape(shape)
    return xp.moveaxis(result, ends, axes).reshape(states.shape)


def group_wires(xp: Framework, states: Any, wires: Sequence[int]) -> Any:
    (axes, ends, shape), size = _moves(states, wires), 1 << len(wires)
    moved = states if axes == ends else xp.moveaxis(states.reshape(shape), axes, ends)
    return moved.reshape((states.shape[0], states.shape[1] // size, size))


def _moves(states: Any, wires: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    count = int(states.shape[1]).bit_length() - 1
    ends = tuple(range(count + 1 - len(wires), count + 1))
    return tuple(1 + wire for wire in wires), ends, (states.shape[0], *[2] * count)


def dagger(xp: Framework, matrices: Any) -> Any:
    return xp.conj(xp.swapaxes(matrices, -1, -2))


def apply_matrix(
    xp: Framework,
    states: Any,
    matrix: Any,
    wires: Sequence[int],
    controls: Controls = (),
    form: str = "dense",
) -> Any:
    """A dense matrix or a diagonal is shared, or has a leading batch axis; a sparse one is shared.
    It need not be unitary. For a preparation or its adjoint, `matrix` is Möttönen's factors."""
    size = 1 << len(wires)
    start = size * sum(value << bit for bit, (_, value) in enumerate(reversed(controls)))
    if form != "sparse":
        # A copy: the backward pass reads it, and the caller may have refilled it by then.
        matrix = xp.cast(matrix, xp.dtype_of(states), copy=True)

    def multiply(grouped: Any) -> Any:
        part = grouped[..., start : start + size]
        if form == "sparse":
            part = xp.sparse_product(matrix, part.reshape((-1, size)).T).T.reshape(part.shape)
        elif form == "diagonal":
            part = part * matrix[..., None, :]
        elif form in ("preparation", "adjoint preparation"):
            part = apply_factors(xp, part, matrix, form != "preparation")
        else:
            part = xp.matmul(part, xp.swapaxes(matrix, -1, -2))
        if not controls:
            return part
        return xp.concatenate([grouped[..., :start], part, grouped[..., start + size :]], -1)

    return on_wires(xp, multiply, states, [*(wire for wire, _ in controls), *wires])
