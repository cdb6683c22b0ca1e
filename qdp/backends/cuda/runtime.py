"""The only code that reaches a GPU, through CuPy and through the `GpuOwner`.

Launchers call through the module, as `runtime.launch(...)`, so that tests can stand in for it.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qdp.backends import devices
from qdp.backends.cuda.kernel import NVRTC_OPTIONS, Kernel, source_text
from qdp.backends.devices import Device, Tensor
from qdp.backends.executable import Array


class Pointer(NamedTuple):
    address: int
    array: Array  # What lies there.


# A tensor is passed as its address and None as a null pointer. An int is a long long, a float
# a double and a bool a bool; for any other C++ type, pass the NumPy scalar that matches it.
Argument = Tensor | Pointer | int | float | np.generic | None

# What a block may use without asking, static and dynamic together.
_DEFAULT_SHARED_BYTES = 48 * 1024


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # The most for one block, static and dynamic together.
    resident_bytes: int  # A multiprocessor's shared memory.
    resident_threads: int


def require_cupy(device: object, remedy: str) -> None:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise RuntimeError(f"{device} needs a working CuPy ({cause}). {remedy}") from error
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        raise RuntimeError(f"{device} needs CuPy 14.2 or later, not {cupy.__version__}. {remedy}")


def available_bytes(device: Device) -> int:
    return devices.gpu_owner.available_bytes(device)


def run(*arguments: Any) -> int:
    return devices.gpu_owner.run(*arguments)


@cache
def limits(device: Device) -> Limits:
    import cupy

    attribute = cupy.cuda.runtime.deviceGetAttribute
    return Limits(
        attribute(cupy.cuda.runtime.cudaDevAttrMultiProcessorCount, device.index),
        attribute(cupy.cuda.runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, device.index),
        attribute(cupy.cuda.runtime.cudaDevAttrMaxSharedMemoryPerMultiprocessor, device.index),
        attribute(cupy.cuda.runtime.cudaDevAttrMaxThreadsPerMultiProcessor, device.index),
    )


def launch(
    kernel: Kernel,
    device: Device,
    grid: int | tuple[int, ...],
    block: int | tuple[int, ...],
    arguments: Sequence[Argument],
    shared_bytes: int = 0,
) -> None:
    """Queue `kernel` on the owner's current stream of `device`, where every tensor must be.

    It neither waits nor copies, so a CUDA graph can capture it once the kernel has run before.
    `shared_bytes` is the block's dynamic shared memory.
    """
    import cupy

    values = [
        value if value is None or type(value) is int else _passed(value, device)
        for value in arguments
    ]
    grid = grid if isinstance(grid, tuple) else (grid,)
    block = block if isinstance(block, tuple) else (block,)
    stream = _stream(devices.gpu_owner.current_stream(device))
    if cupy.cuda.runtime.getDevice() == device.index:
        _load(kernel, device)(grid, block, values, shared_mem=shared_bytes, stream=stream)
    else:
        with devices.gpu_owner.made_current(device):
            _load(kernel, device)(grid, block, values, shared_mem=shared_bytes, stream=stream)


def _passed(value: Any, device: Device) -> Any:
    if isinstance(value, Pointer):
        return value.address
    if not hasattr(value, "data_ptr"):
        return value
    if value.device != device:
        raise ValueError(
            f"a tensor is on {value.device}, but the work is on {device}. "
            f"Move it with .to({str(device)!r})."
        )
    return value.data_ptr()


def load(kernels: Collection[Kernel], device: Device) -> dict[Kernel, int]:
    """Compile them side by side. Gives each one's CUfunction, in the device's primary context.

    The current device belongs to a thread. Choosing it on the caller's would mean going back to
    GPU 0 afterwards, which makes a context there.
    """
    import cupy

    def handle(kernel: Kernel) -> int:
        cupy.cuda.runtime.setDevice(device.index)
        return int(_load(kernel, device).ptr)

    with ThreadPoolExecutor() as pool:
        return dict(zip(kernels, pool.map(handle, kernels), strict=True))


@cache
def _load(kernel: Kernel, device: Device) -> Any:
    """Compile for `device`, which must be current, or read CuPy's disk cache."""
    import cupy

    module = cupy.RawModule(
        code=source_text(kernel.file), options=NVRTC_OPTIONS, name_expressions=[kernel.name]
    )
    function = module.get_function(kernel.name)
    # The opt-in is only a ceiling. Raise it once, so that no launch has to.
    most = limits(device).shared_bytes
    if most > _DEFAULT_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = most - function.shared_size_bytes
    return function.kernel


class _StreamHandle(NamedTuple):
    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@cache
def _stream(address: int) -> Any:
    import cupy

    return cupy.cuda.Stream.from_external(_StreamHandle(address))
