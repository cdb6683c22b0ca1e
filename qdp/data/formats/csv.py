"""CSV and TSV.

DuckDB splits the text into cells, one stretch of lines at a time, so that its buffers stay small
and no path of the user's reaches a query or DuckDB's own globbing. Every cell arrives as text and
is converted here, so no type is guessed from a sample.
"""

import csv
import io
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp.data.columns import Columns, Selection
from qdp.data.errors import LABEL_REMEDY, NULL_REMEDY, TEXT_REMEDY, DataError, damaged
from qdp.data.files import File
from qdp.data.formats import csv_cells
from qdp.data.formats.csv_layout import Record, connect, find_layout, records
from qdp.data.formats.reader import TEXT, Chunk, Labels, Reader

STRETCH_CHARACTERS = 2 << 20
_HEAD_CHARACTERS = 1 << 18
# DuckDB's cost per column of a query, in time and memory, makes wider tables impractical.
MAX_COLUMNS = 16_500


@dataclass(frozen=True)
class _Stretch:
    """Whole lines of the file, and the rows and lines that came before them."""

    text: str
    first_row: int
    lines_before: int


class CsvReader(Reader):
    dtype = np.dtype(np.float64)

    def __init__(self, file: File, selection: Selection) -> None:
        self.file, self._fill_nulls = file, selection.fill_nulls
        with self._open() as stream:
            head = _read_lines(stream, _HEAD_CHARACTERS) + "".join(islice(stream, 4))
            if "\0" in head:
                raise DataError(f"{file.name} holds NUL bytes. Save it as plain UTF-8 text.")
            if max(head.count(mark, 0, head.find("\n")) for mark in ",;\t|") >= MAX_COLUMNS:
                raise DataError(
                    f"{file.name} has more than {MAX_COLUMNS} columns, the limit for CSV. Save it "
                    "as .npy, or as Parquet with a list column."
                )
            self._layout, sample = find_layout(file.name, head, selection.names)
        if not sample:
            self.num_rows = 0
            return
        header = self._layout.names
        self.positions, self._label = Columns(file.name, self._layout.width, header).choose(
            selection
        )
        self._features = self.positions
        self.names = header and [header[i] for i in self._features]
        self.width = len(self._features)
        if selection.features is None and self.names and "" in self.names:
            raise DataError(
                f"{file.name}: column {self._features[self.names.index('')]} has no name, so it "
                "may be a saved row index. Name it, or choose the columns with features=."
            )
        self._check_sample(sample)
        if self._label is not None:
            self.label_dtype = self._find_label_dtype(self._label)

    def _check_sample(self, sample: list[Record]) -> None:
        rows = [record.cells for record in sample if len(record.cells) >= self._layout.width]
        used = [*self._features, *([] if self._label is None else [self._label])]
        self._decimal_comma = any(
            csv_cells.shows_decimal_comma(row[i]) for row in rows for i in used if "," in row[i]
        )
        for i in self._features:
            if len(rows) > 1 and all(
                csv_cells.is_word(row[i]) and " " not in row[i] for row in rows
            ):
                raise DataError(
                    f"{self.file.name}: column {self._column(i)} holds text, such as "
                    f"{rows[0][i]!r:.40} in row 0, not numbers. {TEXT_REMEDY}"
                )

    def chunks(self) -> Generator[Chunk, None, None]:
        with closing(self._cells()) as stretches:
            for stretch, columns in stretches:
                yield self._rows(stretch, columns), self._labels(stretch, columns)

    def text_labels(self) -> Generator[pa.Array, None, None]:
        with closing(self._cells()) as stretches:
            for stretch, columns in stretches:
                yield self._labels(stretch, columns)

    def _find_label_dtype(self, label: int) -> np.dtype:
        """From the whole column: the first fraction or word may come at any row."""
        is_whole, has_numbers = True, False
        with closing(self._cells()) as stretches:
            for stretch, columns in stretches:
                values, is_null, is_bad = csv_cells.parse(columns[label], self._decimal_comma)
                has_numbers |= not (is_null | is_bad).all()
                if is_bad.any():
                    row = int(is_bad.argmax())
                    cell = columns[label][row].as_py()
                    if csv_cells.is_number(cell):
                        raise self._bad_cell(stretch, row, label, cell)
                    if has_numbers:
                        warnings.warn(
                            f"{self._place(stretch, row)} has the label {cell!r:.40} among "
                            "numbers, so all labels are read as the names of classes.",
                            stacklevel=2,
                        )
                    return TEXT
                is_whole &= bool(((values == np.rint(values)) & (abs(values) <= 2**53)).all())
        return np.dtype(np.int64 if is_whole else np.float64)

    def _rows(self, stretch: _Stretch, columns: Sequence[pa.Array]) -> np.ndarray:
        cells = pa.concat_arrays([columns[i] for i in self._features])
        values, is_null, is_bad = (
            flat.reshape(self.width, -1).T for flat in csv_cells.parse(cells, self._decimal_comma)
        )
        is_fault = is_bad if self._fill_nulls else is_bad | is_null
        if is_fault.any():
            row, feature = divmod(int(is_fault.argmax()), self.width)
            column = self._features[feature]
            raise self._bad_cell(stretch, row, column, columns[column][row].as_py())
        return values.copy()

    def _labels(self, stretch: _Stretch, columns: Sequence[pa.Array]) -> Labels:
        if self._label is None:
            return None
        cells = columns[self._label]
        if self.label_dtype is TEXT:
            # "None" and "NA" are fair names for a class.
            labels = cells.cast(pa.large_string())
            is_null = np.asarray(pc.is_in(cells, pa.array(["", "#N/A"])))
        else:
            labels, is_null, _ = csv_cells.parse(cells, self._decimal_comma)
        if is_null.any():
            row = int(is_null.argmax())
            raise self._bad_cell(stretch, row, self._label, cells[row].as_py())
        return labels

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.file.open() as stream:
                text = io.TextIOWrapper(stream, encoding="utf-8-sig")
                try:
                    yield text
                finally:
                    text.detach()  # Closing the stream is its file system's business.
        except (duckdb.Error, csv.Error) as error:
            raise damaged(self.file.name, str(error).splitlines()[0]) from None

    def _cells(self) -> Generator[tuple[_Stretch, list[pa.Array]], None, None]:
        """Each stretch with its columns of trimmed cells, without the blank lines."""
        row, line = 0, self._layout.lines_before_data
        with self._open() as stream, connect() as database:
            for _ in range(line):
                stream.readline()
            while text := _read_lines(stream, STRETCH_CHARACTERS):
                stretch = _Stretch(text, row, line)
                line += text.count("\n")
                columns = self._split(database, stretch)
                if len(columns[0]):
                    yield stretch, columns
                    row += len(columns[0])

    def _split(self, database: duckdb.DuckDBPyConnection, stretch: _Stretch) -> list[pa.Array]:
        width, count = self._layout.width, self._layout.padded_width + 1
        # The blank first line keeps DuckDB from taking the data for a byte-order mark or a dialect.
        data = f"\n{stretch.text}".encode()
        try:
            table = database.read_csv(
                io.BytesIO(data),
                auto_detect=False,
                header=False,
                columns={f"c{i}": "VARCHAR" for i in range(count)},
                delimiter=self._layout.separator,
                quotechar='"',
                escapechar='"',
                comment="",
                # No cell is null, so that a null marks a line that ended early.
                na_values=["\0"],
                null_padding=True,
                parallel=False,
                max_line_size=len(data) + 64,
                buffer_size=len(data) + 64,
            ).to_arrow_table()
        except duckdb.Error:
            raise self._malformed(stretch) from None
        chunks = [chunk for column in table for chunk in column.chunks]
        cells = pc.utf8_trim_whitespace(pa.concat_arrays(chunks or [pa.array([], pa.string())]))
        lengths = np.asarray(pc.binary_length(cells).fill_null(-1)).reshape(count, len(table))
        is_row = (lengths > 0).any(axis=0)
        if (is_row & (lengths[width - 1] < 0)).any() or (lengths[width:] > 0).any():
            raise self._malformed(stretch)
        if not is_row.all():
            cells = cells.filter(np.tile(is_row, count))
        rows = int(is_row.sum())
        return [cells.slice(i * rows, rows) for i in range(width)]

    def _malformed(self, stretch: _Stretch) -> DataError:
        """Find the line that DuckDB refused, or padded."""
        layout = self._layout
        for row, record in enumerate(records(stretch.text, layout.separator)):
            count = len(record.cells)
            if count < layout.width or record.extent > layout.width or count > layout.padded_width:
                remedy = "Give every row the same length"
                if record.last_line > record.first_line:
                    remedy = "Close the quote that opens there"
                elif layout.separator == "," and count > layout.width:
                    remedy += ", and write no number with a decimal comma"
                return DataError(
                    f"{self._place(stretch, row)} has {count} cell(s), but the "
                    f"{'header' if layout.names else 'first row'} has {layout.width}. {remedy}."
                )
        lines = stretch.text.split("\n")
        suspects = [i for i, line in enumerate(lines) if line.count('"') % 2]
        line = suspects[0] if suspects else next((i for i, x in enumerate(lines) if '"' in x), 0)
        return DataError(
            f"{self.file.name} has a stray or unclosed quote at or after line "
            f"{stretch.lines_before + line + 1}. Close it, or double a quote inside a cell."
        )

    def _bad_cell(self, stretch: _Stretch, row: int, column: int, cell: str) -> DataError:
        place, name = self._place(stretch, row), self._column(column)
        if cell.lower() in csv_cells.NULL_WORDS:
            remedy = LABEL_REMEDY if column == self._label else NULL_REMEDY
            shown = f"the null {cell!r}" if cell else "an empty cell"
            return DataError(f"{place} has {shown} in column {name}. {remedy}")
        why = csv_cells.why_not_a_number(cell, self._decimal_comma)
        return DataError(f"{place} holds {cell!r:.40} in column {name}, {why}")

    def _place(self, stretch: _Stretch, row: int) -> str:
        place = f"{self.file.name}: row {stretch.first_row + row}"
        for record in islice(records(stretch.text, self._layout.separator), row, row + 1):
            place += f" (line {stretch.lines_before + record.first_line})"
        return place

    def _column(self, position: int) -> str:
        return repr(self._layout.names[position]) if self._layout.names else str(position)


def _read_lines(stream: TextIO, size: int) -> str:
    """About `size` characters, up to the end of a line that is not inside a quoted cell."""
    parts = [stream.read(size), stream.readline()]
    quotes = sum(part.count('"') for part in parts)
    # A lone quote, as in 5", never closes; so look only so far for its partner.
    while quotes % 2 and len(parts) < 1000 and (line := stream.readline()):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts)
