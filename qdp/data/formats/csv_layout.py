"""How a text file separates its cells, where its rows start, and what its columns are called.

A line is passed over only if it cannot be a row.
"""

import re
from collections import Counter
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple, TextIO

from qdp.data.errors import DataError
from qdp.data.formats.csv_cells import is_number, is_word
from qdp.data.formats.csv_records import records
from qdp.data.request import WHITESPACE, Request, fold

_HEAD_CHARACTERS, _SAMPLE_ROWS, _MAX_TITLES = 1 << 18, 200, 30
_WHOLE_PAIR = re.compile(r"[-+]?\d+,\d+")

Cells = list[str]


class CsvLayout(NamedTuple):
    separator: str
    names: Cells | None
    width: int
    lines_before_data: int
    first_rows: list[Cells]


def find_layout(name: str, stream: TextIO, request: Request) -> CsvLayout:
    head = [*stream.readlines(_HEAD_CHARACTERS), *islice(stream, 5)]
    if any("\0" in line for line in head):
        raise DataError(f"{name} holds NUL bytes. Save it as plain UTF-8 text, or pass format=.")
    separator = request.separator or _find_separator(name, head)
    rows, lines, empty_lines = list[Cells](), list[int](), list[int]()
    for line, cells, length in records(name, chain(head, stream), separator, strict=False):
        if not length:
            empty_lines += [line] if len(rows) <= _MAX_TITLES else []
            continue
        if len(rows) >= (_SAMPLE_ROWS if line <= len(head) else 5):
            break
        rows.append([cell.strip() for cell in cells])
        lines.append(line)
    if not rows:
        return CsvLayout(separator, None, 0, 0, [])
    if separator == WHITESPACE:
        _join_titles(rows, request.header is False)
    start, names = _count_titles(rows), None
    header = None if request.header is False else _find_header(rows, request.names)
    if header is not None or request.header:
        header = start if header is None else header
        # np.savetxt starts its header with "# ".
        names = [rows[header][0].removeprefix("# "), *rows[header][1 : _extent(rows[header])]]
        start = header + 1
    elif (
        start
        and (request.separator, request.header, separator) == (None, None, ",")
        and all(_WHOLE_PAIR.fullmatch(",".join(row)) for row in rows[start:])
    ):
        raise DataError(
            f"{name}: line {lines[start]} may be two whole numbers under a title, or one number "
            'with a decimal comma. For the first pass header=False; for the other, separator=";".'
        )
    if not (rows := rows[start:]):
        return CsvLayout(separator, names, 0, 0, [])
    # A last column that is empty in every row is a trailing separator.
    width = len(names) if names else min(len(rows[0]), max(map(_extent, rows)))
    # A lone column may begin with missing values.
    first = min([lines[start], *(n for n in empty_lines if not start or n > lines[start - 1])])
    return CsvLayout(separator, names, width, first - 1, rows)


def _extent(row: Cells) -> int:
    """The number of cells, without the empty ones at the end."""
    return next(i for i in range(len(row), 0, -1) if row[i - 1])


def _find_separator(name: str, head: list[str]) -> str:
    lines = [*islice(filter(str.strip, head), _SAMPLE_ROWS)]
    # Go by the end of the sample, since a title need not follow the table's dialect.
    later = lines[len(lines) // 2 :]
    for mark in ";\t|":
        by_decimal_comma = re.compile(rf"\d,\d+ *[{mark}]|[{mark}] *[-+]?\d+,\d")
        if any(map(by_decimal_comma.search, later)) and all(
            mark in re.sub(r'"[^"]*"', "", line) for line in lines[-2:]
        ):
            return mark

    def score(mark: str) -> tuple[bool, int, int]:
        """Whether every late row has a value, how many rows in a run it splits, and the values."""
        rows = [cells for _, cells, length in records(name, lines, mark, strict=False) if length]
        values = [sum(not is_word(c.strip()) for c in row[:99]) for row in rows[len(rows) // 2 :]]
        return all(values), len([*takewhile(lambda row: len(row) > 1, rows[::-1])]), sum(values)

    (has_values, _, count), best = max(((score(m), m) for m in ",;\t|"), key=lambda pair: pair[0])
    return WHITESPACE if not has_values and score(WHITESPACE)[2] > count else best


def _join_titles(rows: list[Cells], has_no_header: bool) -> None:
    """Spaces split a title too. Make one cell again of each line that cannot be part of a table."""
    last = rows[-1]
    for index, row in enumerate(rows[:-1]):
        is_comment, is_names = row[0].startswith("#"), not any(map(is_number, row))
        row = rows[index] = row[1:] if row[0] == "#" and row[1:] else row
        if not is_comment and not (is_word(row[0]) and (is_names or not is_word(last[0]))):
            return
        can_be_header = not (has_no_header or rows[index + 1][0].startswith("#"))
        if len(row) == len(last) and (can_be_header if is_names else not is_comment):
            return
        # R names every column but the row numbers, which must not be taken for a feature.
        is_from_r = is_names and len(row) == len(last) - 1 and rows[index + 1][0] == "1"
        if is_from_r and len(row) > 1 and not (is_comment or has_no_header):
            return
        rows[index] = ["title"]


def _find_header(rows: list[Cells], wanted: set[str]) -> int | None:
    """The first line of names that spans the table, if only shorter lines of words come before."""
    numeric = [row for row in rows if any(map(is_number, row))]
    usual = Counter(map(_extent, numeric or rows)).most_common(1)[0][0]
    best = None
    for index, row in enumerate(rows[:_MAX_TITLES]):
        words, extent = [cell for cell in row if is_word(cell)], _extent(row)
        is_named = any(fold(word) in wanted for word in words)
        # "NA,NA,cat" above "1,2,dog" has no number either, but its one word stands above a word.
        names_a_number = not numeric or any(
            is_word(cell) and not is_word(below)
            for cell, below in zip_longest(row, numeric[-1], fillvalue="")
        )
        is_names = is_named or (words and names_a_number and not any(map(is_number, row)))
        if is_names and (extent >= usual or (is_named and extent > 1)):
            return index
        if is_names and extent > 1:
            best = index  # Too short for the rows below: they will be reported as too wide.
        elif not is_word(row[0]) or extent >= usual:
            break
    return best


def _count_titles(rows: list[Cells]) -> int:
    """Lines of one phrase each, above a table that has no header."""
    for index, row in enumerate(rows):
        is_phrase = _extent(row) == 1 < _extent(rows[-1]) and is_word(row[0])
        # "cat,," above "dog,1,2" is a row with nulls.
        if not is_phrase or (len(row) > 1 and is_word(rows[-1][0])):
            return index
    return 0
