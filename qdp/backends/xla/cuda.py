"""XLA's handler for CUDA. It is host code: it queues an Executable's launches on XLA's stream.

XLA has made the device's primary context current, and CuPy has loaded the kernels into that.
"""

import ctypes
import sys
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import numpy as np

from qdp.backends.cuda import runtime
from qdp.backends.devices import PlainDevice
from qdp.backends.executable import CONTROL, HEADER, LAUNCH, WORKSPACE
from qdp.backends.native import directory
from qdp.backends.native.directory import call, find
from qdp.backends.native.driver import aligned, next_launch, write_arguments
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import pointer, record
from qdp.backends.xla import frame as xla_frame
from qdp.backends.xla.frame import API, FRAME, attribute, calloc, failure, free, stack, text

FUNCTIONS = "cuLaunchKernel", "cuMemsetD8Async", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"
_LAUNCH_KERNEL, _SET, _COPY, _WAIT = map(directory.key_of, FUNCTIONS)
_STREAM = xla_frame.STRUCTS["Stream_Get_Args"]
_ORDINAL = xla_frame.STRUCTS["DeviceOrdinal_Get_Args"]
_STREAM_BYTES, _ORDINAL_BYTES, _HEADER_BYTES = _STREAM.itemsize, 28, HEADER.itemsize


def enter_kernels(kernels: Collection[Any], devices: Iterable[PlainDevice]) -> None:
    """Put the kernels in the directory. Each device has its own handle for a kernel."""
    for device in devices:
        for kernel, handle in runtime.load(kernels, device).items():
            directory.enter(kernel.key | ((device.index or 0) + 1) << 32, handle)


@routine
def _queue(frame: int, words: int, stream: int, device: int) -> int:
    buffers, values, places = pointer(stack(), 0), stack(), stack()
    xla_frame.read_buffers(frame, buffers)
    for index in range(xla_frame.STACK_WORDS):
        pointer(places, 0)[index] = values + 8 * index
    status, flag, answer = np.int32(0), aligned(buffers[WORKSPACE]), stack()
    if attribute(frame, 0)[1]:
        buffers[CONTROL] = flag
        status = np.int32(call(find(_SET), flag, 255, 8, stream))
    address = words + _HEADER_BYTES
    for _ in range(record(words, HEADER).launches):
        launch = record(address, LAUNCH)
        kernel = find(launch.kernel | (device + 1) << 32)
        if not kernel:
            return xla_frame.unknown_work(frame)
        write_arguments(address, buffers, flag, pointer(values, 0))
        blocks, threads, shared = launch.blocks, launch.threads, launch.shared_bytes
        if not status:
            start = find(_LAUNCH_KERNEL)
            found = call(start, kernel, blocks, 1, 1, threads, 1, 1, shared, stream, places, 0)
            status = np.int32(found)
        address = next_launch(address)
    pointer(answer, 0)[0] = -1
    if buffers[CONTROL]:
        status = status or np.int32(call(find(_COPY), answer, flag, 8, stream))
        status = status or np.int32(call(find(_WAIT), stream))
    if status:
        return xla_frame.numbered(frame, text("qdp: CUDA's driver gave error "), status, 0, 0)
    row = pointer(answer, 0)[0]
    return xla_frame.bad_row(frame, row) if row >= 0 else 0


def _handle_on_gpu(address: int) -> int:
    if xla_frame.answered_metadata(address):
        return 0
    error = xla_frame.unknown_layout(address)
    if error:
        return error
    frame, stream_args, ordinal_args = record(address, FRAME), stack(), stack()
    api = record(frame.api, API)
    stream, ordinal = record(stream_args, _STREAM), record(ordinal_args, _ORDINAL)
    stream.struct_size, stream.ctx = _STREAM_BYTES, frame.ctx
    ordinal.struct_size, ordinal.ctx = _ORDINAL_BYTES, frame.ctx
    error = call(api.XLA_FFI_Stream_Get, stream_args)
    if not error:
        error = call(api.XLA_FFI_DeviceOrdinal_Get, ordinal_args)
    if error:
        return int(error)
    words, length = attribute(address, 1)
    copy = calloc(1, length)
    if not copy:
        return failure(address, "qdp is out of memory.")
    error = _queue(
        address, xla_frame.copied(words, length, copy), stream.stream, ordinal.device_ordinal
    )
    free(copy)
    return int(error)


def driver_library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def handler() -> CompiledKernel:
    library = driver_library()
    for name in FUNCTIONS:
        directory.enter(directory.key_of(name), getattr(library, name))
    return compile_kernel(_handle_on_gpu)
