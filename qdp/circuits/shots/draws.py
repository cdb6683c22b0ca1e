"""Drawing shots from exact probabilities, on the host, a whole batch at a time.

The outcomes of a *group* of bits are drawn together, and each of its *tallies* makes some columns
of the result from them. Bit 0 of a group is the most significant one of an outcome.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

MEAN, FREQUENCIES, BITS, VALUES = "mean", "frequencies", "bits", "values"
_BLOCK_ENTRIES = 1 << 22


class Tally(NamedTuple):
    """The MEAN of the bits' parity as a sign; their FREQUENCIES; or for each shot, the BITS
    themselves or the one of `numbers` that they pick, its VALUES."""

    kind: str
    group: int
    bits: tuple[int, ...]
    numbers: np.ndarray | None = None

    def width(self, shots: int) -> int:
        widths = {MEAN: 1, FREQUENCIES: 1 << len(self.bits), BITS: shots * len(self.bits)}
        return widths.get(self.kind, shots)


class Draws(NamedTuple):
    group_bits: tuple[int, ...]
    tallies: tuple[Tally, ...]
    shots: tuple[int, ...]  # Each number gets its own draws, and the tallies' columns in turn.
    negligible: float  # The rounding, shared among a group's outcomes, that is no chance at all.
    # How far the probabilities' sum may be from 1. With None it may be anything, and multiplies the
    # columns. Those are then linear in the probabilities, as a shift rule needs.
    tolerance: float | None
    gives_sum: bool = False  # As a last column.

    @property
    def widths(self) -> list[int]:
        widths = [tally.width(shots) for shots in self.shots for tally in self.tallies]
        return widths + [1] * self.gives_sum

    def __call__(self, probabilities: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The groups' probabilities lie side by side. A row that holds NaN gives NaN."""
        is_bad = ~np.isfinite(probabilities).all(1)
        if is_bad.any() and any(tally.kind == BITS for tally in self.tallies):
            raise ValueError(
                f"row {is_bad.argmax()} has probabilities that are NaN, so it has no samples. "
                "Look for NaN in the inputs and the weights."
            )
        ends = list(accumulate(1 << bits for bits in self.group_bits))[:-1]
        parts = np.split(probabilities, ends, 1)
        groups, sums = zip(*(self._normalised(part, is_bad) for part in parts), strict=True)
        columns: list[np.ndarray] = []
        for shots in self.shots:
            found: dict[int, np.ndarray] = {}
            for group, chances in enumerate(groups):
                own = {n: tally for n, tally in enumerate(self.tallies) if tally.group == group}
                counts = generator.multinomial(shots, chances)
                found.update(_tallied(own, counts, shots, generator))
            columns += (found[number] for number in range(len(self.tallies)))
        columns += [np.ones((len(is_bad), 1))] * self.gives_sum
        result = np.concatenate(columns, 1, dtype=float)
        if self.tolerance is None:
            result *= sums[0][:, None]
        result[is_bad] = np.nan
        return result

    def _normalised(self, probabilities: np.ndarray, is_bad: np.ndarray) -> tuple[Any, Any]:
        """Chances that sum to 1, and the sums that the probabilities had."""
        chances, outcomes = probabilities.astype(float), probabilities.shape[1]
        chances[is_bad] = 1 / outcomes
        sums = chances @ np.ones(outcomes)
        for row in np.flatnonzero(abs(sums - 1) > (self.tolerance or np.inf))[:1]:
            raise ValueError(
                f"the probabilities do not sum to 1, but to {sums[row]:.6g}, so no shots can be "
                "drawn. Use unitary matrices and normalised states."
            )
        chances[chances < abs(sums[:, None]) * (self.negligible / outcomes)] = 0
        chances[sums <= 0] = 1 / outcomes
        chances /= (chances @ np.ones(outcomes))[:, None]
        return chances, sums


def _tallied(
    tallies: dict[int, Tally], counts: np.ndarray, shots: int, generator: np.random.Generator
) -> Iterator[tuple[int, np.ndarray]]:
    (rows, size), bits = counts.shape, counts.shape[1].bit_length() - 1
    means = [number for number, tally in tallies.items() if tally.kind == MEAN]
    at_once, outcomes = max(1, _BLOCK_ENTRIES // size), None
    for first in range(0, len(means), at_once):
        block = means[first : first + at_once]
        signs = np.stack([_signs(tallies[number].bits, bits) for number in block], 1)
        yield from zip(block, (counts.astype(float) @ signs / shots).T[:, :, None], strict=True)
    for number, (kind, _, places, numbers) in tallies.items():
        if kind == FREQUENCIES:
            by_bit = counts.reshape(rows, *[2] * bits)
            moved = np.moveaxis(by_bit, np.add(places, 1), range(1, 1 + len(places)))
            yield number, moved.reshape(rows, 1 << len(places), size >> len(places)).sum(2) / shots
        elif kind != MEAN:
            if outcomes is None:
                where = np.nonzero(counts)
                in_order = np.repeat(where[1], counts[where]).reshape(rows, shots)
                outcomes = generator.permuted(in_order, axis=1)
            values = outcomes[:, :, None] >> bits - 1 - np.array(places, int) & 1
            if numbers is not None:
                values = numbers[values @ (1 << np.arange(len(places))[::-1])]
            yield number, values.reshape(rows, tallies[number].width(shots))


def _signs(places: Sequence[int], bits: int) -> np.ndarray:
    signs = np.ones(1)
    for bit in reversed(range(bits)):
        signs = np.concatenate([signs, -signs if bit in places else signs])
    return signs
