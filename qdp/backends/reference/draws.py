"""Drawing shots in plain PyTorch (see backends/draws.py), a row and a group at a time."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import torch

from qdp.backends import draws as layout
from qdp.backends.draws import DrawTable, Group, TallyRow

_WORD = 0xFFFFFFFF


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[Any]:
    """Of Python's integers, or of tensors of int64."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (
            w & _WORD for w in (second >> 32 ^ b ^ low, second, first >> 32 ^ d ^ high, first)
        )
        low, high = low + 0x9E3779B9, high + 0xBB67AE85
    return [a, b, c, d]


def _uniforms(stream: Sequence[int], first: torch.Tensor, second: int) -> torch.Tensor:
    a, b, c, d = philox((first, second, *stream[2:]), stream[:2])
    return (torch.stack([a << 20 | b >> 12, c << 20 | d >> 12], -1).double() + 0.5) / 2**52


def _binomial(stream: Sequence[int], place: int, n: int, p: float) -> int:
    def log_chance(k: int) -> float:
        ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
        return ways + k * math.log(p) + (n - k) * math.log1p(-p)

    if n * p < layout.LARGEST_INVERTED_MEAN:
        chances = torch.tensor([log_chance(k) for k in range(min(n, 100))], dtype=torch.float64)
        return int((chances.exp().cumsum(0) < _uniforms(stream, torch.tensor(place), 0)[0]).sum())
    spread, attempts = math.sqrt(n * p * (1 - p)), count()
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    while True:
        u, v = _uniforms(stream, torch.tensor(place), next(attempts)).tolist()
        edge = min(u, 1 - u)
        k = math.floor((2 * a / edge + b) * (u - 0.5) + n * p + 0.5)
        height = math.log(v * (2.83 + 5.1 / b) * spread / (a / edge**2 + b))
        if 0 <= k <= n and height <= log_chance(k) - log_chance(math.floor((n + 1) * p)):
            return k


def _split(stream: Sequence[int], weights: torch.Tensor, first: int, shots: int) -> list[int]:
    if len(weights) == 1:
        return [shots]
    halves = weights.chunk(2)
    (lower, upper), middle, rarer = (int(h.sum()) for h in halves), first + len(halves[0]), 0
    if shots and lower and upper:
        rarer = _binomial(stream, middle, shots, min(lower, upper) / (lower + upper))
    above = rarer if upper <= lower else shots - rarer
    return _split(stream, halves[0], first, shots - above) + _split(
        stream, halves[1], middle, above
    )


def _columns(
    table: DrawTable, tally: TallyRow, outcomes: torch.Tensor, times: torch.Tensor, numbers: Any
) -> torch.Tensor:
    bits = outcomes[:, None] >> torch.tensor(table.places[tally.first_place :][: tally.length]) & 1
    picked = (bits << torch.arange(tally.length).flip(0)).sum(1)
    if tally.kind in (layout.BITS, layout.VALUES):
        return bits.flatten() if tally.kind == layout.BITS else numbers[tally.first_number + picked]
    if tally.kind == layout.MEAN:
        return ((1 - bits.sum(1) % 2 * 2) * times).sum(0, True).double() / times.sum()
    counts = torch.zeros(1 << tally.length, dtype=torch.int64).index_add(0, picked, times)
    if tally.kind == layout.FREQUENCIES:
        return counts.double() / times.sum()
    return torch.stack([counts >> layout.DIGIT_BITS, counts % 2**layout.DIGIT_BITS], 1).flatten()


def draw(
    table: DrawTable, chances: torch.Tensor, key: Sequence[int], numbers: Any, width: int
) -> torch.Tensor:
    """For one call, whose probabilities are finite and have a sum above 0."""
    folded, out = [0, 0], torch.empty(len(chances), width, dtype=torch.float64)
    for index, word in enumerate(key):
        folded = philox((word & _WORD, index, 0, 0), folded)[:2]
    for row in range(len(chances)):
        for number, group in enumerate(Group(*fields) for fields in table.groups.tolist()):
            own, stream = (
                chances[row, group.start :][: 1 << group.bits].double(),
                [*folded, number, row],
            )
            kept = own * (own >= own.sum() * table.negligible / len(own))
            weights = (kept * (2**layout.WEIGHT_BITS / own.abs().sum())).long()
            if group.is_one_by_one:
                points = _uniforms(stream, torch.arange(group.shots), 0).flatten()[: group.shots]
                points = (points * weights.sum()).long()
                outcomes = torch.searchsorted(weights.cumsum(0), points, right=True)
                times = torch.ones_like(outcomes)
            else:
                outcomes = torch.arange(len(own))
                times = torch.tensor(_split(stream, weights, 0, group.shots))
            for fields in table.tallies[group.first : group.stop].tolist():
                columns = _columns(table, tally := TallyRow(*fields), outcomes, times, numbers)
                columns = columns.double() * (1 if table.tolerance else own.sum())
                out[row, tally.column :][: len(columns)] = columns
    return out
