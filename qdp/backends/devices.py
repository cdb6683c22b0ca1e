"""Devices and their memory, as the backends see them without knowing any framework."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

# An array on a device. Backends use its `data_ptr`, `shape`, `itemsize`, `device` and `new_empty`.
Tensor = Any


class Device(Protocol):
    """A `torch.device` is one."""

    def __hash__(self) -> int: ...

    @property
    def type(self) -> str: ...

    @property
    def index(self) -> int | None: ...


class PlainDevice(NamedTuple):
    """The device of NumPy or JAX. If it is a GPU, XLA alone manages its memory."""

    type: str
    index: int | None = None  # type: ignore[assignment]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"


CPU = PlainDevice("cpu")


class GpuOwner(Protocol):
    """Lends its streams and memory to kernels that Python launches (frameworks/torch/cuda.py)."""

    def require_device(self, device: Any) -> None: ...

    def available_bytes(self, device: Any) -> int: ...

    def current_stream(self, device: Any) -> int: ...

    def made_current(self, device: Any) -> AbstractContextManager[Any]: ...

    def run(
        self, executable: Any, device: Any, inputs: Any, results: Any, validate: bool
    ) -> int: ...


gpu_owner: GpuOwner  # torch's adapter sets it. XLA's handler brings its own stream and memory.
