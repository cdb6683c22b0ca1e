"""Tables as text. Every cell arrives as text and is converted here, so no type is guessed."""

import io
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp.data.columns import Columns
from qdp.data.errors import (
    EXACT_BELOW,
    LABEL_REMEDY,
    LONG_LABEL,
    NULL_REMEDY,
    TEXT_REMEDY,
    DataError,
)
from qdp.data.files import File
from qdp.data.formats import csv_cells
from qdp.data.formats.csv_header import doubt_about
from qdp.data.formats.csv_layout import find_layout
from qdp.data.formats.csv_records import records
from qdp.data.formats.reader import TEXT, LabelledRows, Labels, Reader
from qdp.data.request import Request
from qdp.data.row_numbers import require_no_row_names

SHEET_CHARACTERS = 1 << 20
_HEADER_REMEDY = "If that line is a header, pass header=True"
_TABS_REMEDY = ' If tabs only line the columns up, pass separator="whitespace".'


class _Sheet(NamedTuple):
    """The trimmed cells of some rows, a row after another, and the line on which each starts."""

    cells: pa.Array
    lines: list[int]
    first_row: int

    def columns(self, positions: Sequence[int]) -> pa.Array:
        starts = np.arange(0, len(self.cells), len(self.cells) // len(self.lines))
        return self.cells.take((starts[:, None] + positions).ravel())


class CsvReader(Reader):
    dtype = np.dtype(np.float64)

    def __init__(self, file: File, request: Request) -> None:
        self.file, self._fill_nulls = file, request.nulls == "zero"
        with self._open() as stream:
            self._layout = layout = find_layout(file.name, stream, request)
        if not layout.first_rows:
            self.num_rows = 0
            return
        extra = {name: value for name, value in file.partition if name not in (layout.names or ())}
        self._folder_cells = [value.cast(pa.string()).as_py() or "" for value in extra.values()]
        self._names = layout.names and [*layout.names, *extra]
        columns = Columns(file.name, layout.width + len(extra), self._names)
        self.positions, self._label = columns.choose(request)
        self._features, self.width = self.positions, len(self.positions)
        self.names = self._names and [self._names[i] for i in self._features]
        self._tabs_remedy = _TABS_REMEDY if layout.separator == "\t" else ""
        if request.features is None and self.names:
            require_no_row_names(file.name, self.names, self._features, self._tabs_remedy)
        rows = [
            row[: layout.width] + self._folder_cells
            for row in layout.first_rows
            if len(row) >= layout.width
        ]
        if request.header is None and not layout.names and len(rows) > 1:
            self._require_no_header(rows)
        for i in self._features if len(rows) > 1 else ():
            if all(csv_cells.is_word(row[i]) and " " not in row[i] for row in rows):
                raise DataError(
                    f"{file.name}: column {self._column(i)} holds text, such as "
                    f"{rows[0][i]!r:.40} in row 0, not numbers. {TEXT_REMEDY}"
                )
        used = [*self._features, *([] if self._label is None else [self._label])]
        self._decimal_comma = any(csv_cells.shows_decimal_comma(r[i]) for r in rows for i in used)
        if self._label is not None:
            self.label_dtype = self._find_label_dtype(self._label)
        layout.first_rows.clear()

    def _require_no_header(self, rows: list[list[str]]) -> None:
        if doubt := doubt_about(rows, self._features, self._label):
            index = ", and leave out the row index with features=" if not rows[0][0] else ""
            raise DataError(
                f"{self.file.name}: the first row {doubt}. {_HEADER_REMEDY}{index}; if not, "
                "header=False."
            )

    def chunks(self, labels_only: bool = False) -> Generator[LabelledRows, None, None]:
        with closing(self._sheets()) as sheets:
            for sheet in sheets:
                yield np.empty(0) if labels_only else self._rows(sheet), self._labels(sheet)

    def _find_label_dtype(self, label: int) -> np.dtype:
        """From the whole column: the first fraction or word may come at any row."""
        is_whole, has_numbers, too_long = True, False, None
        with closing(self._sheets()) as sheets:
            for sheet in sheets:
                cells = sheet.columns([label])
                values, is_null, is_bad = csv_cells.parse(cells, self._decimal_comma)
                has_numbers |= not (is_null | is_bad).all()
                # As a label, "?" names a class.
                if (is_name := is_bad | np.asarray(pc.equal(cells, "?"))).any():
                    row = int(is_name.argmax())
                    if csv_cells.is_number(cell := cells[row].as_py()):
                        raise self._bad_cell(sheet, row, label)
                    if has_numbers:
                        warnings.warn(
                            f"{self._place(sheet, row)} has the label {cell!r:.40} among "
                            "numbers, so all labels are read as the names of classes.",
                            stacklevel=2,
                        )
                    return TEXT
                is_whole &= bool(((values == np.rint(values)) & (abs(values) < EXACT_BELOW)).all())
                for row in np.flatnonzero(abs(values) >= EXACT_BELOW).tolist():
                    if not too_long and cells[row].as_py().lstrip("+-").isdecimal():
                        too_long = self._place(sheet, row)
        if too_long:
            raise DataError(f"{too_long} {LONG_LABEL}")
        return np.dtype(np.int64 if is_whole else np.float64)

    def _rows(self, sheet: _Sheet) -> np.ndarray:
        cells = sheet.columns(self._features)
        values, is_null, is_bad = csv_cells.parse(cells, self._decimal_comma)
        if (is_fault := is_bad if self._fill_nulls else is_bad | is_null).any():
            row, feature = divmod(int(is_fault.argmax()), self.width)
            raise self._bad_cell(sheet, row, self._features[feature])
        return values.reshape(-1, self.width).copy()

    def _labels(self, sheet: _Sheet) -> Labels:
        if self._label is None:
            return None
        labels = sheet.columns([self._label])
        if self.label_dtype is TEXT:
            # "None" and "NA" are fair names for a class.
            is_null = np.asarray(pc.is_in(labels, pa.array(["", "#N/A"])))
        else:
            labels, is_null, _ = csv_cells.parse(labels, self._decimal_comma)
        if is_null.any():
            raise self._bad_cell(sheet, int(is_null.argmax()), self._label)
        return labels

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with self.file.open() as stream:
            text = io.TextIOWrapper(stream, encoding="utf-8-sig")
            try:
                yield text
            finally:
                text.detach()  # Closing the stream is its file system's business.

    def _sheets(self) -> Generator[_Sheet, None, None]:
        width, skipped = self._layout.width, self._layout.lines_before_data
        separator = self._layout.separator
        cells, lines, size, first_row = list[str](), list[int](), 0, 0
        with self._open() as stream:
            rest = islice(stream, skipped, None)
            for line, row, length in records(self.file.name, rest, separator, skipped):
                if width > 1 and not length:
                    continue
                if size > SHEET_CHARACTERS:
                    yield _Sheet(csv_cells.trimmed(cells), lines, first_row)
                    cells, lines, size, first_row = [], [], 0, first_row + len(lines)
                if len(row) != width:
                    # Spreadsheets pad lines with empty cells.
                    if len(row) < width or "".join(row[width:]).strip():
                        raise self._ragged(f"row {first_row + len(lines)} (line {line})", row)
                    del row[width:]
                cells += row
                cells += self._folder_cells
                lines.append(line)
                size += length + 4 * width
        if lines:
            yield _Sheet(csv_cells.trimmed(cells), lines, first_row)

    def _ragged(self, place: str, row: list[str]) -> DataError:
        layout, remedy = self._layout, "Give every row the same length"
        if any("\n" in cell for cell in row):
            remedy = "Close the quote that opens there"
        elif layout.separator == "," and len(row) > layout.width:
            remedy += ", and write no number with a decimal comma"
        return DataError(
            f"{self.file.name}: {place} has {len(row)} cell(s), but the "
            f"{'header' if layout.names else 'first row'} has {layout.width}. {remedy}."
            + (self._tabs_remedy or f" If {layout.separator!r} is wrong, pass separator=.")
        )

    def _bad_cell(self, sheet: _Sheet, row: int, column: int) -> DataError:
        cell, name = sheet.columns([column])[row].as_py(), self._column(column)
        if cell.lower() in csv_cells.NULL_WORDS:
            remedy = LABEL_REMEDY if column == self._label else NULL_REMEDY
            shown = f"the null {cell!r}" if cell else "an empty cell"
            problem = f"has {shown} in column {name}. {remedy}{'' if cell else self._tabs_remedy}"
        else:
            why = csv_cells.why_not_a_number(cell, self._decimal_comma)
            problem = f"holds {cell!r:.40} in column {name}, {why}"
            if not (self._layout.names or sheet.first_row + row):
                problem += f" {_HEADER_REMEDY}."
        return DataError(f"{self._place(sheet, row)} {problem}")

    def _place(self, sheet: _Sheet, row: int) -> str:
        return f"{self.file.name}: row {sheet.first_row + row} (line {sheet.lines[row]})"

    def _column(self, position: int) -> str:
        return repr(self._names[position]) if self._names else str(position)
