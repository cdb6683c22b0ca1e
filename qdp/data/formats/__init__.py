"""The readers, one format a file, and the one place that chooses among them."""

import os
from dataclasses import replace

from qdp.data.columns import POSITION, Selection
from qdp.data.errors import DataError, reading
from qdp.data.files import File, find_files
from qdp.data.formats import idx, npy, npz, pt
from qdp.data.formats.arrays import Array, ArrayReader
from qdp.data.formats.csv import CsvReader
from qdp.data.formats.ipc import IpcReader
from qdp.data.formats.parquet import ParquetReader
from qdp.data.formats.reader import Reader

_TABLES: dict[str | None, type[CsvReader | IpcReader | ParquetReader]] = {
    "csv": CsvReader,
    "ipc": IpcReader,
    "parquet": ParquetReader,
}
_ONE_ARRAY = {"idx": idx.open_array, "npy": npy.open_array}
_NAMED_ARRAYS = {"npz": npz.open_arrays, "pt": pt.open_arrays}


def open_reader(file: File, selection: Selection) -> Reader:
    with reading(file.name):
        if file.format in _TABLES:
            return _TABLES[file.format](file, selection)
        if file.format in _NAMED_ARRAYS:
            return ArrayReader(file, _NAMED_ARRAYS[file.format](file), selection)
        return ArrayReader(file, {"": _open_array(file)}, selection)


def open_readers(files: list[File], selection: Selection) -> list[Reader]:
    """A reader for each file. Where columns have no names, a `label` in words names files."""
    label = selection.label
    if (
        not isinstance(label, str | os.PathLike)
        or POSITION.fullmatch(os.fspath(label))
        or any(file.format not in _ONE_ARRAY for file in files)
    ):
        return [open_reader(file, selection) for file in files]
    try:
        label_files = find_files(label)
    except FileNotFoundError:
        raise DataError(
            f"{files[0].name} has no column names, and {os.fspath(label)!r} is no file. Give the "
            "label's position, or the path of a file of labels."
        ) from None
    if len(label_files) != len(files):
        raise DataError(
            f"{os.fspath(label)} names {len(label_files)} file(s) of labels for {len(files)} of "
            "data. Give one for each; they pair up in order."
        )
    unlabelled = replace(selection, label=None)
    return [
        ArrayReader(file, {"": _open_array(file)}, unlabelled, _open_array(label_file))
        for file, label_file in zip(files, label_files, strict=True)
    ]


def _open_array(file: File) -> Array:
    if file.format not in _ONE_ARRAY:
        raise DataError(f"{file.name} cannot be a file of labels. Save them as .npy or IDX.")
    with reading(file.name):
        return _ONE_ARRAY[file.format](file)
