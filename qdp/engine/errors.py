"""Saying what is wrong with a row that a kernel has flagged."""

from typing import NamedTuple

import numpy as np

Row = int | tuple[int, ...]


class BadRowError(ValueError):
    """A row that has no state. Callers that split a batch renumber it with `at`."""

    def __init__(self, row: Row, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} {self.problem}"

    def at(self, row: Row) -> "BadRowError":
        return BadRowError(row, self.problem)

    def within(self, shape: tuple[int, ...]) -> "BadRowError":
        """With the last index spelled out, for a batch of this shape that was flattened."""
        if len(shape) < 2:
            return self
        *outer, flat = self.row if isinstance(self.row, tuple) else [self.row]
        return self.at((*outer, *map(int, np.unravel_index(flat, shape))))


class Wording(NamedTuple):
    """What to say of a row of zeros, and of an angle that is not finite."""

    zero_remedy: str = "Drop it, or add a constant feature."
    angle_problem: str = (
        "gives a gate an angle that is NaN or infinite. Replace the value, or drop the row."
    )

    def of_features(self, features: np.ndarray) -> str:
        for column in np.flatnonzero(~np.isfinite(features))[:1]:
            kind = "NaN" if np.isnan(features[column]) else "infinity"
            return f"holds {kind} in column {column}. Replace the value, or drop the row."
        return f"is all zeros, so it has no direction to encode. {self.zero_remedy}"

    def of_unseen(self, has_features: bool, has_angles: bool) -> str:
        """For where the values cannot be looked at."""
        if not has_features:
            return self.angle_problem
        angles = ", or gives a gate such an angle" * has_angles
        return f"is all zeros, or holds NaN or infinity{angles}. Replace it, or drop the row."
