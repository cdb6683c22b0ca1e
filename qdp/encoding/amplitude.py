"""The amplitude encoder on torch tensors: state = pad(x) / ‖pad(x)‖."""

import torch

from qdp.backends import backend_for
from qdp.backends.plan import Preparation
from qdp.backends.rows import NUMPY_DTYPES
from qdp.engine.errors import BadRowError, Wording
from qdp.engine.operations import encoded
from qdp.frameworks.torch.adapter import torch_on
from qdp.frameworks.torch.levels import is_watched

_WORDING = Wording('Drop it, or pass on_zero="ground".')


def bad_row_error(rows: torch.Tensor, row: int) -> BadRowError:
    return BadRowError(row, _WORDING.of_features(torch_on(rows.device).to_numpy(rows[row])))


def write_amplitudes(
    rows: torch.Tensor, out: torch.Tensor, pad_with: complex, ground: bool, validate: bool
) -> None:
    """Encode (batch, features) `rows` into (batch, 2**n) `out`, with no gradient."""
    if is_watched():
        out.copy_(amplitude(rows, out.shape[1], out.dtype, pad_with, ground, validate))
    elif out.numel():
        if rows.is_conj() or rows.is_neg():
            rows = rows.resolve_conj().resolve_neg()
        bad_row = backend_for(out.device).encode_amplitude(rows, out, pad_with, ground, validate)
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
