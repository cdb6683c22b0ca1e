"""Running an Executable on torch's stream, in torch's memory."""

from collections.abc import Sequence
from typing import Any

import torch

from qdp.backends.cuda import runtime
from qdp.backends.executable import Array, Executable


def run(
    executable: Executable,
    device: torch.device,
    inputs: Sequence[int],
    results: Sequence[int],
    validate: bool,
) -> int:
    if device not in executable.prepared:
        # Copied to the device once, so that later steps copy nothing.
        places = [
            [(index, item) for index, item in enumerate(launch.arguments) if type(item) is Array]
            for launch in executable.launches
        ]
        executable.prepared[device] = torch.from_numpy(executable.tables).to(device), places
    tables, places = executable.prepared[device]
    workspace = torch.empty(executable.workspace_bytes, dtype=torch.uint8, device=device)
    flag = torch.full((1,), -1, dtype=torch.int64, device=device) if validate else None
    control = 0 if flag is None else flag.data_ptr()
    buffers = (0, control, tables.data_ptr(), *inputs, workspace.data_ptr(), *results)
    for launch, arrays in zip(executable.launches, places, strict=True):
        arguments: list[Any] = list(launch.arguments)
        for index, array in arrays:
            base = buffers[array.buffer]
            arguments[index] = runtime.Pointer(base + array.offset, array) if base else None
        shape = launch.blocks, launch.threads
        runtime.launch(launch.kernel, device, *shape, arguments, launch.shared_bytes)
    return -1 if flag is None else int(flag.item())
