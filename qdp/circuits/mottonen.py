"""Möttönen's unitary, whose first column is a given state ψ, applied in the framework.

It is a tree of RYs, and then a phase for each amplitude. Where an amplitude is zero those angles
have no slope, though ψ has one. So they hold that amplitude at zero and prepare φ, and a last
factor R turns φ into ψ. R is the identity, and only its derivatives count.

The `factors` are, along the last axis: the tree's cosines and sines, the phases, and the a, b, c
and d of R = 1 + ab† + cd†. The unitary is linear in each number, so with shots each can be shifted.
"""

from typing import Any

import numpy as np

from qdp.engine.framework import Framework


def factors_of(xp: Framework, vectors: Any) -> Any:
    """The vectors may have any norm, and a batch axis."""
    library, batch = xp.library, tuple(vectors.shape[:-1])
    states = xp.cast(vectors, np.dtype(complex))
    dtype = xp.dtype_of(states)
    real = np.finfo(dtype).dtype
    states = states / xp.sqrt(xp.squares(states).sum(-1))[..., None]
    # The slopes divide by the square of a square.
    is_zero = xp.detach(xp.squares(states)) < float(np.finfo(real).tiny) ** 0.5
    held = xp.where(is_zero, xp.cast(library.angle(xp.detach(vectors)), real), 0)
    phases = library.exp(1j * (library.angle(xp.where(is_zero, 1, states)) + held))
    squares = xp.where(is_zero, 0, xp.squares(states))
    squares = squares / squares.sum(-1)[..., None]

    near, turns = phases * _root(xp, squares), list[Any]()
    while squares.shape[-1] > 1:
        pairs = squares.reshape((*batch, squares.shape[-1] // 2, 2))
        squares = pairs.sum(-1)
        is_empty = xp.detach(squares) == 0
        total = xp.where(is_empty, 1, squares)
        cosines = _root(xp, xp.where(is_empty, 1, pairs[..., 0]) / total)
        turns = [cosines, _root(xp, pairs[..., 1] / total), *turns]

    # R is the reflection along φ, and then that along ψ + φ.
    both = states + near
    mirror = both / (xp.conj(both) * near).sum(-1)[..., None]
    parts = [*turns, phases, 2 * (states - mirror), near, -mirror, states - near]
    return xp.concatenate([xp.cast(part, dtype) for part in parts], -1)


def apply_factors(xp: Framework, rows: Any, factors: Any, is_adjoint: bool) -> Any:
    """`rows` are (batch, the other wires, the unitary's wires)."""
    size = int(rows.shape[-1])
    levels = [1 << level for level in range(size.bit_length() - 1)]
    widths = [width for width in levels for _ in range(2)] + [size] * 5
    *turns, phases, a, b, c, d = xp.split(factors[..., None, :], widths)
    tree = list(zip(turns[::2], turns[1::2], strict=True))
    if is_adjoint:
        rows = (rows + _outer(xp, b, a, rows) + _outer(xp, d, c, rows)) * xp.conj(phases)
        tree = [(cosines, -sines) for cosines, sines in reversed(tree)]
    for cosines, sines in tree:
        count = int(cosines.shape[-1])
        halves = rows.reshape((*rows.shape[:-1], count, 2, size // (2 * count)))
        low, high = halves[..., 0, :], halves[..., 1, :]
        cos, sin = cosines[..., None], sines[..., None]
        rows = xp.stack([cos * low - sin * high, sin * low + cos * high], -2).reshape(rows.shape)
    if is_adjoint:
        return rows
    rows = rows * phases
    return rows + _outer(xp, a, b, rows) + _outer(xp, c, d, rows)


def _outer(xp: Framework, ket: Any, bra: Any, rows: Any) -> Any:
    return ket * (xp.conj(bra) * rows).sum(-1)[..., None]


def _root(xp: Framework, squares: Any) -> Any:
    """With no slope at zero."""
    is_zero = xp.detach(squares) == 0
    return xp.where(is_zero, 0, xp.sqrt(xp.where(is_zero, 1, squares)))
