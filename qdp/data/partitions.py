"""Columns that Arrow, pandas and Spark keep in folders' names, as in `year=2024/0.parquet`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Each column's name, and its value in all the rows of one file.
Partition = tuple[tuple[str, pa.Scalar], ...]


def partitions_of(paths: Sequence[str], top: str) -> list[Partition]:
    """From the folders below `top`. A column holds numbers if all its values are numbers."""
    depth = len(PurePosixPath(top).parts)
    texts = [_named_in(PurePosixPath(path).parts[depth:-1]) for path in paths]
    columns = {
        name: _typed([None if own.get(name, _NULL) == _NULL else own[name] for own in texts])
        for name in {name: None for own in texts for name in own}
    }
    return [tuple((name, columns[name][row]) for name in own) for row, own in enumerate(texts)]


def _named_in(folders: Sequence[str]) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(name): unquote(value) for name, mark, value in pairs if name and mark}


def _typed(values: list[str | None]) -> pa.Array:
    text = pa.array(values, pa.large_string())
    for kind in pa.int64(), pa.float64(), pa.bool_():
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    return text
