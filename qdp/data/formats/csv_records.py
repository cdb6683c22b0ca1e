"""Lines of text split into cells, by Python's `csv`."""

import csv
import re
from collections.abc import Iterable, Iterator

from qdp.data.errors import DataError
from qdp.data.request import WHITESPACE

# It also bounds the memory that an unclosed quote can take.
_MAX_CELL_CHARACTERS = 1 << 24


def records(
    name: str, lines: Iterable[str], separator: str, skipped: int = 0, strict: bool = True
) -> Iterator[tuple[int, list[str], int]]:
    """For each record that is not blank: its first line, from 1, its cells, and their length."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    if separator == WHITESPACE:
        lines, separator = (line.replace("\t", " ").strip() + "\n" for line in lines), " "
    else:
        # A strict reader refuses the spaces that people put after a quoted cell.
        quoted = re.compile(rf'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')
        lines = (quoted.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            if length := len("".join(cells).strip()):
                yield line, cells, length
            line = skipped + reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"{name} has a stray or unclosed quote at or after line {line}, or a cell of over "
            f"{_MAX_CELL_CHARACTERS:,} characters. Close it, or double a quote inside a cell."
        ) from None
