"""XLA's handler for the CPU: native/driver.py, on XLA's own threads.

A thread may start after the run is over, so the Control is on the heap. The last one frees it.
"""

import ctypes
from functools import cache

from qdp.backends.executable import HEADER
from qdp.backends.native import directory
from qdp.backends.native.directory import call, find
from qdp.backends.native.driver import BUFFERS_OFFSET, CONTROL_RECORD, Control, driver, wait_for
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import pointer, record
from qdp.backends.native.threads import NO_BAD_ROW, UNKNOWN_WORK, add_to
from qdp.backends.xla import frame as xla_frame
from qdp.backends.xla.frame import API, FRAME, attribute, calloc, free, stack

_SCHEDULE = xla_frame.STRUCTS["ThreadPool_Schedule_Args"]
_COUNT = xla_frame.STRUCTS["ThreadPool_NumThreads_Args"]
_SCHEDULE_BYTES, _COUNT_BYTES = _SCHEDULE.itemsize, _COUNT.itemsize
_CONTROL_BYTES, _LEFT = ctypes.sizeof(Control), Control.left.offset
_DRIVER, _HELPER = directory.key_of("driver"), directory.key_of("XLA's helper")


@routine
def _leave(control: int) -> None:
    """`left` is minus the number of threads that still use the Control."""
    if add_to(control + _LEFT, 1) == -1:
        free(control)


def _help(control: int) -> None:
    call(find(_DRIVER), control)
    _leave(control)


@routine
def _destroy_error(api: int, error: int) -> None:
    address = stack()
    pointer(address, 0)[0], pointer(address, 0)[2] = 24, error
    call(record(api, API).XLA_FFI_Error_Destroy, address)


@routine
def _start_helpers(frame_address: int, control: int, wanted: int) -> None:
    """Where XLA has no pool, this thread does all the work."""
    frame, address, answer = record(frame_address, FRAME), stack(), stack()
    api, count = record(frame.api, API), record(address, _COUNT)
    count.struct_size, count.ctx, count.num_threads = _COUNT_BYTES, frame.ctx, answer
    error = call(api.XLA_FFI_ThreadPool_NumThreads, address)
    if error:
        _destroy_error(frame.api, error)
        return
    helpers = max(0, min(wanted, pointer(answer, 0)[0]) - 1)
    pointer(control + _LEFT, 0)[0] -= helpers
    task = record(address, _SCHEDULE)
    task.struct_size, task.task, task.data = _SCHEDULE_BYTES, find(_HELPER), control
    for _ in range(helpers):
        error = call(api.XLA_FFI_ThreadPool_Schedule, address)
        if error:
            _destroy_error(frame.api, error)
            _leave(control)


def _handle_on_cpu(frame: int) -> int:
    if xla_frame.answered_metadata(frame):
        return 0
    error = xla_frame.unknown_layout(frame)
    if error:
        return error
    words, length = attribute(frame, 1)
    address = calloc(1, _CONTROL_BYTES + length)
    if not address:
        return xla_frame.failure(frame, "qdp is out of memory.")
    control = record(address, CONTROL_RECORD)
    control.words = xla_frame.copied(words, length, address + _CONTROL_BYTES)
    header = record(control.words, HEADER)
    control.tickets, control.first_bad, control.left = header.blocks, NO_BAD_ROW, -1
    xla_frame.read_buffers(frame, pointer(address + BUFFERS_OFFSET, 0))
    if header.threads > 1:
        _start_helpers(frame, address, header.threads)
    call(find(_DRIVER), address)
    wait_for(address, header.blocks)
    row = control.first_bad
    _leave(address)
    if row == UNKNOWN_WORK:
        return xla_frame.unknown_work(frame)
    return xla_frame.bad_row(frame, row) if row != NO_BAD_ROW and attribute(frame, 0)[1] else 0


@cache
def handler() -> CompiledKernel:
    directory.enter(_DRIVER, driver().address)
    directory.enter(_HELPER, compile_kernel(_help).address)
    return compile_kernel(_handle_on_cpu)
