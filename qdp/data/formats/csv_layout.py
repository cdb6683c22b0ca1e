"""Where the table starts in a CSV file, and what its columns are called.

DuckDB finds the separator. Its own guesses at titles and headers can drop rows of data, so those
are made here, under one rule: a line is passed over only if it cannot be a row of the table.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

import duckdb
from fsspec.implementations.memory import MemoryFileSystem

from qdp.data.columns import fold
from qdp.data.errors import DataError
from qdp.data.formats.csv_cells import is_number, is_word, shows_decimal_comma

_SAMPLE_RECORDS = 200
_MAX_TITLE_RECORDS = 30
_WHOLE_PAIR = re.compile(r"[-+]?\d+,\d+")


@dataclass(frozen=True)
class Record:
    """The trimmed cells of a line that is not blank. Lines count from 1."""

    cells: list[str]
    first_line: int
    last_line: int

    @property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next(i for i in range(len(self.cells), 0, -1) if self.cells[i - 1])


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None
    width: int
    # The most cells in a sampled line: spreadsheets pad lines with empty ones.
    padded_width: int
    lines_before_data: int


def connect() -> duckdb.DuckDBPyConnection:
    """A private database that starts no thread and writes no file."""
    return duckdb.connect(config={"threads": 1, "temp_directory": ""})


def records(text: str, separator: str) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 0
    for cells in reader:
        if any(trimmed := [cell.strip() for cell in cells]):
            yield Record(trimmed, line + 1, reader.line_num)
        line = reader.line_num


def find_layout(name: str, head: str, wanted: set[str]) -> tuple[Layout, list[Record]]:
    """The layout of a file that starts with `head`, and its first rows of data.

    `wanted` are the column names that the caller asked for.
    """
    separator = _find_separator(head)
    sample = [*islice(records(head, separator), _SAMPLE_RECORDS)]
    if not sample:
        return Layout(separator, None, 0, 0, 0), []
    padded_width = max(len(record.cells) for record in sample)
    start = _find_header(sample, wanted)
    if start is not None:
        header, rows = sample[start], sample[start + 1 :]
        # np.savetxt starts its header with "# ".
        names = [header.cells[0].removeprefix("# "), *header.cells[1 : header.extent]]
        return Layout(separator, names, len(names), padded_width, header.last_line), rows
    titles = _count_titles(sample)
    rows = sample[titles:]
    if titles and separator == "," and all(_WHOLE_PAIR.fullmatch(",".join(r.cells)) for r in rows):
        raise DataError(
            f"{name}: line {rows[0].first_line} may be two whole numbers under a title, or one "
            "number with a decimal comma under a header. Name both columns, or use decimal points."
        )
    _warn_of_numbered_header(name, rows)
    # A last column that is empty in every row is a trailing separator.
    width = min(len(rows[0].cells), max(record.extent for record in rows))
    return Layout(separator, None, width, padded_width, rows[0].first_line - 1), rows


def _find_separator(head: str) -> str:
    # The end of the sample, since a title need not follow the table's dialect.
    lines = [line for line in head.split("\n", _SAMPLE_RECORDS)[:_SAMPLE_RECORDS] if line.strip()]
    lines = lines[len(lines) // 2 :] if len(lines) > 2 else lines
    # One line with no separator would make DuckDB settle for a single column.
    lines = [line for line in lines if re.search(r"[,;\t|]", line)]
    if not lines:
        return ","
    # To DuckDB, 1,5;2,0 is three cells split by commas.
    for separator in ";\t|":
        between_numbers = re.compile(rf"\d,\d+ *[{separator}]|[{separator}] *[-+]?\d+,\d")
        if any(between_numbers.search(line) for line in lines) and all(
            separator in re.sub(r'"[^"]*"', "", line) for line in lines[-2:]
        ):
            return separator
    memory = _PrivateMemory()
    memory.pipe("/head", "\n".join(lines).encode())
    with connect() as database:
        database.register_filesystem(memory)
        found = database.sql(
            "select Delimiter from sniff_csv('memory:///head', header = false, comment = '', "
            "all_varchar = true, null_padding = true, ignore_errors = true, strict_mode = false, "
            f"max_line_size = {4 * len(head) + 64})"
        ).fetchall()
    return str(found[0][0])


class _PrivateMemory(MemoryFileSystem):
    """fsspec's memory file system, without the store that all its instances share."""

    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self.store: dict[str, object] = {}
        self.pseudo_dirs = [""]


def _find_header(sample: list[Record], wanted: set[str]) -> int | None:
    """The first line of names that spans the table, if only shorter lines of words come before."""
    numeric = [record for record in sample if any(map(is_number, record.cells))]
    usual = Counter(record.extent for record in numeric or sample).most_common(1)[0][0]
    best = None
    for index, record in enumerate(sample[:_MAX_TITLE_RECORDS]):
        words = [cell for cell in record.cells if is_word(cell)]
        is_named = any(fold(word) in wanted for word in words)
        # "NA,NA,cat" above "1,2,dog" has no number either, but its one word stands above a word.
        names_a_number = not numeric or any(
            is_word(cell) and not is_word(below)
            for cell, below in zip_longest(record.cells, numeric[-1].cells, fillvalue="")
        )
        is_names = is_named or (words and names_a_number and not any(map(is_number, record.cells)))
        if is_names and (record.extent >= usual or (is_named and record.extent > 1)):
            return index
        if is_names and record.extent > 1:
            best = index  # Too short for the rows below: they will be reported as too wide.
        elif not is_word(record.cells[0]) or record.extent >= usual:
            break
    return best


def _count_titles(sample: list[Record]) -> int:
    """Lines of one phrase each, above a table that has no header."""
    last = sample[-1]
    for index, record in enumerate(sample):
        is_phrase = record.extent == 1 < last.extent and is_word(record.cells[0])
        # "cat,," above "dog,1,2" is a row with nulls.
        if not is_phrase or (len(record.cells) > 1 and is_word(last.cells[0])):
            return index
    return 0


def _warn_of_numbered_header(name: str, rows: list[Record]) -> None:
    numbers = [cell for cell in rows[0].cells if is_number(cell)]
    below = [cell for record in rows[1:3] for cell in record.cells]
    is_count = len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]
    if is_count and any(is_number(c) and ("." in c or shows_decimal_comma(c)) for c in below):
        warnings.warn(
            f"{name}: line {rows[0].first_line} counts 0, 1, … as pandas' default header does, "
            "but is read as data. If it is a header, save the file with header=False.",
            stacklevel=2,
        )
