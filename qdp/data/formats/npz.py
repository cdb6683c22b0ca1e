"""NumPy's .npz: a zip of .npy files, each streamed, since `np.load` would take one whole."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from qdp.data.errors import damaged
from qdp.data.files import File
from qdp.data.formats.arrays import Array
from qdp.data.formats.npy import describe


def open_arrays(file: File) -> dict[str, Array]:
    with _archive(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    return {
        name: describe(f"{file.name}: array {name!r}", partial(_member, file, f"{name}.npy"))
        for name in names
    }


@contextmanager
def _archive(file: File) -> Iterator[zipfile.ZipFile]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except RuntimeError as error:  # zipfile's word for flags that it does not support.
        raise damaged(file.name, error) from None


@contextmanager
def _member(file: File, name: str) -> Iterator[IO[bytes]]:
    with _archive(file) as archive, archive.open(name) as member:
        yield member
