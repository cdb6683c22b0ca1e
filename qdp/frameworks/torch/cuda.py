"""torch as the `GpuOwner`: the CUDA kernels run on its streams, and in its memory."""

from collections.abc import Sequence
from typing import Any

import torch

from qdp.backends.cuda import runtime
from qdp.backends.executable import TABLES, Array, Executable


def require_device(device: torch.device) -> None:
    """Raise a RuntimeError, with the remedy, unless kernels can run on `device`."""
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
    runtime.require_cupy(device, remedy)


def available_bytes(device: torch.device) -> int:
    """What the driver has free, and what torch has cached but is not using."""
    free, _ = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def current_stream(device: torch.device) -> int:
    return torch.cuda.current_stream(device).cuda_stream


made_current = torch.cuda.device


def run(
    executable: Executable,
    device: torch.device,
    inputs: Sequence[int],
    results: Sequence[int],
    validate: bool,
) -> int:
    if device not in executable.prepared:
        places = [
            [(index, item) for index, item in enumerate(launch.arguments) if type(item) is Array]
            for launch in executable.launches
        ]
        # A copy waits for the device, so it is made once, and only if a kernel reads it.
        is_read = any(array.buffer == TABLES for arrays in places for _, array in arrays)
        tables = torch.from_numpy(executable.tables).to(device) if is_read else None
        executable.prepared[device] = tables, 0 if tables is None else tables.data_ptr(), places
    _, address, places = executable.prepared[device]
    workspace = torch.empty(executable.workspace_bytes, dtype=torch.uint8, device=device)
    flag = torch.full((1,), -1, dtype=torch.int64, device=device) if validate else None
    control = 0 if flag is None else flag.data_ptr()
    buffers = (0, control, address, *inputs, workspace.data_ptr(), *results)
    for launch, arrays in zip(executable.launches, places, strict=True):
        arguments: list[Any] = list(launch.arguments)
        for index, array in arrays:
            base = buffers[array.buffer]
            arguments[index] = runtime.Pointer(base + array.offset, array) if base else None
        shape = launch.blocks, launch.threads
        runtime.launch(launch.kernel, device, *shape, arguments, launch.shared_bytes)
    return -1 if flag is None else int(flag.item())
