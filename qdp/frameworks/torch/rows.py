"""torch's dtypes as NumPy's, and rows made fit for an Executable to read."""

import numpy as np
import torch

from qdp.backends.executable import ROW_DTYPES

NUMPY_DTYPES = {getattr(torch, dtype.name): dtype for dtype in ROW_DTYPES}
TORCH_DTYPES = {dtype: theirs for theirs, dtype in NUMPY_DTYPES.items()}
# For a Writer that `encodes_any_dtype`. A record stands for a dtype that NumPy lacks.
ANY_DTYPES = {
    **NUMPY_DTYPES,
    **{getattr(torch, n): np.dtype(n) for n in "int8 int16 uint16 uint32 uint64 float16".split()},
    torch.bfloat16: np.dtype([("bfloat16", "u2")]),
    torch.complex32: np.dtype([("complex32", "u4")]),
}


def readable(rows: torch.Tensor) -> torch.Tensor:
    """`rows`, or a copy that loses nothing. A complex row must be contiguous."""
    dtype = rows.dtype
    if dtype in NUMPY_DTYPES and not (dtype.is_complex and rows.stride(-1) != 1):
        return rows
    if dtype.is_complex:
        return rows.to(torch.promote_types(dtype, torch.complex64)).contiguous()
    return rows.to(torch.float32 if dtype.itemsize <= 2 else torch.float64)
