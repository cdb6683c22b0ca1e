"""Taking any array in, with no copy wherever torch can describe its memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from qdp.frameworks.placement import is_tensor, loaded_torch

if TYPE_CHECKING:
    import torch


def as_tensor(data: Any, name: str = "data") -> "torch.Tensor":
    """A tensor over `data`, on the device where it lies. It may be read-only: never write it."""
    import torch

    if isinstance(data, torch.Tensor) and data.layout is torch.strided:
        return data
    if not isinstance(found := as_array(data, name), np.ndarray):
        return found  # type: ignore[no-any-return]
    # from_numpy is quicker, but warns about read-only memory.
    return torch.from_numpy(found) if found.flags.writeable else torch.from_dlpack(found)


def as_array(data: Any, name: str) -> Any:
    """A NumPy array of numbers; or a tensor, for what only torch can take."""
    if is_tensor(data):
        if data.layout is not loaded_torch().strided:
            raise TypeError(f"{name} is a sparse tensor. Pass {name}.to_dense().")
        return data
    if isinstance(data, np.ndarray):
        return _from_numpy(data, name)
    if isinstance(data, list | tuple):
        return _from_lists(data, name)
    if hasattr(data, "columns") and hasattr(data, "to_numpy"):
        return _from_frame(data)
    if hasattr(data, "__dlpack__") or type(data).__name__ == "PyCapsule":
        strides = getattr(data, "strides", None)
        if isinstance(strides, tuple) and any(stride < 0 for stride in strides):
            data = data.copy()  # torch has no negative strides.
        return import_module("torch").from_dlpack(data)
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    array = np.asarray(data)
    if array.ndim == 0 and array.dtype.kind not in "biufc":
        raise TypeError(
            f"{name} must be an array, a DataFrame or nested lists of numbers, not "
            f"{type(data).__name__}. To read files, use qdp.data.StateLoader."
        )
    return _from_numpy(array, name)


def _from_numpy(array: np.ndarray, name: str) -> np.ndarray:
    if type(array) is not np.ndarray:
        if np.ma.is_masked(array):
            place = _place(np.argwhere(np.ma.getmaskarray(array))[0].tolist())
            raise ValueError(f"{place} is masked. Fill it, with {name}.filled(0) for example.")
        array = np.asarray(array)
    dtype = array.dtype
    if dtype.kind not in "biufc":
        array = _numbers(array)
    elif dtype.char in "gG":
        array = array.astype(np.complex128 if dtype.kind == "c" else np.float64)
    elif not (dtype.isnative and array.flags.aligned) or any(
        stride < 0 or stride % dtype.itemsize for stride in array.strides
    ):
        array = array.astype(dtype.newbyteorder("="), order="C")
    return array


def _numbers(array: np.ndarray) -> np.ndarray:
    """The numbers in an array of Python objects, or an error that names what is not one."""
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    is_complex = False
    for index, cell in np.ndenumerate(array):
        if isinstance(cell, complex | np.complexfloating):
            is_complex = True
        elif isinstance(cell, str | bytes | np.ndarray | np.void) or not hasattr(cell, "__float__"):
            shown = cell.item() if isinstance(cell, np.generic) else cell
            raise ValueError(
                f"{_place(list(index))} holds {shown!r:.60}, which is not a number. "
                "Convert it, or drop it."
            )
    return array.astype(np.complex128 if is_complex else np.float64)


def _place(index: list[int]) -> str:
    *row, column = index or [0]
    return f"row {tuple(row) if len(row) > 1 else row[0] if row else 0}, column {column}"


def _from_lists(rows: list[Any] | tuple[Any, ...], name: str) -> Any:
    try:
        if _holds_tensors(rows):
            return import_module("torch").stack([as_tensor(row, name) for row in rows])
        array = np.asarray(rows)
    except (ValueError, RuntimeError) as error:
        shapes = [tuple(as_array(row, name).shape) for row in rows]
        for index, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"row {index} has shape {shape}, but row 0 has shape {shapes[0]}. "
                    "Give every row the same length."
                ) from error
        raise
    # One string turns every cell into text; look at the originals to name the right one.
    return _from_numpy(np.array(rows, dtype=object) if array.dtype.kind in "US" else array, name)


def _holds_tensors(item: Any) -> bool:
    while isinstance(item, list | tuple) and item:
        item = item[0]
    return is_tensor(item)


def _from_frame(frame: Any) -> np.ndarray:
    array = frame.to_numpy()
    if array.dtype.kind in "biufc":
        return _from_numpy(array, "data")
    columns = []
    for label, column in zip(frame.columns, array.T, strict=True):
        try:
            columns.append(_numbers(column[:, None]))
        except ValueError as error:
            raise ValueError(str(error).replace("column 0", f"column {label!r}", 1)) from None
    return np.hstack(columns)
