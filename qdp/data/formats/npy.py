"""NumPy's .npy."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from tokenize import TokenError
from typing import IO

from numpy.lib import format as npy_format

from qdp.data.errors import damaged
from qdp.data.files import File
from qdp.data.formats.raw import RawArray


def open_array(file: File) -> RawArray:
    return describe(file.name, file.open, file.path if file.is_mappable else None)


def describe(
    name: str, opener: Callable[[], AbstractContextManager[IO[bytes]]], path: str | None = None
) -> RawArray:
    """The array whose .npy bytes `opener` gives. Only the header is read."""
    with opener() as stream:
        is_first_version = npy_format.read_magic(stream) == (1, 0)
        try:
            if is_first_version:
                shape, is_fortran, dtype = npy_format.read_array_header_1_0(stream)
            else:
                shape, is_fortran, dtype = npy_format.read_array_header_2_0(stream)
        except (SyntaxError, TokenError, TypeError):
            raise damaged(name, "its header cannot be parsed") from None
        return RawArray(name, shape, dtype, opener, stream.tell(), path, is_fortran)
