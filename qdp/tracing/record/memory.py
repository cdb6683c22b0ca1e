"""Tensors whose memory NumPy, or another library, can write to with no torch call.

A recording keeps a copy of each, as it was when it was used.
"""

import torch


def memory_of(tensor: torch.Tensor) -> int:
    """The same number for tensors that share their storage."""
    storage = _storage_of(tensor)
    return id(_unwrapped(tensor)) if storage is None else storage.data_ptr()


def is_borrowed(tensor: torch.Tensor) -> bool:
    """Whether another library owns its memory, as after `from_numpy`. torch cannot resize that."""
    storage = _storage_of(tensor)
    return storage is not None and not storage.resizable()


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C.DisableTorchFunction():
        return tensor.detach().clone()


def has_same_bytes(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        pair = (t.detach().resolve_conj().resolve_neg().flatten() for t in (tensor, copy))
        dense = (t.clone(memory_format=torch.contiguous_format) for t in pair)
        return torch.equal(*(t.view(torch.uint8) for t in dense))


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        tensor = _unwrapped(tensor)
        if tensor.layout is not torch.strided or not tensor.numel():
            return None
        storage = tensor.untyped_storage()
        return None if storage.device.type == "meta" else storage
