"""Amplitude encoding in plain PyTorch: state = pad(x) / ‖pad(x)‖."""

import torch


def amplitude(
    rows: torch.Tensor,
    size: int,
    dtype: torch.dtype,
    pad_with: complex = 0.0,
    ground_zero_rows: bool = False,
) -> torch.Tensor:
    """(batch, features) to (batch, size) states of `dtype`, computed in double precision."""
    wide = rows.to(torch.complex128)
    padding = wide.new_full((len(wide), size - wide.shape[1]), pad_with)
    parts = torch.view_as_real(torch.cat([wide, padding], dim=1))
    # Scale by the largest magnitude first: squares of doubles above 1e154 overflow.
    peak = parts.detach().abs().amax(dim=(1, 2), keepdim=True)
    if ground_zero_rows:
        ground = torch.zeros_like(parts)
        ground[:, 0, 0] = 1
        parts = torch.where(peak == 0, ground, parts)
        peak = torch.where(peak == 0, 1, peak)
    parts = parts / peak
    parts = parts / parts.square().sum(dim=(1, 2), keepdim=True).sqrt()
    return torch.view_as_complex(parts).to(dtype)
