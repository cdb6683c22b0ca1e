"""Files of arrays, whose first axis is the sample and whose other axes are flattened.

In a file of several arrays each is a column. In a file of one, its flattened values are.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Protocol

import numpy as np
import pyarrow as pa

from qdp.data.columns import Columns
from qdp.data.errors import TEXT_REMEDY, DataError
from qdp.data.files import File
from qdp.data.formats.raw import RawArray
from qdp.data.formats.reader import TEXT, LabelledRows, Labels, Reader
from qdp.data.request import Request, fold
from qdp.data.row_block import rows_per_block
from qdp.data.row_numbers import require_no_row_names


class StoredArray(Protocol):
    """An array in a file. `name` is what messages call it."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def slices(self, step: int) -> Generator[np.ndarray, None, None]:
        """The whole array, `step` samples at a time."""


class ArrayReader(Reader):
    def __init__(
        self,
        file: File,
        arrays: dict[str, StoredArray],
        request: Request,
        labels: StoredArray | None = None,
    ) -> None:
        self.file = file
        self._label_position = None
        names, every = list(arrays), list(arrays.values())
        if not arrays:
            raise DataError(f"{file.name} holds no array. Check the path.")
        if len(arrays) == 1 and fold(names[0]) not in request.names:
            self._features = every
            count = _width(every[0])
            self.positions, self._label_position = Columns(file.name, count).choose(request)
            self.width = len(self.positions)
        else:
            columns = Columns(file.name, len(names), names)
            features, label = columns.choose(request)
            if request.features is None:
                columns.require_one_vector(features, [i for i in features if _width(every[i]) > 1])
                _require_named_columns(file, arrays)
                require_no_row_names(file.name, [names[i] for i in features], features)
            self._features = [every[i] for i in features]
            self.names = [names[i] for i in features]
            self.width = sum(map(_width, self._features))
            labels = None if label is None else every[label]
        self._labels = labels
        self._arrays = [*self._features, *([labels] if labels else [])]
        self._check_arrays()
        self.num_rows = self._arrays[0].shape[0]
        self.dtype = np.result_type(*(_native(array.dtype) for array in self._features))
        self._index = _as_index(self.positions)
        if labels:
            self.label_dtype = TEXT if labels.dtype.kind in "US" else _native(labels.dtype)
            self.label_width = _width(labels)
        elif self._label_position is not None:
            self.label_dtype = self.dtype
        self._seekable = [a for a in self._arrays if isinstance(a, RawArray) and a.is_seekable]
        # Reading at random costs whole rows, which a few chosen columns of them do not pay for.
        self.is_seekable = len(self._seekable) == len(self._arrays) and (
            sum(map(_width, self._features)) <= 2 * self.width
        )

    def _check_arrays(self) -> None:
        first = self._arrays[0]
        for array in self._arrays:
            if array.dtype.hasobject:
                raise DataError(
                    f"{array.name} holds pickled Python objects, which are never loaded. Save it "
                    "with a numeric dtype, or with dtype=str for labels."
                )
            is_text = array.dtype.kind in "US"
            if array.dtype.kind not in "biufc" and not (is_text and array is self._labels):
                kind = "text" if is_text else f"values of dtype {array.dtype}"
                raise DataError(f"{array.name} holds {kind}, not numbers. {TEXT_REMEDY}")
            if not array.shape or not _width(array) or (is_text and _width(array) > 1):
                raise DataError(
                    f"{array.name} has shape {array.shape}. Save it with the samples on the first "
                    "axis, and features or one label for each."
                )
            if array.shape[0] != first.shape[0]:
                raise DataError(
                    f"{array.name} has {array.shape[0]} rows, but {first.name} has "
                    f"{first.shape[0]}. Choose arrays of one length with features= and label=."
                )

    def chunks(self, labels_only: bool = False) -> Generator[LabelledRows, None, None]:
        arrays = self._arrays[-1:] if labels_only else self._arrays
        step = rows_per_block(sum(_width(a) * a.dtype.itemsize for a in arrays))
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(a.slices(step))) for a in arrays]
            for parts in zip(*streams, strict=True):
                yield (np.empty(0), _text(parts[0])) if labels_only else self._chunk(parts)

    def take(self, rows: np.ndarray) -> LabelledRows:
        return self._chunk([array.take(rows) for array in self._seekable])

    def _chunk(self, parts: Sequence[np.ndarray]) -> LabelledRows:
        flat = [part.reshape(len(part), -1) for part in parts[: len(self._features)]]
        rows = flat[0] if len(flat) == 1 else np.hstack(flat)
        labels: Labels = None
        if self._labels:
            labels = _text(parts[-1]) if self.label_dtype is TEXT else parts[-1]
        elif self._label_position is not None:
            labels = rows[:, self._label_position]
        return rows[:, self._index], labels


def _require_named_columns(file: File, arrays: dict[str, StoredArray]) -> None:
    """A list of vectors, as `torch.save` or `np.savez` stores one, is as likely to hold rows."""
    shapes = {array.shape for array in arrays.values()}
    is_list = all(name.removeprefix("arr_").isdecimal() for name in arrays)
    if is_list and len(shapes) == 1 and len(next(iter(shapes))) == 1:
        raise DataError(
            f"{file.name} holds a list of {len(arrays)} vectors, which may be rows or columns. If "
            "they are rows, stack them into one array and save that; if columns, choose them with "
            "features=."
        )


def _width(array: StoredArray) -> int:
    return math.prod(array.shape[1:])


def _native(dtype: np.dtype) -> np.dtype:
    """The nearest dtype that torch has."""
    return np.dtype({"g": "d", "G": "D"}.get(dtype.char, dtype.char))


def _text(labels: np.ndarray) -> pa.Array:
    return pa.array(labels.ravel().astype(str)).cast(pa.large_string())


def _as_index(positions: Sequence[int] | None) -> slice | Sequence[int]:
    """A slice where the positions are adjacent, since that selects without a copy."""
    if positions is None:
        return slice(None)
    span = range(positions[0], positions[0] + len(positions))
    return slice(span.start, span.stop) if positions == span or positions == [*span] else positions
