"""MNIST's IDX: two zero bytes, a type code, the number of axes, their sizes, then the values.

Everything is big-endian.
"""

import numpy as np

from qdp.data.errors import damaged
from qdp.data.files import File
from qdp.data.formats.raw import RawArray

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def open_array(file: File) -> RawArray:
    with file.open() as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
            raise damaged(file.name, "it does not start as an IDX file does")
        shape = tuple(np.frombuffer(stream.read(4 * magic[3]), ">u4", magic[3]).tolist())
    path = file.path if file.is_mappable else None
    return RawArray(
        file.name, shape, np.dtype(_DTYPES[magic[2]]), file.open, 4 + 4 * magic[3], path
    )
