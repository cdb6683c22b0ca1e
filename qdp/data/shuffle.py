"""Shuffling more rows than memory holds.

A buffer that slides along a file cannot mix one that is sorted by label. So the rows are cut into
short runs, the runs of all files are permuted, and each window of them is read and then permuted
row by row. Files that cannot be read at random are first copied to an unnamed temporary file.
"""

import errno
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO

import numpy as np

from qdp.data.file_set import FileSet
from qdp.data.formats.raw import read_rows_at
from qdp.data.row_block import RowBlock, concatenate, rows_per_block

WINDOW_BYTES = 64 << 20
_RUNS_PER_WINDOW = 4096
# Bounds the permutation of the runs to 32 MiB: past 64 GiB of rows, the runs grow longer instead.
_MAX_RUNS = 1 << 22

_RowBlocks = Generator[RowBlock, None, None]


def shuffled(file_set: FileSet, blocks: Iterator[RowBlock], rng: np.random.Generator) -> _RowBlocks:
    """All the rows in random order. `blocks` is read only if they must be read in order."""
    # A row also costs its origin and its place in the permutation.
    window = max(1, WINDOW_BYTES // (file_set.row_bytes + 16))
    if all(reader.is_seekable for reader in file_set.readers):
        counts = [reader.num_rows or 0 for reader in file_set.readers]
        yield from _mixed(counts, file_set.read_rows_at, window, rng)
        return
    held, count = [], 0
    for block in blocks:
        held.append(block)
        count += len(block)
        if count > window:
            break
    else:
        yield from _permuted(held, rng)
        return
    record = np.dtype(
        [
            ("origin", np.int64),
            ("label", file_set.label_dtype, file_set.label_shape),
            ("row", file_set.dtype, (file_set.width,)),
        ]
    )
    has_labels = held[0].labels is not None
    with tempfile.TemporaryFile() as spill:
        count = _write(spill, record, held)
        held.clear()
        count += _write(spill, record, blocks)

        def read(_: int, rows: np.ndarray) -> RowBlock:
            records = read_rows_at(spill, 0, record, rows)
            return RowBlock(
                records["row"], records["label"] if has_labels else None, records["origin"]
            )

        yield from _mixed([count], read, window, rng)


def _write(spill: IO[bytes], record: np.dtype, blocks: Iterable[RowBlock]) -> int:
    count = 0
    for block in blocks:
        records = np.zeros(len(block), record)
        records["origin"], records["row"] = block.origin_array(), block.rows
        if block.labels is not None:
            records["label"] = block.labels
        try:
            spill.write(records.view(np.uint8).data)
            spill.flush()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"{tempfile.gettempdir()} has no room for the copy of the rows that shuffling "
                "needs. Set TMPDIR to a larger disk, or store the data as .npy, which needs none",
            ) from None
        count += len(block)
    return count


def _mixed(
    counts: list[int],
    read: Callable[[int, np.ndarray], RowBlock],
    window: int,
    rng: np.random.Generator,
) -> _RowBlocks:
    """Shuffle files of `counts` rows, given `read(file, rising rows)`."""
    ends = np.cumsum(counts)
    total = int(ends[-1])
    length = min(window, max(1, window // _RUNS_PER_WINDOW, total // _MAX_RUNS))
    starts = rng.permutation(np.arange(0, total, length))
    # Equal windows: a short last one would hold few runs, and so be badly mixed.
    for chosen in np.array_split(starts, min(len(starts), -(-total // window))):
        rows = (np.sort(chosen)[:, None] + np.arange(length)).ravel()
        by_file = np.split(rows, np.searchsorted(rows, ends))[:-1]
        parts = [
            read(number, own - (ends[number] - counts[number]))
            for number, own in enumerate(by_file)
            if len(own)
        ]
        yield from _permuted(parts, rng)


def _permuted(parts: list[RowBlock], rng: np.random.Generator) -> _RowBlocks:
    """Empties `parts`, so that a window is freed before the next is read."""
    whole = concatenate(parts)
    parts.clear()
    whole = RowBlock(whole.rows, whole.labels, whole.origin_array())
    order = rng.permutation(len(whole))
    step = rows_per_block(whole.rows[0].nbytes)
    for start in range(0, len(order), step):
        yield whole.take(order[start : start + step])
