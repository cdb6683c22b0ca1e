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

from qdp.data import foreign
from qdp.data.errors import DataError, listing
from qdp.data.partitions import Partition, partitions_of

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_EXTENSIONS = {
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "csv": "csv tsv tab txt data dat",
    "npy": "npy",
    "npz": "npz",
    "pt": "pt pth",
    "idx": "idx",
}
_FORMATS = {word: name for name, words in _EXTENSIONS.items() for word in words.split()}
_IDX_NAME = re.compile(r"[-._]idx(\d-?\w*)?$|-ubyte$")
_NOTES = re.compile(r"^(readme|licen[cs]e)(\.\w+)?$|\.(md|json|ya?ml|names)$", re.IGNORECASE)
# These may hold anything, so in a folder they count only if nothing else does.
_VAGUE = re.compile(r"\.data?(\.\w+)?$", re.IGNORECASE)
# Spark and Arrow mark what is not data, such as _SUCCESS, with these.
_HIDDEN = (".", "_")


@dataclass(frozen=True)
class File:
    """A file that is not open. `name` is what messages call it."""

    filesystem: fsspec.AbstractFileSystem
    path: str
    name: str
    format: str
    partition: Partition = ()

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def mappable_path(self) -> str | None:
        return self.path if self.is_local and not _compression(self.path) else None

    def require_readable_kind(self) -> None:
        """By its first bytes as they are stored, whatever its name says."""
        head = self.filesystem.cat_file(self.path, 0, foreign.HEAD_BYTES)
        foreign.refuse_by_content(self.name, head[: foreign.HEAD_BYTES])

    def open(self) -> "fsspec.core.OpenFile | BinaryIO":
        """A context manager for the file's bytes, decompressed."""
        if self.mappable_path:
            return open(self.path, "rb")
        return fsspec.core.OpenFile(self.filesystem, self.path, compression=_compression(self.path))


def _compression(path: str) -> str | None:
    return _COMPRESSIONS.get(PurePosixPath(path).suffix.lower())


def _format_of(path: str) -> str:
    name = PurePosixPath(path.lower())
    name = name.with_suffix("") if _compression(path) else name
    return _FORMATS.get(name.suffix[1:], "idx" if _IDX_NAME.search(name.name) else "")


def find_files(source: Source, format: str | None = None) -> list[File]:
    """The files of a path, glob, folder or URL, sorted by name; or of a list of them, in order."""
    chosen = "" if format is None else _FORMATS.get(str(format).lower().removeprefix("."))
    if chosen is None:
        raise ValueError(f"format must be one of {listing([*_EXTENSIONS])}, not {format!r}.")
    is_one = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
    files = []
    for item in [source] if is_one else source:  # type: ignore[union-attr]
        if not isinstance(item, str | os.PathLike):
            raise TypeError(
                "source must be a path, glob, folder or URL, or a list of them, not "
                f"{type(source).__name__}. For data in memory, use qdp.encode."
            )
        files += _expand(os.fspath(item), chosen)
    if not files:
        raise ValueError("source is an empty list. Give at least one file.")
    return files


def _expand(text: str, format: str) -> list[File]:
    is_url, remedy = "://" in text, f"pass format= with one of {listing([*_EXTENSIONS])}"
    filesystem, path = fsspec.url_to_fs(text) if is_url else (LocalFileSystem(), text)
    if text and not is_url:
        path = os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")
    # A name such as "run[1].csv" is itself before it is a pattern.
    if path and filesystem.isfile(path):
        if not (format := format or _format_of(path)):
            foreign.refuse_by_name(text)
            raise DataError(f"{text} has no known extension. Rename it, or {remedy}.")
        return [File(filesystem, path, text, format)]
    if not (matches := _matches(filesystem, path)):
        raise FileNotFoundError(f"{text!r} matches no file. Check the path.")
    known = [match for match in matches if format or _format_of(match)]
    known = [match for match in known if format or not _VAGUE.search(match)] or known
    if not known:
        for match in matches:
            foreign.refuse_by_name(match)
        raise FileNotFoundError(
            f"{text} holds no file of a known kind. Check the path, or {remedy}."
        )
    if skipped := [PurePosixPath(match).name for match in sorted({*matches} - {*known})]:
        warnings.warn(f"{text}: skipped {listing(skipped)}, in no known format.", stacklevel=2)
    name_of = filesystem.unstrip_protocol if is_url else str
    top = path if filesystem.isdir(path) else re.split(r"[*?[]", path)[0].rpartition("/")[0]
    pairs = zip(known, partitions_of(known, top), strict=True)
    return [File(filesystem, m, name_of(m), format or _format_of(m), own) for m, own in pairs]


def _matches(filesystem: fsspec.AbstractFileSystem, path: str) -> list[str]:
    """The files of a folder or glob, sorted. Only the names below it can hide one."""
    folders, found = [], {}
    if path and filesystem.isdir(path):
        folders.append(path)
    elif glob.has_magic(path):
        for match, entry in filesystem.glob(path, detail=True).items():
            if entry["type"] != "directory":
                found[match] = PurePosixPath(match).name
            elif not PurePosixPath(match).name.startswith(_HIDDEN):
                folders.append(match)
    for folder in folders:
        for _, inner, entries in filesystem.walk(folder, detail=True):
            for name in [name for name in inner if name.startswith(_HIDDEN)]:
                del inner[name]
            found |= {entry["name"]: name for name, entry in entries.items() if name}
    return sorted(m for m, name in found.items() if not (name[0] in _HIDDEN or _NOTES.search(name)))
