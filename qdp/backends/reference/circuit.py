"""The engine's gates and measurements in plain PyTorch, on (batch, 2**n) states.

Angles are (batch, 1) or (1, 1). A bit is (mask, inverted), as in engine/program.py.
"""

from collections.abc import Sequence

import torch


def _indices(states: torch.Tensor) -> torch.Tensor:
    return torch.arange(states.shape[1], device=states.device)


def parity(indices: torch.Tensor, mask: int) -> torch.Tensor:
    bits = indices & mask
    for shift in (16, 8, 4, 2, 1):
        bits = bits ^ (bits >> shift)
    return bits & 1


def spell(indices: torch.Tensor, bits: Sequence[tuple[int, int]]) -> torch.Tensor:
    """The number that `bits`, most significant first, spell at each index."""
    number = torch.zeros_like(indices)
    for mask, inverted in bits:
        number = 2 * number + (parity(indices, mask) ^ inverted)
    return number


def phase(
    states: torch.Tensor, sign: int, angle: torch.Tensor, controls: Sequence[tuple[int, int]]
) -> torch.Tensor:
    indices = _indices(states)
    signs = 1 - 2 * parity(indices, sign)
    shifted = states * (angle.cos() + 1j * signs * angle.sin())
    return torch.where(spell(indices, controls) == 0, shifted, states)


def dense(
    states: torch.Tensor,
    flips: Sequence[int],
    wires: Sequence[tuple[int, int]],
    entries: torch.Tensor,
    controls: Sequence[tuple[int, int]],
) -> torch.Tensor:
    """`entries` holds a matrix, row by row, for each sample or for all."""
    indices, moves = _indices(states), [0]
    for flip in reversed(flips):
        moves += [move ^ flip for move in moves]
    rows, product = spell(indices, wires), torch.zeros_like(states)
    for change, move in enumerate(moves):
        places = rows * len(moves) + (rows ^ change)
        product = product + entries[:, places] * states[:, indices ^ move]
    return torch.where(spell(indices, controls) == 0, product, states)


def rotate(
    states: torch.Tensor,
    flip: int,
    sign: int,
    angle: torch.Tensor,
    controls: Sequence[tuple[int, int]],
) -> torch.Tensor:
    indices = _indices(states)
    signs = 1 - 2 * parity(indices, sign)
    turned = angle.cos() * states - signs * angle.sin() * states[:, indices ^ flip]
    return torch.where(spell(indices, controls) == 0, turned, states)


def word(states: torch.Tensor, flip: int, sign: int, factor: float) -> torch.Tensor:
    indices = _indices(states)
    signs = 1 - 2 * parity(indices, sign)
    overlap = (states[:, indices ^ flip].conj() * signs * states).sum(dim=1, keepdim=True)
    return factor * (-overlap.imag if (flip & sign).bit_count() % 2 else overlap.real)


def marginal(states: torch.Tensor, bits: Sequence[tuple[int, int]]) -> torch.Tensor:
    weights = states.real.square() + states.imag.square()
    empty = weights.new_zeros((len(states), 1 << len(bits)))
    return empty.index_add(1, spell(_indices(states), bits), weights)


def reals(states: torch.Tensor) -> torch.Tensor:
    return torch.stack([states.real, states.imag], dim=-1).flatten(1)


def sparse(
    states: torch.Tensor,
    bits: Sequence[int],
    places: Sequence[tuple[int, int]],
    parts: torch.Tensor,
) -> torch.Tensor:
    """`parts` has a column for each place, and a row for each sample or one for all."""
    size = 1 << len(bits)
    flat = torch.tensor([row * size + column for row, column in places], device=parts.device)
    entries = parts.new_zeros((len(parts), size**2)).index_add(1, flat, parts)
    product = dense(reals(states), bits, [(bit, 0) for bit in bits], entries, ())
    return torch.complex(product[:, ::2], product[:, 1::2])


def twist(states: torch.Tensor, half: int) -> torch.Tensor:
    values = reals(states)
    indices = _indices(values)
    count = sum((indices >> half + bit & 1) * (~indices >> bit & 1) for bit in range(half))
    values = values * (1 - (count & 2))
    return torch.complex(values[:, ::2], values[:, 1::2])
