"""Whether two libraries computed the same thing, to within single precision or shot noise."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# Of the largest value. A wrong gate or a missing term is off by about 1.
TOLERANCE = 1e-3
MOST_STANDARD_ERRORS = 6


def relative_gap(ours: ArrayLike, theirs: ArrayLike) -> float:
    """The largest difference, as a fraction of the largest value; infinite for NaN."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return float("inf")
    # Values that cancel to nearly 0 keep the rounding errors of their terms.
    return float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-2))


def standard_errors(ours: Sequence[Any], theirs: Any) -> float:
    """How far their one draw is from the mean of ours, at most, in our standard deviations. Each
    draw is a loss and a gradient."""
    *draws, other = (np.append(*pair) for pair in (*ours, theirs))
    gaps = np.abs(other - np.mean(draws, 0)) / np.maximum(np.std(draws, 0, ddof=1), 1e-12)
    return float(np.nan_to_num(gaps, nan=np.inf).max())
