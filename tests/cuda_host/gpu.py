"""The stand-in for `qdp.backends.cuda.runtime`. It refuses whatever CUDA would."""

import ctypes
import math
import random
from typing import NamedTuple

import numpy as np
import torch

from cuda_host.worker import Counts, KernelFault, Parameter, Worker
from qdp.backends.cuda.kernel import Kernel
from qdp.backends.cuda.runtime import Limits, Pointer

_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_THREADS = (1024, 1024, 64)
_AS_CUPY_PASSES = {bool: np.bool_, int: np.int64, float: np.float64}
# From the table of compute capabilities in NVIDIA's programming guide, and the cards' data sheets.
CARDS = {
    "T4": ("sm_75", Limits(40, 64 << 10, 64 << 10, 1024)),
    "A100": ("sm_80", Limits(108, 163 << 10, 164 << 10, 2048)),
    "L4": ("sm_89", Limits(58, 99 << 10, 100 << 10, 1536)),
    "H100": ("sm_90", Limits(132, 227 << 10, 228 << 10, 2048)),
    "RTX 5090": ("sm_120", Limits(170, 99 << 10, 100 << 10, 1536)),
}


class Launch(NamedTuple):
    kernel: Kernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int


class HostGpu:
    """An A100 by default. A test may change the limits, and read `launches` and `counts`."""

    def __init__(self, worker: Worker, seed: int) -> None:
        self.become("A100")
        self.counts_conflicts = False
        self.counts: list[Counts] = []
        self.free_bytes = 4 << 30
        self.launches: list[Launch] = []
        self._worker = worker
        self._seeds = random.Random(seed)

    def become(self, card):
        self.multiprocessors, self.shared_bytes, *self._resident = CARDS[card][1]

    def limits(self, device):
        return Limits(self.multiprocessors, self.shared_bytes, *self._resident)

    def available_bytes(self, device):
        return self.free_bytes

    def launch(self, kernel, device, grid, block, arguments, shared_bytes=0):
        grid, block = _shape("grid", grid, _MOST_BLOCKS), _shape("block", block, _MOST_THREADS)
        if math.prod(block) > 1024:
            raise KernelFault(f"block {block} has more than 1024 threads")
        if not 0 <= shared_bytes <= self.shared_bytes:
            raise KernelFault(f"too much shared memory: {shared_bytes} of {self.shared_bytes}")
        parameters = self._worker.parameters(kernel)
        if len(arguments) != len(parameters):
            raise KernelFault(
                f"{kernel.name} takes {len(parameters)} arguments, not {len(arguments)}"
            )
        values = [
            (_value if parameter.access == "v" else _pointer)(
                argument, parameter, f"argument {index} of {kernel.name}"
            )
            for index, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True))
        ]
        self.launches.append(Launch(kernel, grid, block, shared_bytes))
        settings = [*grid, *block, shared_bytes, self.shared_bytes, self._seeds.getrandbits(31)]
        self.counts.append(self._worker.run(kernel, [*settings, self.counts_conflicts], values))


def _shape(what, shape, most):
    shape = shape if isinstance(shape, tuple) else (shape,)
    shape += (1,) * (3 - len(shape))
    if not all(1 <= extent <= limit for extent, limit in zip(shape, most, strict=True)):
        raise KernelFault(f"{what} {shape} is outside (1, 1, 1) to {most}")
    return shape


def _value(argument, parameter: Parameter, place: str) -> int:
    if type(argument) in _AS_CUPY_PASSES:
        argument = _AS_CUPY_PASSES[type(argument)](argument)
    if not isinstance(argument, np.generic):
        raise KernelFault(f"{place} must be a scalar, not {type(argument).__name__}")
    _check_type(argument.dtype.kind.replace("u", "i"), argument.itemsize, parameter, place)
    return int.from_bytes(argument.tobytes(), "little")


def tensor_at(address, array):
    """Over just the elements that `array` names, so that the sanitizer sees any overrun."""
    if 0 in array.shape:
        return torch.from_numpy(np.empty(0, np.int64 if array.dtype.names else array.dtype))
    last = sum((count - 1) * stride for count, stride in zip(*array[-2:], strict=True))
    memory = (ctypes.c_char * ((last + 1) * array.dtype.itemsize)).from_address(address)
    if array.dtype.names in (("bfloat16",), ("complex32",)):
        dtype = getattr(torch, array.dtype.names[0])
        return torch.frombuffer(memory, dtype=dtype).as_strided(*array[-2:])
    if array.dtype.names:
        return torch.frombuffer(
            memory, dtype=torch.int32 if array.dtype.itemsize % 8 else torch.int64
        )
    return torch.from_numpy(np.frombuffer(memory, array.dtype)).as_strided(*array[-2:])


def _pointer(argument, parameter: Parameter, place: str) -> torch.Tensor | int:
    if argument is None:
        return 0
    if isinstance(argument, Pointer):
        argument = tensor_at(*argument)
    if not isinstance(argument, torch.Tensor):
        raise KernelFault(f"{place} must be a tensor or None, not {type(argument).__name__}")
    if argument.is_conj() or argument.is_neg():
        raise KernelFault(f"{place} is a lazy view, so its memory does not hold its values")
    if parameter.kind != "?":
        part = argument.dtype.to_real()
        kind = "f" if part.is_floating_point else "b" if parameter.kind == "b" else "i"
        _check_type(kind, part.itemsize, parameter, place)
    return argument if argument.numel() else 0


def _check_type(kind: str, size: int, parameter: Parameter, place: str) -> None:
    if (kind, size) != (parameter.kind, parameter.bytes):
        raise KernelFault(
            f"{place} has type {kind}{size}, but the kernel takes {parameter.kind}{parameter.bytes}"
        )
