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


def readable(rows: torch.Tensor, any_dtype: bool = False) -> torch.Tensor:
    """`rows` if a kernel can read them where they lie, or else a copy that loses nothing."""
    if rows.is_conj() or rows.is_neg():
        rows = rows.resolve_conj().resolve_neg()
    dtype = rows.dtype
    if any_dtype and dtype in ANY_DTYPES:
        return rows
    if dtype in NUMPY_DTYPES and not (dtype.is_complex and rows.stride(-1) != 1):
        return rows
    if dtype.is_complex:
        return rows.to(torch.promote_types(dtype, torch.complex64)).contiguous()
    return rows.to(torch.float32 if dtype.itemsize <= 2 else torch.float64)
