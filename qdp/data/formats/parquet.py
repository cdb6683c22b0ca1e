"""Parquet, page by page, so that a row group may be of any size."""

import tempfile
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from qdp.data.columns import Selection
from qdp.data.files import File
from qdp.data.formats.arrow_table import ArrowReader, Batches
from qdp.data.prefetch import Prefetch

# Each open column holds a page and a dictionary, up to some 3 MiB together. A large row group of
# many columns is therefore read a band of them at a time.
LARGE_GROUP_BYTES = 64 << 20
_MANY_COLUMNS = 48
_BAND_COLUMNS = 16
# Arrow decodes columns in parallel, but not row groups. With few columns we do that ourselves.
SPAN_BYTES = 16 << 20
_FEW_COLUMNS = 4
_SPANS_AT_ONCE = 2
# In quarter blocks: with whole ones, what Arrow's allocator retains varies widely from run to run.
_BATCHES_AHEAD = 12
# The allocator's idle memory creeps up with the file. Releasing it more often costs speed.
_SPANS_PER_RELEASE = 4


class ParquetReader(ArrowReader):
    def __init__(self, file: File, selection: Selection) -> None:
        self.file = file
        with self._open() as parquet:
            schema, num_rows = parquet.schema_arrow, parquet.metadata.num_rows
        super().__init__(file, selection, schema, num_rows)

    @contextmanager
    def _open(self, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        with pa.OSFile(self.file.path) if self.file.is_mappable else self.file.open() as stream:
            # With pre_buffer, or with no buffer_size, Arrow reads a whole column chunk at once.
            yield pq.ParquetFile(
                stream,
                metadata=metadata,
                pre_buffer=False,
                buffer_size=1 << 16,
                page_checksum_verification=True,
            )

    def first_values(self, column: str) -> Generator[pa.Array, None, None]:
        with self._open() as parquet:
            for batch in parquet.iter_batches(4, columns=[column], use_threads=False):
                yield batch[column]

    def batches(self, columns: list[str], step: int) -> Batches:
        with self._open() as parquet:
            metadata = parquet.metadata
            sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
            # Some file systems hand every opener the same stream, which threads cannot share.
            if len(columns) <= _FEW_COLUMNS and self.file.is_mappable:
                yield from self._in_parallel(metadata, _spans(sizes), columns, -(-step // 4))
                return
            for span in _spans(sizes):
                if len(columns) > _MANY_COLUMNS and sizes[span[0]] > LARGE_GROUP_BYTES:
                    yield from _in_bands(parquet, span, columns, step)
                else:
                    yield from parquet.iter_batches(step, span, columns)

    def _in_parallel(
        self, metadata: pq.FileMetaData, spans: list[list[int]], columns: list[str], step: int
    ) -> Batches:
        def decode(span: list[int], _: object) -> Batches:
            with self._open(metadata) as parquet:
                yield from parquet.iter_batches(step, span, columns, use_threads=False)

        waiting = deque(spans)
        running: deque[Prefetch[pa.RecordBatch]] = deque()
        try:
            while waiting or running:
                while waiting and len(running) < _SPANS_AT_ONCE:
                    running.append(Prefetch(partial(decode, waiting.popleft()), _BATCHES_AHEAD))
                with closing(running.popleft()) as batches:
                    yield from batches
                if len(waiting) % _SPANS_PER_RELEASE == 1:
                    pa.default_memory_pool().release_unused()
        finally:
            for batches in running:
                batches.close()


def _spans(sizes: list[int]) -> list[list[int]]:
    """Neighbouring row groups, joined while they are small."""
    spans: list[list[int]] = []
    total = 0
    for group, size in enumerate(sizes):
        if not spans or total + size > SPAN_BYTES:
            spans.append([])
            total = 0
        spans[-1].append(group)
        total += size
    return spans


def _in_bands(parquet: pq.ParquetFile, span: list[int], columns: list[str], step: int) -> Batches:
    """Decode each band of columns to a temporary file, then join the bands batch by batch."""
    with tempfile.TemporaryFile() as spill:
        bands = []
        for first in range(0, len(columns), _BAND_COLUMNS):
            offsets = []
            for batch in parquet.iter_batches(step, span, columns[first : first + _BAND_COLUMNS]):
                sink = pa.BufferOutputStream()
                with pa.ipc.new_stream(sink, batch.schema) as writer:
                    writer.write_batch(batch)
                offsets.append((spill.tell(), spill.write(sink.getvalue())))
            bands.append(offsets)
        for pieces in zip(*bands, strict=True):
            arrays, names = [], []
            for offset, size in pieces:
                spill.seek(offset)
                batch = pa.ipc.open_stream(spill.read(size)).read_next_batch()
                arrays += batch.columns
                names += batch.schema.names
            yield pa.RecordBatch.from_arrays(arrays, names)
