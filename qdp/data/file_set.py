"""Many files as one table of rows, all of one width and dtype, with labels as numbers."""

import re
import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from qdp.backends.memory import require_memory
from qdp.data.errors import EXACT_BELOW, LABEL_REMEDY, LONG_LABEL, DataError, listing, reading
from qdp.data.files import Source, find_files
from qdp.data.formats import open_reader, open_readers
from qdp.data.formats.reader import TEXT, LabelledRows, Reader
from qdp.data.request import Request, fold
from qdp.data.row_block import RowBlock, concatenate
from qdp.data.row_numbers import require_no_counting
from qdp.engine.errors import BadRowError

# A row's origin is its file's number above these bits, and its row in that file below.
_ROW_BITS = 40
_CPU = torch.device("cpu")


class FileSet:
    """Holds no file open: each pass over `blocks` opens and closes its own."""

    def __init__(self, source: Source, request: Request) -> None:
        self.files = find_files(source, request.format)
        readers = [r for r in open_readers(self.files, request) if r.num_rows != 0]
        if not readers:
            others = ", nor does any other file" if len(self.files) > 1 else ""
            raise DataError(f"{self.files[0].name} holds no rows of data{others}. Check the path.")
        first = readers[0]
        self.readers = [_aligned(reader, first, request) for reader in readers]
        self.width, self._is_choosing = first.width, request.features is None
        self.dtype = np.result_type(*{reader.dtype for reader in readers})
        self.label_shape = () if first.label_width == 1 else (first.label_width,)
        self.label_dtype = _label_dtype(readers)
        self.classes = self._find_classes() if first.label_dtype is TEXT else None
        self._class_array = pa.array(self.classes or [], pa.large_string())
        self.row_bytes = self.width * self.dtype.itemsize + 8 * first.label_width
        require_memory(
            self.row_bytes, _CPU, f"One row of {first.file.name}", "Choose fewer features."
        )
        counts = [reader.num_rows for reader in readers if reader.num_rows is not None]
        self.num_rows = sum(counts) if len(counts) == len(readers) else None

    @cached_property
    def counted_rows(self) -> int:
        """The number of rows, at the price of a pass where the format does not state it."""
        return sum(map(len, self.blocks())) if self.num_rows is None else self.num_rows

    def blocks(self) -> Generator[RowBlock, None, None]:
        """Every row, in order."""
        for number, reader in enumerate(self.readers):
            start = first = number << _ROW_BITS
            with reading(reader.file.name), closing(reader.chunks()) as chunks:
                for chunk in chunks:
                    if start == first and self._is_choosing and reader.is_table:
                        require_no_counting(reader.file.name, chunk[0], reader.name_of)
                    stop = start + len(chunk[0])
                    yield self._block(chunk, range(start, stop))
                    start = stop
            if reader.num_rows not in (None, start - first):
                raise DataError(
                    f"{reader.file.name} should hold {reader.num_rows} rows, but gave "
                    f"{start - first}. It is corrupt, or has changed since it was opened."
                )

    def read_rows_at(self, number: int, rows: np.ndarray) -> RowBlock:
        """The given rows, in rising order, of a file whose reader `is_seekable`."""
        reader = self.readers[number]
        with reading(reader.file.name):
            return self._block(reader.take(rows), rows + (number << _ROW_BITS))

    def place(self, origin: int) -> str:
        number, row = divmod(int(origin), 1 << _ROW_BITS)
        return f"{self.readers[number].file.name}: row {row}"

    def locate(self, error: BadRowError, origins: range | np.ndarray) -> DataError:
        """The encoder's complaint about a row of a block, in terms of the file that held it."""
        origin = int(origins[np.ravel(error.row)[0]])
        reader = self.readers[origin >> _ROW_BITS]
        problem = re.sub(
            r"(?<=in column )\d+", lambda match: reader.name_of(int(match[0])), error.problem
        )
        return DataError(f"{self.place(origin)} {problem}")

    def _block(self, chunk: LabelledRows, origins: range | np.ndarray) -> RowBlock:
        rows, labels = chunk
        if isinstance(labels, pa.Array):
            labels = pc.index_in(labels, self._class_array).to_numpy(zero_copy_only=False)
        if labels is not None:
            if labels.dtype.kind == "f" and np.isnan(labels).any():
                row = np.argwhere(np.isnan(labels))[0, 0]
                raise DataError(f"{self.place(origins[row])} has no label. {LABEL_REMEDY}")
            if labels.dtype.kind in "iu" and labels.dtype != self.label_dtype:
                most = 1 << 63 if self.label_dtype.kind == "i" else EXACT_BELOW
                if (is_long := (labels >= most) | (labels <= -most)).any():
                    raise DataError(
                        f"{self.place(origins[np.argwhere(is_long)[0, 0]])} {LONG_LABEL}"
                    )
            labels = labels.reshape(len(rows), *self.label_shape).astype(self.label_dtype)
        return RowBlock(rows.astype(self.dtype, copy=False), labels, origins)

    def _find_classes(self) -> list[str]:
        classes: set[str] = set()
        for reader in self.readers:
            with reading(reader.file.name), closing(reader.chunks(labels_only=True)) as chunks:
                for _, labels in chunks:
                    classes.update(pc.unique(labels).drop_null().to_pylist())
        spellings: dict[str, str] = {}
        for name in sorted(classes):
            # Not merged: in a set of letters, "a" and "A" are rightly two classes.
            if (other := spellings.setdefault(fold(name).rstrip("."), name)) != name:
                warnings.warn(
                    f"{self.files[0].name}: the labels {other!a} and {name!a} are read as two "
                    "classes. If they are one, spell them the same way.",
                    stacklevel=2,
                )
                break
        return sorted(classes)


def _aligned(reader: Reader, first: Reader, request: Request) -> Reader:
    """`reader`, with its features in the order of the first file's; an error if they differ."""
    if reader.names and first.names and len(first.names) > 1:
        ours, theirs = [*map(fold, reader.names)], [*map(fold, first.names)]
        is_by_position = request.features is not None and not request.names
        if ours != theirs and sorted(ours) == sorted(theirs):
            return open_reader(reader.file, replace(request, features=tuple(first.names)))
        if ours != theirs and not is_by_position:
            raise DataError(
                f"{reader.file.name} and {first.file.name} differ in the column(s) "
                f"{listing(sorted({*ours} ^ {*theirs}))}. Choose the shared ones with features=."
            )
    for what, own, expected in (
        ("features", reader.width, first.width),
        ("label value(s)", reader.label_width, first.label_width),
    ):
        if own != expected:
            raise DataError(
                f"{reader.file.name} has {own} {what} a row, but {first.file.name} has "
                f"{expected}. Load them apart, or make them match."
            )
    if (reader.label_dtype is TEXT) != (first.label_dtype is TEXT):
        text, numbers = (reader, first) if reader.label_dtype is TEXT else (first, reader)
        raise DataError(
            f"{text.file.name} has text labels, but {numbers.file.name} has numbers. "
            "Write them the same way."
        )
    return reader


def _label_dtype(readers: list[Reader]) -> np.dtype:
    """int64, as torch's losses want class indices, unless some labels are fractions."""
    dtypes = {reader.label_dtype for reader in readers if reader.label_dtype is not None}
    return np.result_type(*dtypes) if any(d.kind in "fc" for d in dtypes) else np.dtype(np.int64)


def read_rows(source: Source) -> np.ndarray:
    """All the rows of `source`, as one 2-D array that the caller owns."""
    file_set = FileSet(source, Request())
    remedy = "Stream it with qdp.data.StateLoader."
    what = f"Reading all of {file_set.files[0].name}"
    with closing(file_set.blocks()) as blocks:
        if file_set.num_rows is None:
            return concatenate([*blocks]).rows
        require_memory(file_set.num_rows * file_set.row_bytes, _CPU, what, remedy)
        rows, start = np.empty((file_set.num_rows, file_set.width), file_set.dtype), 0
        for block in blocks:
            rows[start : start + len(block)] = block.rows
            start += len(block)
    return rows
