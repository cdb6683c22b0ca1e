"""The seam between the launchers and a GPU: the only code here that calls CuPy or torch.cuda.

Launchers call through the module, as `runtime.launch(...)`, so that tests can replace the seam.
"""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from qdp.backends.cuda.kernel import NVRTC_OPTIONS, Kernel, source_text
from qdp.backends.executable import Array


class Pointer(NamedTuple):
    address: int
    array: Array  # What lies there.


# A tensor is passed as its address and None as a null pointer. An int is a long long, a float
# a double and a bool a bool; for any other C++ type, pass the NumPy scalar that matches it.
Argument = torch.Tensor | Pointer | int | float | np.generic | None

# What a block may use without asking, static and dynamic together.
_DEFAULT_SHARED_BYTES = 48 * 1024


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # The most for one block, static and dynamic together.
    resident_bytes: int  # A multiprocessor's shared memory.
    resident_threads: int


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
    require_cupy(device, remedy)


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


def available_bytes(device: torch.device) -> int:
    """What the driver has free, and what torch has cached but is not using."""
    free, _ = torch.cuda.mem_get_info(device)
    return free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


@cache
def limits(device: torch.device) -> Limits:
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
    device: torch.device,
    grid: int | tuple[int, ...],
    block: int | tuple[int, ...],
    arguments: Sequence[Argument],
    shared_bytes: int = 0,
) -> None:
    """Queue `kernel` on torch's current stream of `device`, where every tensor must be.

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
    # The raw handle saves building a torch Stream on every launch.
    stream = _stream(torch._C._cuda_getCurrentRawStream(device.index))
    if cupy.cuda.runtime.getDevice() == device.index:
        _load(kernel, device)(grid, block, values, shared_mem=shared_bytes, stream=stream)
    else:
        with torch.cuda.device(device):
            _load(kernel, device)(grid, block, values, shared_mem=shared_bytes, stream=stream)


def _passed(value: Argument, device: torch.device) -> Any:
    if not isinstance(value, torch.Tensor):
        return value.address if isinstance(value, Pointer) else value
    if value.device != device:
        raise ValueError(
            f"a tensor is on {value.device}, but the work is on {device}. "
            f"Move it with .to({str(device)!r})."
        )
    return value.data_ptr()


def load(kernels: Collection[Kernel], device: torch.device) -> dict[Kernel, int]:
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
def _load(kernel: Kernel, device: torch.device) -> Any:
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
