"""Parquet, page by page, so that a row group may be of any size."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from qdp.data.files import File
from qdp.data.formats.arrow_table import ArrowReader, Batches
from qdp.data.request import Request

# Each open column holds a page and a dictionary, up to some 3 MiB together. A large row group of
# many columns is therefore read a band of them at a time.
LARGE_GROUP_BYTES = 64 << 20
_MANY_COLUMNS = 48
_BAND_COLUMNS = 16


class ParquetReader(ArrowReader):
    def __init__(self, file: File, request: Request) -> None:
        self.file = file
        with self._open() as parquet:
            schema, num_rows = parquet.schema_arrow, parquet.metadata.num_rows
        super().__init__(file, request, schema, num_rows)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with pa.OSFile(self.file.path) if self.file.mappable_path else self.file.open() as stream:
            # With pre_buffer, or with no buffer_size, Arrow reads a whole column chunk at once.
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
            )

    def batches(self, columns: list[str], step: int) -> Batches:
        with self._open() as parquet:
            groups, is_wide = range(parquet.num_row_groups), len(columns) > _MANY_COLUMNS
            sizes = (parquet.metadata.row_group(group).total_byte_size for group in groups)
            if is_wide and max(sizes) > LARGE_GROUP_BYTES:
                for group in groups:
                    yield from _in_bands(parquet, group, columns, step)
            else:
                yield from parquet.iter_batches(step, columns=columns, use_threads=len(columns) > 1)


def _in_bands(parquet: pq.ParquetFile, group: int, columns: list[str], step: int) -> Batches:
    """Decode each band of columns to a temporary file, then join the bands batch by batch."""
    with tempfile.TemporaryFile() as spill:
        bands: list[list[int]] = []
        for first in range(0, len(columns), _BAND_COLUMNS):
            bands.append([])
            for batch in parquet.iter_batches(step, [group], columns[first:][:_BAND_COLUMNS]):
                bands[-1].append(spill.tell())
                with pa.ipc.new_stream(spill, batch.schema) as writer:
                    writer.write_batch(batch)
        for offsets in zip(*bands, strict=True):
            arrays: dict[str, pa.Array] = {}
            for offset in offsets:
                spill.seek(offset)
                batch = pa.ipc.open_stream(spill).read_next_batch()
                arrays.update(zip(batch.schema.names, batch.columns, strict=True))
            yield pa.record_batch(arrays)
