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
    """For each record that is not blank: its first line, from 1, its cells, and their length.

    A line that is only `""` is not blank: pandas writes a lone column's missing value so.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    if separator == WHITESPACE:
        lines, separator = (line.replace("\t", " ").strip() + "\n" for line in lines), " "
    else:
        # A strict reader refuses the spaces that people put after a quoted cell.
        quoted = re.compile(rf'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')
        lines = (quoted.sub(r"\1", line) if '" ' in line else line for line in lines)
    texts: list[str] = []  # The lines of the present record.

    def kept() -> Iterator[str]:
        for text in lines:
            texts.append(text)
            yield text

    reader = csv.reader(kept(), delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            if strict and len(texts) > 1 and _are_rows(texts, separator, len(cells)):
                raise DataError(
                    f"{name} has a quote that opens on line {line} and closes only on line "
                    f"{line + len(texts) - 1}, though both look like whole rows. Remove or double "
                    "the quotes, and put such a cell in quotes of its own."
                )
            if (length := len("".join(cells).strip())) or texts[0].strip() == '""':
                yield line, cells, length
            texts.clear()
            line = skipped + reader.line_num + 1
    except csv.Error:
        raise DataError(
            f"{name} has a stray or unclosed quote at or after line {line}, or a cell of over "
            f"{_MAX_CELL_CHARACTERS:,} characters. Close it, or double a quote inside a cell."
        ) from None


def _are_rows(texts: list[str], separator: str, width: int) -> bool:
    """Whether a record's first and last lines would each be a row, if its quotes meant nothing."""
    return width > 1 and texts[0].count(separator) == texts[-1].count(separator) == width - 1
