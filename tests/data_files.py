"""Writing one table in each format that qdp reads."""

import gzip
import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from qdp.data import StateLoader


def _columns(rows, labels):
    return pa.table({**{f"x{i}": c.copy() for i, c in enumerate(rows.T)}, "y": labels})


def _lists(rows, labels, fixed=False):
    column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return pa.table(
        {"x": column if fixed else column.cast(pa.list_(column.type.value_type)), "y": labels}
    )


def _ipc(new, table, stream, **options):
    with new(stream, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=37)


def _text(rows, labels, stream, separator):
    header = separator.join([*(f"x{i}" for i in range(rows.shape[1])), "y"])
    np.savetxt(stream, np.c_[rows, labels], "%.9g", separator, header=header, comments="")


def _joined(rows, labels):
    return np.c_[rows, labels].astype(rows.dtype)


def _idx(rows, labels, stream):
    array = _joined(rows, labels).astype(">f4")
    stream.write(b"\0\0\x0d\x02" + np.array(array.shape, ">u4").tobytes() + array.tobytes())


def _tensors(rows, labels):
    return {"x": torch.tensor(rows), "y": torch.tensor(labels)}


# The label is the last column of each.
WRITERS = {
    "columns.parquet": lambda x, y, f: pq.write_table(_columns(x, y), f, row_group_size=37),
    "list.parquet": lambda x, y, f: pq.write_table(_lists(x, y), f, row_group_size=37),
    "fixed.parquet": lambda x, y, f: pq.write_table(_lists(x, y, fixed=True), f),
    "list.arrow": lambda x, y, f: _ipc(pa.ipc.new_file, _lists(x, y), f),
    "columns.feather": lambda x, y, f: _ipc(pa.ipc.new_file, _columns(x, y), f, compression="lz4"),
    "fixed.arrows": lambda x, y, f: _ipc(pa.ipc.new_stream, _lists(x, y, fixed=True), f),
    "table.csv": lambda x, y, f: _text(x, y, f, ","),
    "TABLE.TSV.GZ": lambda x, y, f: _text(x, y, f, "\t"),
    "array.npy": lambda x, y, f: np.save(f, _joined(x, y)),
    "fortran.npy": lambda x, y, f: np.save(f, np.asfortranarray(_joined(x, y))),
    "fortran.npy.gz": lambda x, y, f: np.save(f, np.asfortranarray(_joined(x, y))),
    "named.npz": lambda x, y, f: np.savez_compressed(f, x=x, y=y),
    "dict.pt": lambda x, y, f: torch.save(_tensors(x, y), f),
    "legacy.pt": lambda x, y, f: torch.save(
        tuple(_tensors(x, y).values()), f, _use_new_zipfile_serialization=False
    ),
    "rows-idx2-float": _idx,
    "rows-idx2-float.gz": _idx,
}


def sample(count=100, width=3):
    """Rows that are exact in float32 and in text, labelled with their own row numbers."""
    rows = np.random.default_rng(0).integers(1, 400, (count, width)).astype(np.float32) / 4
    return rows, np.arange(count)


def _torch_reads_its_legacy_format():
    stream = io.BytesIO()
    WRITERS["legacy.pt"](*sample(1), stream)
    try:
        return bool(torch.load(io.BytesIO(stream.getvalue()), weights_only=True))
    except pickle.UnpicklingError:
        return False


# The formats that this install can read.
READABLE = [name for name in WRITERS if name != "legacy.pt" or _torch_reads_its_legacy_format()]


def content(name, rows, labels):
    stream = io.BytesIO()
    WRITERS[name](rows, labels, stream)
    return gzip.compress(stream.getvalue()) if name.lower().endswith(".gz") else stream.getvalue()


def write(folder, name, rows, labels):
    (folder / name).write_bytes(content(name, rows, labels))
    return folder / name


def gather(loader):
    """The batches joined: an array, or an array and its labels."""
    batches = list(loader)
    if isinstance(batches[0], tuple):
        return tuple(torch.cat(part).numpy() for part in zip(*batches, strict=True))
    return torch.cat(batches).numpy()


def raw(source, **options):
    return gather(StateLoader(source, encode=False, **options))


def unit(rows, size):
    """Amplitude encoding, worked out apart from qdp."""
    padded = np.pad(np.asarray(rows, float), ((0, 0), (0, size - np.shape(rows)[1])))
    return padded / np.linalg.norm(padded, axis=1, keepdims=True)


def use_small_blocks(monkeypatch):
    """Make a hundred rows take every path that a file larger than memory does."""
    monkeypatch.setattr("qdp.data.row_block.BLOCK_BYTES", 700)
    monkeypatch.setattr("qdp.data.encoder.PIECE_BYTES", 500)
    monkeypatch.setattr("qdp.data.shuffle.WINDOW_BYTES", 1500)
    monkeypatch.setattr("qdp.data.formats.csv.SHEET_CHARACTERS", 600)
