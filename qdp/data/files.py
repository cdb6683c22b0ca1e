"""Finding the files that a source names, on disk or behind an fsspec URL."""

import glob
import os
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from qdp.data.errors import DataError, listing

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "csv"),
    **dict.fromkeys((".pt", ".pth"), "pt"),
    ".npy": "npy",
    ".npz": "npz",
}
_IDX_NAME = re.compile(r"[-._]idx(\d-?\w*)?$|-ubyte$")
_NOTES = re.compile(r"^(readme|licen[cs]e)(\.\w+)?$|\.(md|json|ya?ml)$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    """A file that is not open. `name` is what messages call it."""

    filesystem: fsspec.AbstractFileSystem
    path: str
    name: str

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.path).suffix.lower())

    @property
    def format(self) -> str | None:
        path = PurePosixPath(self.path.lower())
        if self.compression:
            path = path.with_suffix("")
        return _FORMATS.get(path.suffix) or ("idx" if _IDX_NAME.search(path.name) else None)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_mappable(self) -> bool:
        return self.is_local and not self.compression

    def open(self) -> "fsspec.core.OpenFile | BinaryIO":
        """A context manager for the file's bytes, decompressed."""
        if self.is_mappable:
            return open(self.path, "rb")
        return fsspec.core.OpenFile(self.filesystem, self.path, compression=self.compression)


def find_files(source: Source) -> list[File]:
    """The files of a path, glob, folder or URL, sorted by name; or of a list of them, in order."""
    is_one = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
    files = []
    for item in [source] if is_one else source:  # type: ignore[union-attr]
        if not isinstance(item, str | os.PathLike):
            raise TypeError(
                "source must be a path, glob, folder or URL, or a list of them, not "
                f"{type(source).__name__}. For data in memory, use qdp.encode."
            )
        files += _expand(os.fspath(item))
    if not files:
        raise ValueError("source is an empty list. Give at least one file.")
    return files


def _expand(text: str) -> list[File]:
    is_url = "://" in text
    filesystem, path = fsspec.url_to_fs(text) if is_url else (LocalFileSystem(), text)
    if not is_url:
        path = os.path.abspath(os.path.expanduser(text)) if text else text

    def found(match: str) -> File:
        return File(filesystem, match, filesystem.unstrip_protocol(match) if is_url else match)

    # A name such as "run[1].csv" is itself before it is a pattern.
    if path and filesystem.isfile(path):
        file = File(filesystem, path, text)
        if file.format is None:
            raise DataError(
                f"{text} has no known extension. Name it after its format: .parquet, .arrow, "
                ".csv, .tsv, .npy, .npz, .pt or .idx."
            )
        return [file]
    if path and filesystem.isdir(path):
        folders, matches = [path], []
    else:
        entries = filesystem.glob(path, detail=True) if glob.has_magic(path) else {}
        if not entries:
            raise FileNotFoundError(f"{text!r} matches no file. Check the path.")
        # As in a shell, * passes over hidden names.
        names = [name for name in entries if not _is_hidden(PurePosixPath(name).name)]
        folders = [name for name in names if entries[name]["type"] == "directory"]
        matches = [name for name in names if entries[name]["type"] != "directory"]
    for folder in folders:
        depth = len(PurePosixPath(folder).parts)
        matches += [
            match
            for match in filesystem.find(folder)
            if not any(map(_is_hidden, PurePosixPath(match).parts[depth:]))
        ]
    files = [found(m) for m in sorted(set(matches)) if not _NOTES.search(PurePosixPath(m).name)]
    unknown = [PurePosixPath(file.path).name for file in files if file.format is None]
    if len(unknown) == len(files):
        raise FileNotFoundError(
            f"{text} holds no Parquet, Arrow, CSV, NumPy, torch or IDX file. Check the path."
        )
    if unknown:
        warnings.warn(f"{text}: skipped {listing(unknown)}, in no known format.", stacklevel=2)
    return [file for file in files if file.format]


def _is_hidden(name: str) -> bool:
    """Spark and Arrow mark what is not data, such as _SUCCESS, with these."""
    return name.startswith((".", "_"))
