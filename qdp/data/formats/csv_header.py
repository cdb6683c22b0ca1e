"""Doubts about a first row of numbers, which may be a header of wavelengths, years or positions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from qdp.data.formats import csv_cells

# With fewer rows below it, a first row could stand out by chance.
_FEWEST_ROWS = 10


def doubt_about(rows: list[list[str]], features: Sequence[int], label: int | None) -> str:
    """Why the first of these rows may be a header, or nothing."""
    first = rows[0]
    numbers = [cell for cell in first if csv_cells.is_number(cell)]
    is_count = numbers == [str(i) for i in range(len(numbers))]
    if is_count and (len(numbers) > 1 or first in (["0"], ["", "0"])):
        return "counts 0, 1, … as pandas' default header does"

    has_many = len(rows) > _FEWEST_ROWS
    if label is not None and csv_cells.is_word(word := first[label]):
        others = Counter(row[label] for row in rows[1:])
        do_others_repeat = has_many and min(others.values()) > 1
        are_others_numbers = not any(map(csv_cells.is_word, others))
        if word not in others and (
            do_others_repeat or are_others_numbers or _is_an_axis(rows, features)
        ):
            return f"has the label {word!r:.40}, which no row near it has"
    elif has_many and _is_an_axis(rows, features):
        return "runs in order, and at another scale than the rows below it"
    return ""


def _is_an_axis(rows: list[list[str]], features: Sequence[int]) -> bool:
    """The first row rises or falls throughout, and is over ten times as large as all the others."""

    def values(some: list[list[str]]) -> np.ndarray:
        cells = csv_cells.trimmed([row[i].replace(",", ".") for row in some for i in features])
        return csv_cells.parse(cells, False)[0]

    first = values(rows[:1])
    with np.errstate(invalid="ignore"):
        steps = np.sign(np.diff(first))
    if not len(steps) or abs(steps.sum()) != len(steps):
        return False
    return bool(np.median(abs(first)) > 10 * abs(values(rows[1:])).max())
