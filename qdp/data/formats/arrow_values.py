"""An Arrow column of numbers, or of lists of them at any depth, as a 2-D NumPy array."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

Shape = tuple[int, ...]


class BadValue(Exception):
    """Element `index` is null or, if `length` is set, a list that should be `expected` long."""

    def __init__(self, index: int, length: int | None = None, expected: int = 0) -> None:
        self.index, self.length, self.expected = index, length, expected


def unwrap(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of a column's values, and the number of lists around them."""
    if isinstance(kind, pa.BaseExtensionType):
        return unwrap(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return unwrap(kind.value_type)
    if types.is_nested(kind) and hasattr(kind, "value_type"):
        leaf, depth = unwrap(kind.value_type)
        return leaf, depth + 1
    return kind, 0


def numpy_dtype(leaf: pa.DataType) -> np.dtype | None:
    """None if the values are not numbers."""
    if types.is_decimal(leaf):
        return np.dtype(np.float64)
    if types.is_null(leaf) or types.is_boolean(leaf):
        return np.dtype(bool)
    if types.is_integer(leaf) or types.is_floating(leaf):
        return pa.array([], leaf).to_numpy().dtype
    return None


def is_text(leaf: pa.DataType) -> bool:
    """Binary counts: older writers store strings without marking them as such."""
    return str(leaf).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    if isinstance(array, pa.RunEndEncodedArray):
        runs = pa.RunEndEncodedArray.from_arrays(array.run_ends, pa.array(range(len(array.values))))
        return _taken(array.values, pc.run_end_decode(runs.slice(array.offset, len(array))))
    if isinstance(array, pa.DictionaryArray):
        return _taken(array.dictionary, array.indices)
    return array


def _taken(choices: pa.Array, indices: pa.Array) -> pa.Array:
    """Arrow cannot take from views of text, which are what Polars writes."""
    choices = plain(choices)
    return (choices.cast(pa.large_string()) if is_text(choices.type) else choices).take(indices)


def first_shape(array: pa.Array, depth: int) -> Shape | None:
    """The lengths of the first lists that are not null, outermost first; None if there are none."""
    shape = []
    for _ in range(depth):
        array = plain(array).drop_null()
        if not len(array):
            return None
        shape.append(len(array[0]))
        array = array.flatten()
    return tuple(shape)


def as_rows(array: pa.Array, shape: Shape, fill_nulls: bool) -> np.ndarray:
    """(len(array), prod(shape)) values; a view of Arrow's memory if nothing is null."""
    if isinstance(kind := array.type, pa.FixedShapeTensorType) and kind.permutation:
        # `shape` is that of the stored values. The tensor's axis i is their axis permutation[i].
        order = np.arange(math.prod(kind.shape)).reshape(kind.shape).transpose(kind.permutation)
        return as_rows(array.storage, shape, fill_nulls)[:, order.ravel()]
    array = plain(array)
    if array.null_count:
        is_valid = array.is_valid().to_numpy(zero_copy_only=False)
        if not fill_nulls:
            first_null = int(is_valid.argmin())
            as_rows(array.slice(0, first_null), shape, False)  # An earlier fault comes first.
            raise BadValue(first_null)
        try:
            present = as_rows(array.drop_null(), shape, True)
        except BadValue as fault:
            fault.index = int(np.flatnonzero(is_valid)[fault.index])
            raise
        rows = np.zeros((len(array), present.shape[1]), present.dtype)
        rows[is_valid] = present
        return rows
    if not shape:
        if types.is_decimal(array.type) or types.is_null(array.type):
            array = array.cast(pa.from_numpy_dtype(numpy_dtype(array.type)))
        return array.to_numpy(zero_copy_only=False)[:, None]
    lengths = pc.list_value_length(array).to_numpy()
    if (lengths != shape[0]).any():
        ragged = int((lengths != shape[0]).argmax())
        as_rows(array.slice(0, ragged), shape, fill_nulls)
        raise BadValue(ragged, int(lengths[ragged]), shape[0])
    try:
        return as_rows(array.flatten(), shape[1:], fill_nulls).reshape(len(array), math.prod(shape))
    except BadValue as fault:
        fault.index //= shape[0]
        raise
