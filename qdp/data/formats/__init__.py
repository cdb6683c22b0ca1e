"""The readers, and the one place that chooses among them."""

import os
from dataclasses import replace
from typing import Any

from qdp.data.errors import DataError, reading
from qdp.data.files import File, find_files
from qdp.data.formats import headers, pt
from qdp.data.formats.arrays import ArrayReader
from qdp.data.formats.csv import CsvReader
from qdp.data.formats.ipc import IpcReader
from qdp.data.formats.parquet import ParquetReader
from qdp.data.formats.reader import Reader
from qdp.data.request import Request, is_position

_COLUMNAR: dict[str, Any] = {"csv": CsvReader, "arrow": IpcReader, "parquet": ParquetReader}
_ARRAYS = {"idx": headers.idx, "npy": headers.npy, "npz": headers.npz, "pt": pt.tensors}
_NAMELESS = ("idx", "npy")


def open_reader(file: File, request: Request, label_file: File | None = None) -> Reader:
    labels = None
    if label_file:
        if label_file.format not in _NAMELESS:
            raise DataError(f"{label_file.name} cannot be a file of labels. Save them as .npy.")
        with reading(label_file.name):
            label_file.require_readable_kind()
            (labels,) = _ARRAYS[label_file.format](label_file).values()
    with reading(file.name):
        file.require_readable_kind()
        if file.format in _COLUMNAR:
            return _COLUMNAR[file.format](file, request)
        return ArrayReader(file, _ARRAYS[file.format](file), request, labels)


def open_readers(files: list[File], request: Request) -> list[Reader]:
    """A reader for each file. Where columns have no names, a `label` in words names files."""
    for option in ("separator", "header"):
        if getattr(request, option) is not None and all(file.format != "csv" for file in files):
            raise DataError(
                f"{files[0].name} is not text, so has no {option}. Leave out {option}=."
            )
    label = os.fspath(request.label) if isinstance(request.label, str | os.PathLike) else None
    if label is None or is_position(label) or any(f.format not in _NAMELESS for f in files):
        return [open_reader(file, request) for file in files]
    try:
        label_files = find_files(label, request.format)
    except FileNotFoundError:
        raise DataError(
            f"{files[0].name} has no column names, and {label!r} is no file. Give the label's "
            "position, or the path of a file of labels."
        ) from None
    if len(label_files) != len(files):
        raise DataError(
            f"{label} names {len(label_files)} file(s) of labels for {len(files)} of data. Give "
            "one for each; they pair up in order."
        )
    pairs = zip(files, label_files, strict=True)
    return [open_reader(file, replace(request, label=None), labels) for file, labels in pairs]
