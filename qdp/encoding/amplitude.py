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
    """A `Run` of the encoder takes longer to look up, and cannot write to a given tensor."""
    writer, (row_dtype, shape, strides, dtype, size) = kind(machine), layout
    rows = Array(INPUTS[0], 0, ANY_DTYPES[row_dtype], shape, strides)
    out = Array.dense(RESULTS[0], NUMPY_DTYPES[dtype], (shape[0], size))
    writer.encode(rows, out, Preparation(size.bit_length() - 1, pad_with, True, ground), 0)
    return writer.finish([Result(out.shape, out.dtype), None, None])


def write_amplitudes(
    rows: torch.Tensor, out: torch.Tensor, pad_with: complex, ground: bool, validate: bool
) -> None:
    """Encode (batch, features) `rows` into (batch, 2**n) `out`, with no gradient."""
    if is_watched():
        out.copy_(amplitude(rows, out.shape[1], out.dtype, pad_with, ground, validate))
    elif out.numel():
        if rows.is_conj() or rows.is_neg():
            rows = rows.resolve_conj().resolve_neg()
        device = out.device
        backend = backend_for(device)
        writer: Any = backend.Writer
        if not (writer.encodes_any_dtype and rows.dtype in ANY_DTYPES):
            rows = readable(rows)
        layout = rows.dtype, rows.shape, rows.stride(), out.dtype, out.shape[1]
        executable = _encoder(writer, backend.machine(device, 0), layout, pad_with, ground)
        inputs, results = (rows.data_ptr(), 0, 0, 0, 0, 0), (out.data_ptr(), 0, 0)
        bad_row = backend.run(executable, device, inputs, results, validate)
        if validate and bad_row >= 0:
            raise bad_row_error(rows, bad_row)


def amplitude(
    rows: torch.Tensor,
    size: int,
    dtype: torch.dtype,
    pad_with: complex = 0.0,
    ground: bool = False,
    validate: bool = True,
) -> torch.Tensor:
    """(batch, features) to (batch, size) states, differentiable in `rows`."""
    if is_watched() or (rows.requires_grad and torch.is_grad_enabled()):
        preparation = Preparation(int(size).bit_length() - 1, complex(pad_with), True, ground)
        xp, wording = torch_on(rows.device), _WORDING if validate else None
        states: torch.Tensor = encoded(xp, rows, preparation, NUMPY_DTYPES[dtype], wording)
        return states
    states = torch.empty(rows.shape[0], size, dtype=dtype, device=rows.device)
    write_amplitudes(rows, states, pad_with, ground, validate)
    return states
