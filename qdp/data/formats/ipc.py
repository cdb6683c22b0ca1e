"""Arrow IPC, as a file or a stream, and Feather. A local one is mapped, and read with no copy."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import feather

from qdp.data.files import File
from qdp.data.formats.arrow_table import ArrowReader, Batches
from qdp.data.request import Request

_FILE_MAGIC, _FEATHER_1_MAGIC = b"ARROW1", b"FEA1"
# Forgetting pages costs a system call, which tiny record batches should not each pay.
_RELEASE_BYTES = 4 << 20


class IpcReader(ArrowReader):
    def __init__(self, file: File, request: Request) -> None:
        self.file = file
        # The footer gives no row count, so visit each batch; of a mapped one, only its header.
        with self._open() as (schema, batches, release):
            num_rows = 0
            for batch in batches:
                num_rows += len(batch)
                release(_RELEASE_BYTES)
        super().__init__(file, request, schema, num_rows)

    @contextmanager
    def _open(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch], Callable[[int], None]]]:
        """The schema, the record batches, and a function to call with the bytes just used."""
        with self.file.open() as stream:
            magic = stream.read(len(_FILE_MAGIC))
            stream.seek(0)
            mapping = None
            if self.file.mappable_path and os.path.getsize(self.file.path):
                mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            used = 0

            def release(count: int) -> None:
                # Mapped pages count as resident. One that is needed again comes back by itself.
                nonlocal used
                used += count
                if used >= _RELEASE_BYTES and mapping and hasattr(mmap, "MADV_DONTNEED"):
                    mapping.madvise(mmap.MADV_DONTNEED)
                    used = 0

            source = stream if mapping is None else pa.py_buffer(mapping)
            batches: Iterable[pa.RecordBatch]
            if magic.startswith(_FEATHER_1_MAGIC):
                reader = feather.read_table(source if mapping is None else pa.BufferReader(source))
                batches = reader.to_batches()
            elif magic == _FILE_MAGIC:
                reader = pa.ipc.open_file(source)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(source)
            yield reader.schema, iter(batches), release

    def batches(self, columns: list[str], step: int) -> Batches:
        with self._open() as (_, batches, release):
            for batch in batches:
                batch = batch.select(columns)
                # Arrow trusts a file's offsets; following corrupt ones would crash the process.
                batch.validate(full=True)
                row_bytes = batch.nbytes // max(1, len(batch)) + 1
                for start in range(0, len(batch), step):
                    piece = batch.slice(start, step)
                    yield piece
                    release(row_bytes * len(piece))
