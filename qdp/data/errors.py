"""Errors about files: each is a ValueError that starts with the file's name."""

import errno
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

NULL_REMEDY = 'Fill it in, drop the row, or pass nulls="zero".'
LABEL_REMEDY = "Give the row a label, or drop it."
# From here on, float64 would give neighbouring whole numbers one value.
EXACT_BELOW = 1 << 53
LONG_LABEL = (
    "has a label with too many digits to be read exactly. Number the classes from 0, or save the "
    "labels as int64 in Parquet or .npy."
)
TEXT_REMEDY = "Leave it out with features=, or make it the label with label=."

_DECODING_ERRORS = (
    pa.ArrowException,
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    RuntimeError,  # zipfile's word for flags that it does not support.
)


class DataError(ValueError):
    """A file that cannot be read as asked."""


def damaged(name: str, cause: object) -> DataError:
    reason = " ".join(str(cause).split())[:160].rstrip(".")
    return DataError(
        f"{name} is truncated, corrupt or in another format ({reason}). Copy or save it again, "
        "or name its format with format=."
    )


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn what a decoder raises about the bytes of a file into a message that names the file."""
    try:
        yield
    except (DataError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except UnicodeDecodeError:
        raise DataError(f"{name} holds text that is not UTF-8. Save it as UTF-8.") from None
    except _DECODING_ERRORS as error:
        # A fault of the system, such as a full disk, says nothing about the file. EINVAL does:
        # it is a seek to an offset that the file itself gave.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise damaged(name, error) from None


def listing(items: Sequence[object], limit: int = 8) -> str:
    shown = ", ".join(f"{item!r:.40}" for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
