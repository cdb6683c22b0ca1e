"""An array stored as plain bytes after a header: the body of .npy, .npz and IDX files."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import IO

import numpy as np

from qdp.data.errors import damaged, reading

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass
class RawArray:
    """`open` gives a stream whose values start at `offset`; `path` is set if it can be mapped."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    open: Opener
    offset: int
    path: str | None = None
    is_fortran: bool = False

    def __post_init__(self) -> None:
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if any(size < 0 for size in self.shape):
            raise damaged(self.name, f"its header gives the shape {self.shape}")
        if self.path and not self.dtype.hasobject:
            self._check_size(self.path)

    def _check_size(self, path: str) -> None:
        expected = math.prod(self.shape) * self.dtype.itemsize
        found = os.path.getsize(path) - self.offset
        if found != expected:
            raise damaged(self.name, f"shape {self.shape} takes {expected} bytes, not {found}")

    @property
    def is_seekable(self) -> bool:
        return self.path is not None and not self.is_fortran

    def slices(self, step: int) -> Generator[np.ndarray, None, None]:
        spans = (
            (start, min(step, self.shape[0] - start)) for start in range(0, self.shape[0], step)
        )
        with reading(self.name), self.open() as stream:
            if self.is_fortran:
                yield from self._gathered(stream, spans)
            elif self.path:
                # Touching a mapping beyond the end of a file that has since shrunk is fatal.
                self._check_size(self.path)
                yield from (self._mapped(stream, *span) for span in spans)
            else:
                stream.seek(self.offset)
                for _, count in spans:
                    yield _filled(stream, np.empty((count, *self.shape[1:]), self.dtype))
                # Reading to the end also makes gzip and zip verify their checksums.
                if stream.read(1):
                    raise damaged(self.name, f"there is more data than shape {self.shape} takes")

    def take(self, rows: np.ndarray) -> np.ndarray:
        row = np.dtype([("row", self.dtype, self.shape[1:])])
        with reading(self.name), self.open() as stream:
            return read_rows_at(stream, self.offset, row, rows)["row"]

    def _mapped(self, stream: IO[bytes], start: int, count: int) -> np.ndarray:
        """A mapping for each slice: mapped pages count as resident until they are unmapped."""
        begin = self.offset + start * self._row_bytes
        lead = begin % mmap.ALLOCATIONGRANULARITY
        size, offset = lead + count * self._row_bytes, begin - lead
        mapping = mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        return np.frombuffer(mapping, self.dtype, offset=lead).reshape(count, *self.shape[1:])

    def _gathered(
        self, stream: IO[bytes], spans: Iterator[tuple[int, int]]
    ) -> Iterator[np.ndarray]:
        """Fortran order, as a DataFrame's values have: each feature is one run of the file."""
        with ExitStack() as stack:
            if not self.path:
                # Seeking backwards in a compressed stream would decompress it again each time.
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream = copy
            for start, count in spans:
                columns = np.empty((math.prod(self.shape[1:]), count), self.dtype)
                for index, part in enumerate([columns] if count == self.shape[0] else columns):
                    stream.seek(self.offset + (index * self.shape[0] + start) * self.dtype.itemsize)
                    _filled(stream, part)
                yield np.ascontiguousarray(columns.reshape(*self.shape[:0:-1], count).T)


def read_rows_at(stream: IO[bytes], offset: int, row: np.dtype, rows: np.ndarray) -> np.ndarray:
    """The records of dtype `row` at the rising indices `rows`, with one read for each run."""
    records = np.empty(len(rows), row)
    breaks = (np.flatnonzero(np.diff(rows) != 1) + 1).tolist()
    for start, stop in zip([0, *breaks], [*breaks, len(rows)], strict=True):
        stream.seek(offset + int(rows[start]) * row.itemsize)
        _filled(stream, records[start:stop])
    return records


def _filled(stream: IO[bytes], array: np.ndarray) -> np.ndarray:
    target = array.reshape(-1).view(np.uint8).data
    if stream.readinto(target) != len(target):  # type: ignore[attr-defined]
        raise EOFError("it ends before its last row")
    return array
