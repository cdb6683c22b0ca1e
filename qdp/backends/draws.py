"""Drawing shots: the tables that the kernels read, and the method that they all follow.

A *group* is some outcomes that are drawn together, a number of times. Its probabilities become
whole *weights* of about 2**52 in all, so that their running sums are exact in any order, and an
outcome of weight 0 is never drawn. Then:

- `is_one_by_one`, each shot is a uniform number, and its outcome is found among the running sums;
- otherwise the shots are split between the two halves of the outcomes by a binomial draw, and so on
  within each half. The time then does not grow with the shots.

Random numbers come from Philox4x32-10, whose key is folded from the call's words. Its counter is
(i, j, the group's number, the row), and each result is two uniform numbers of 52 bits. For shots
2n and 2n + 1, (i, j) are the two halves of n. For a split they are the first outcome of its upper
half, and the number of the attempt. So no draw depends on which thread makes it.

A binomial draw is by inversion where its mean is small, and else by Hörmann's BTRS ("The generation
of binomial random variates", 1993).
"""

from typing import NamedTuple

import numpy as np

# A tally's columns: the MEAN of its bits' parity as a sign; their FREQUENCIES; or their COUNTS,
# each as two digits that single precision holds. Or for each shot: the BITS, or the one of the
# call's numbers that they pick, its VALUES.
MEAN, FREQUENCIES, COUNTS, BITS, VALUES = range(5)
DIGIT_BITS = 24
WEIGHT_BITS = 52
LARGEST_INVERTED_MEAN = 10
SHOTS_PER_SPLIT = 16  # A binomial draw takes about as long as this many single shots.


class Group(NamedTuple):
    """Its tallies of single shots come before `first_summed`, and the others from there on."""

    start: int  # Of its probabilities in a row.
    bits: int
    shots: int
    is_one_by_one: int
    first: int
    first_summed: int
    stop: int
    totals: int  # How many whole numbers its tallies add up.


class TallyRow(NamedTuple):
    """Its bits are those of an outcome at places[first_place : first_place + length], the most
    significant first. They are also those of `mask`."""

    kind: int
    column: int
    first_total: int
    mask: int
    first_place: int
    length: int
    first_number: int


GROUP, TALLY = (np.dtype([(name, np.int64) for name in row._fields]) for row in (Group, TallyRow))


class DrawTable(NamedTuple):
    """A group whose probabilities are not finite gives NaN, and is a bad row if `refuses_nan`. So
    does one whose sum is further from 1 than `tolerance`, which is always a bad row. With a
    `tolerance` of 0 any sum will do, and multiplies the columns."""

    groups: np.ndarray
    tallies: np.ndarray
    places: np.ndarray
    negligible: float  # The share of the sum, over all of a group's outcomes, that is no chance.
    tolerance: float
    refuses_nan: bool

    @property
    def most_outcomes(self) -> int:
        return 1 << int(self.groups["bits"].max())

    @property
    def most_totals(self) -> int:
        return int(self.groups["totals"].max())
