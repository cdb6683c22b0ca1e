"""Picking elements, some more than once, with a gradient that repeats bit for bit."""

import torch


def pick(tensor: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """tensor[..., indices], for one-dimensional `indices`."""
    # Backward, index_select adds atomically on a GPU, and indexing does on a CPU.
    return tensor[..., indices] if tensor.is_cuda else tensor.index_select(-1, indices)
