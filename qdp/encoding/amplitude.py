"""The amplitude encoder on torch tensors: state = pad(x) / ‖pad(x)‖."""

from functools import lru_cache
from typing import Any

import torch

from qdp.backends import backend_for
from qdp.backends.executable import INPUTS, RESULTS, Array, Executable, Result
from qdp.backends.plan import Preparation
from qdp.engine.errors import BadRowError, Wording
from qdp.engine.operations import encoded
from qdp.frameworks.torch.adapter import torch_on
from qdp.frameworks.torch.levels import is_watched
from qdp.frameworks.torch.rows import ANY_DTYPES, NUMPY_DTYPES, readable

_WORDING = Wording('Drop it, or pass on_zero="ground".')


def bad_row_error(rows: torch.Tensor, row: int) -> BadRowError:
    return BadRowError(row, _WORDING.of_features(torch_on(rows.device).to_numpy(rows[row])))


@lru_cache(maxsize=512)
def _encoder(kind: Any, machine: Any, layout: Any, pad_with: complex, ground: bool) -> Executable:
    """Not through a `Run`, which takes longer to look up and cannot write to a given tensor."""
    writer, (row_dtype, shape, strides, dtype, size) = kind(machine), layout
    rows = Array(INPUTS[0], 0, ANY_DTYPES[row_dtype], shape, strides)
    out = Array.dense(RESULTS[0], NUMPY_DTYPES[dtype], (shape[0], size))
    writer.encode(rows, out, Preparation(size.bit_length() - 1, pad_with, True, ground), 0)
    return writer.finish([Result(out.shape, out.dtype), None, None])


def amplitude(
    rows: torch.Tensor,
    size: int,
    dtype: torch.dtype,
    pad_with: complex,
    ground: bool,
    validate: bool,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """(batch, features) to (batch, size) states, differentiable in `rows`."""
    device = rows.device
    if is_watched() or (rows.requires_grad and torch.is_grad_enabled()):
        preparation = Preparation(int(size).bit_length() - 1, pad_with, True, ground)
        xp, wording = torch_on(device), _WORDING if validate else None
        states: torch.Tensor = encoded(xp, rows, preparation, NUMPY_DTYPES[dtype], wording)
        return states if out is None else out.copy_(states)
    backend, shape = backend_for(device), rows.shape
    if out is None:
        out = torch.empty(shape[0], size, dtype=dtype, device=device)
    if not shape[0]:
        return out
    writer: Any = backend.Writer
    rows = readable(rows, writer.encodes_any_dtype)
    layout = rows.dtype, shape, rows.stride(), dtype, size
    executable = _encoder(writer, backend.machine(device, 0), layout, pad_with, ground)
    inputs, results = (rows.data_ptr(), 0, 0, 0, 0, 0), (out.data_ptr(), 0, 0)
    if (row := backend.run(executable, device, inputs, results, validate)) >= 0 and validate:
        raise bad_row_error(rows, row)
    return out
