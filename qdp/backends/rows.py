"""The kinds of row that an Executable reads where they lie."""

import numpy as np
import torch

NAMES = "bool uint8 int32 int64 float32 float64 complex64 complex128".split()
NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in NAMES}
TORCH_DTYPES = {dtype: theirs for theirs, dtype in NUMPY_DTYPES.items()}


def readable(rows: torch.Tensor) -> torch.Tensor:
    """`rows`, or a copy that loses nothing. A complex row must be contiguous."""
    dtype = rows.dtype
    if dtype in NUMPY_DTYPES and not (dtype.is_complex and rows.stride(-1) != 1):
        return rows
    if dtype.is_complex:
        return rows.to(torch.promote_types(dtype, torch.complex64)).contiguous()
    return rows.to(torch.float32 if dtype.itemsize <= 2 else torch.float64)
