"""Whether two libraries computed the same thing, to within single precision."""

import numpy as np
from numpy.typing import ArrayLike

# Of the largest value. A wrong gate or a missing term is off by about 1.
TOLERANCE = 1e-3


def relative_gap(ours: ArrayLike, theirs: ArrayLike) -> float:
    """The largest difference, as a fraction of the largest value; infinite for NaN."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if ours.shape != theirs.shape or not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return float("inf")
    # Values that cancel to nearly 0 keep the rounding errors of their terms.
    return float(np.abs(ours - theirs).max() / max(np.abs(theirs).max(), 1e-2))
