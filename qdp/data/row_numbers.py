"""Refusing to take a column of row numbers for a feature, when no `features` were chosen.

Such a column can take most of a state's norm, and in a sorted file it gives the label away.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qdp.data.errors import DataError

# As pandas, R and spreadsheets name one. "PassengerId" and "user_id" count, but not "acid".
_NAME = re.compile(
    r"(?i:|#|id|idx|index|unnamed: ?\d+|\.\.\.1|level_0|__index_level_\d+__|(s|sl|sr)[. _]*no\.?"
    r"|row[ ._]?(id|names?|no\.?|num|number)|no\.|.*[ ._-]id)|.*[a-z](Id|ID)"
)
# Fewer values could count up by chance.
_FEWEST_ROWS = 10
_REMEDY = "Choose the columns with features=, which may include this one."


def require_no_row_names(
    file_name: str, names: Sequence[str], positions: Sequence[int], hint: str = ""
) -> None:
    for position, name in zip(positions, names, strict=True):
        if _NAME.fullmatch(name.strip()) and (len(names) > 1 or not name):
            column = (
                f"column {name!r} is named as an id" if name else f"column {position} has no name"
            )
            raise DataError(
                f"{file_name}: {column}, so it may be a saved row index. {_REMEDY}{hint}"
            )


def require_no_counting(file_name: str, rows: np.ndarray, name_of: Callable[[int], str]) -> None:
    """`rows` are a file's first."""
    if len(rows) < _FEWEST_ROWS or rows.shape[1] < 2 or rows.dtype.kind not in "iuf":
        return
    for feature in np.flatnonzero((rows[1] - rows[0] == 1) & (rows[0] % 1 == 0)):
        if (np.diff(rows[:, feature]) == 1).all():
            raise DataError(
                f"{file_name}: column {name_of(int(feature))} counts {rows[0, feature]:.0f}, "
                f"{rows[1, feature]:.0f}, …, so it may be a saved row index. {_REMEDY}"
            )
