"""Running an Executable from Python, on the stream and in the memory of the GPU's owner."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp.backends import devices
from qdp.backends.cuda import runtime
from qdp.backends.devices import Device
from qdp.backends.executable import TABLES, Array, Executable

_BYTE = np.dtype(np.uint8)


def run(
    executable: Executable,
    device: Device,
    inputs: Sequence[int],
    results: Sequence[int],
    validate: bool,
) -> int:
    owner = devices.gpu_owner
    if device not in executable.prepared:
        places = [
            [(index, item) for index, item in enumerate(launch.arguments) if type(item) is Array]
            for launch in executable.launches
        ]
        # A copy waits for the device, so it is made once, and only if a kernel reads it.
        is_read = any(array.buffer == TABLES for arrays in places for _, array in arrays)
        tables = owner.copied(executable.tables, device) if is_read else None
        executable.prepared[device] = tables, places
    tables, places = executable.prepared[device]
    workspace = owner.new_array(executable.workspace_bytes, _BYTE, device)
    flag = owner.new_flag(device) if validate else None
    own = (0 if array is None else array.data_ptr() for array in (None, flag, tables))
    buffers = (*own, *inputs, workspace.data_ptr(), *results)
    for launch, arrays in zip(executable.launches, places, strict=True):
        arguments: list[Any] = list(launch.arguments)
        for index, array in arrays:
            base = buffers[array.buffer]
            arguments[index] = runtime.Pointer(base + array.offset, array) if base else None
        shape = launch.blocks, launch.threads
        runtime.launch(launch.kernel, device, *shape, arguments, launch.shared_bytes)
    return -1 if flag is None else int(flag.item())
