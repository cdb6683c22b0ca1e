"""The amplitude encoder as a differentiable operation: state = pad(x) / ‖pad(x)‖."""

from typing import Any

import torch

from qdp.backends import backend_for
from qdp.backends.reference.amplitude import amplitude as amplitude_twin
from qdp.engine.transforms import is_transformed


class BadRowError(ValueError):
    """A row that has no state. Callers that split a batch renumber it with `at`."""

    def __init__(self, row: int | tuple[int, ...], problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem

    def __str__(self) -> str:
        return f"row {self.row} {self.problem}"

    def at(self, row: int | tuple[int, ...]) -> "BadRowError":
        return BadRowError(row, self.problem)


def bad_row_error(rows: torch.Tensor, row: int, zero_remedy: str) -> BadRowError:
    """Say what is wrong with a row that a kernel has flagged."""
    values = rows[row].detach()
    if values.is_floating_point() or values.is_complex():
        columns = torch.nonzero(~torch.isfinite(values))
        if len(columns):
            column = int(columns[0])
            kind = "NaN" if torch.isnan(values[column]) else "infinity"
            return BadRowError(
                row, f"holds {kind} in column {column}. Replace the value, or drop the row."
            )
    return BadRowError(row, f"is all zeros, so it has no direction to encode. {zero_remedy}")


def amplitude_gradient(
    rows: torch.Tensor, states: torch.Tensor, cotangent: torch.Tensor, pad_with: complex
) -> torch.Tensor:
    """∂L/∂x = (g − y Re⟨y, g⟩) / ‖x‖ for y = x / ‖x‖; itself differentiable."""
    features = rows.shape[1]
    if not rows.is_complex() and not pad_with.imag:
        states, cotangent, pad_with = states.real, cotangent.real, pad_with.real
    if not pad_with:
        states, cotangent = states[:, :features], cotangent[:, :features]
    # ‖x‖ = ⟨y, x⟩ has no squares to overflow.
    norm = (states[:, :features].conj() * rows).sum(dim=1, keepdim=True)
    if pad_with:
        norm = norm + states[:, features:].conj().sum(dim=1, keepdim=True) * pad_with
    norm = norm.real
    along = (states.conj() * cotangent).sum(dim=1, keepdim=True).real
    # A zero row that was grounded is a constant.
    gradient = (cotangent - states * along)[:, :features] / torch.where(norm == 0, torch.inf, norm)
    return (gradient if rows.is_complex() else gradient.real).to(rows.dtype)


def write_amplitudes(
    rows: torch.Tensor, out: torch.Tensor, pad_with: complex, ground: bool, validate: bool
) -> None:
    """Encode (batch, features) `rows` into (batch, 2**n) `out`, with no gradient."""
    if not out.numel():
        return
    if rows.is_conj() or rows.is_neg():
        rows = rows.resolve_conj().resolve_neg()
    bad_row = backend_for(out.device).encode_amplitude(rows, out, pad_with, ground, validate)
    if validate and bad_row >= 0:
        raise bad_row_error(rows, bad_row, 'Drop it, or pass on_zero="ground".')


class _Amplitude(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, size: int, dtype: torch.dtype, *settings: Any
    ) -> torch.Tensor:
        states = rows.new_empty((rows.shape[0], size), dtype=dtype)
        write_amplitudes(rows, states, *settings)
        ctx.pad_with = settings[0]
        ctx.save_for_backward(rows, states)
        return states

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, states = ctx.saved_tensors
        return amplitude_gradient(rows, states, cotangent, ctx.pad_with), *[None] * 5


def amplitude(
    rows: torch.Tensor,
    size: int,
    dtype: torch.dtype,
    pad_with: complex = 0.0,
    ground: bool = False,
    validate: bool = True,
) -> torch.Tensor:
    """(batch, features) to (batch, size) states, differentiable in `rows`."""
    if is_transformed():
        return amplitude_twin(rows, size, dtype, pad_with, ground)
    if rows.requires_grad and torch.is_grad_enabled():
        # A copy: the backward pass reads the rows, and the caller may have refilled them by then.
        return _Amplitude.apply(rows.clone(), size, dtype, pad_with, ground, validate)
    states = torch.empty(rows.shape[0], size, dtype=dtype, device=rows.device)
    write_amplitudes(rows, states, pad_with, ground, validate)
    return states
