"""Formats whose arrays are a header and then plain bytes. Only the headers are read here."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from qdp.data.errors import damaged
from qdp.data.files import File
from qdp.data.formats.arrays import StoredArray
from qdp.data.formats.raw import Opener, RawArray

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx(file: File) -> dict[str, StoredArray]:
    """Two zero bytes, a type code, the number of axes, and their sizes. All is big-endian."""
    with file.open() as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES:
            raise damaged(file.name, "it does not start as an IDX file does")
        shape = tuple(np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3]).tolist())
        dtype = np.dtype(_IDX_DTYPES[magic[2]])
        return {"": RawArray(file.name, shape, dtype, file.open, stream.tell(), file.mappable_path)}


def npy(file: File) -> dict[str, StoredArray]:
    return {"": _npy_array(file.name, file.open, file.mappable_path)}


def npz(file: File) -> dict[str, StoredArray]:
    """Each member is streamed, since `np.load` would take one whole."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return {n: _npy_array(f"{file.name}: array {n!r}", partial(_member, file, n)) for n in names}


@contextmanager
def _member(file: File, name: str) -> Iterator[IO[bytes]]:
    with (
        file.open() as stream,
        zipfile.ZipFile(stream) as zipped,
        zipped.open(f"{name}.npy") as one,
    ):
        yield one


def _npy_array(name: str, opener: Opener, path: str | None = None) -> RawArray:
    with opener() as stream:
        is_first = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_first else npy_format.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read(stream)
        except (SyntaxError, TokenError, TypeError):
            raise damaged(name, "its header cannot be parsed") from None
        return RawArray(name, shape, dtype, opener, stream.tell(), path, is_fortran)
