"""torch as the `GpuOwner`: the CUDA kernels run on its streams, and in its memory."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from qdp.frameworks.torch.rows import TORCH_DTYPES


def require_device(device: torch.device) -> None:
    """Raise a RuntimeError, with the remedy, unless kernels can run on `device`."""
    from qdp.backends.cuda.runtime import require_cupy

    if torch.version.cuda is None:
        raise RuntimeError(
            f"{device} needs a CUDA build of torch, but torch {torch.__version__} is not one. "
            'Install one from pytorch.org, or use device="cpu".'
        )
    major = torch.version.cuda.split(".")[0]
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0:
        raise RuntimeError(
            f"{device} needs an NVIDIA GPU, but torch finds none. Check that nvidia-smi shows "
            f"one, with a driver for CUDA {major} or later, and that CUDA_VISIBLE_DEVICES does "
            'not hide it; or use device="cpu".'
        )
    if (device.index or 0) >= count:
        raise RuntimeError(
            f"there is no {device}: torch finds {count} GPU(s). Pass an index below {count}."
        )
    if int(major) >= 13 and (capability := torch.cuda.get_device_capability(device)) < (7, 5):
        raise RuntimeError(
            f"{device} has compute capability {capability[0]}.{capability[1]}, but torch is built "
            f"for CUDA {major}, which starts at 7.5. Install a torch for CUDA 12, and qdp's cuda12 "
            "extra: pip install 'torch<2.11' '.[cuda12]' in its checkout."
        )
    remedy = (
        f"torch is built for CUDA {torch.version.cuda}, so remove any other CuPy and install "
        f"qdp's cuda{major} extra: pip install '.[cuda{major}]' in its checkout."
    )
    require_cupy(device, remedy)


def available_bytes(device: torch.device) -> int:
    """What the driver has free, and what torch has cached but is not using."""
    free, _ = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def current_stream(device: torch.device) -> int:
    """The raw handle saves building a torch Stream on every launch."""
    return torch._C._cuda_getCurrentRawStream(device.index)


def made_current(device: torch.device) -> AbstractContextManager[Any]:
    return torch.cuda.device(device)


def new_array(length: int, dtype: np.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty(length, dtype=TORCH_DTYPES[dtype], device=device)


def new_flag(device: torch.device) -> torch.Tensor:
    """For the number of a bad row, or -1."""
    return torch.full((1,), -1, dtype=torch.int64, device=device)


def copied(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(array).to(device)
