"""Running all the launches of an Executable in one native call, on any number of threads.

Every block of every launch is a ticket, in order. A thread that takes one waits until all the
earlier launches are done, and runs the kernel on a private copy of its job. No thread is ever
waited for unless it holds a ticket, so threads may join late or not at all.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from qdp.backends.executable import (
    ALIGNMENT,
    BUFFERS,
    CALL_COUNT,
    CALL_COUNTS,
    CONTROL,
    HEADER,
    INPUTS,
    LAUNCH,
    TABLES,
    WORKSPACE,
    Executable,
)
from qdp.backends.native import directory, host, threads
from qdp.backends.native.directory import call, find
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import routine
from qdp.backends.native.simd import pointer, record
from qdp.backends.native.threads import NO_BAD_ROW, UNKNOWN_WORK, add_to, lower_to, read
from qdp.backends.native.workspace import work_bytes

# A thread's scratch begins with its job. The rest is the kernel's.
JOB_BYTES = 512
_KEPT_BYTES = 1 << 25
_SPINS = 2000
_HEADER_BYTES, _LAUNCH_BYTES = HEADER.itemsize, LAUNCH.itemsize


class Control(ctypes.Structure):
    """One run. `words` is the address of `Executable.words`."""

    _fields_ = (
        *threads.integer_fields("ticket tickets done first_bad is_cancelled started left words"),
        ("buffers", ctypes.c_int64 * BUFFERS),
    )


CONTROL_RECORD = np.dtype([(name, np.int64) for name, *_ in Control._fields_[:-1]])
BUFFERS_OFFSET, CANCELLED_OFFSET = Control.buffers.offset, Control.is_cancelled.offset
_DONE, _FIRST_BAD, _STARTED = Control.done.offset, Control.first_bad.offset, Control.started.offset

_YIELD = directory.key_of("yield")
if sys.platform == "win32":
    directory.enter(_YIELD, ctypes.windll.kernel32.SwitchToThread)
else:
    directory.enter(_YIELD, ctypes.CDLL(None).sched_yield)
_COUNTS, _counts = directory.key_of("call counts"), np.zeros(CALL_COUNTS, np.int64)
directory.enter(_COUNTS, _counts.ctypes.data)
_pack_buffers = struct.Struct(f"{BUFFERS - INPUTS.start}q").pack
_kept = threading.local()


@routine
def wait_for(control: int, tickets: int) -> bool:
    """Wait until that many tickets are done. Returns False if the run is cancelled."""
    spins = 0
    while not read(control + CANCELLED_OFFSET):
        if read(control + _DONE) >= tickets:
            return True
        spins += 1
        if spins > _SPINS:
            call(find(_YIELD))  # The ticket's holder may need this core.
    return False


@routine
def aligned(address: int) -> int:
    return (address + ALIGNMENT - 1) & -ALIGNMENT


@routine
def write_arguments(launch: int, buffers: Any, workspace: int, out: Any) -> None:
    count, words = record(launch, LAUNCH).arguments, pointer(launch + _LAUNCH_BYTES, 0)
    for index in range(count):
        buffer = words[count + index]
        if buffer == CALL_COUNT:
            out[index] = add_to(find(_COUNTS) + words[index], 1)
        else:
            out[index] = (workspace if buffer == WORKSPACE else buffers[buffer]) + words[index]


@routine
def next_launch(launch: int) -> int:
    return int(launch + _LAUNCH_BYTES + 16 * record(launch, LAUNCH).arguments)


@routine
def _run_ticket(control: int, launch: Any, scratch: int, ticket: int) -> None:
    kernel, job = find(launch.kernel), pointer(scratch, 0)
    job[0] = job[1] = ticket
    job[2] = NO_BAD_ROW if kernel else UNKNOWN_WORK
    if kernel:
        call(kernel, scratch)
    if job[2] != NO_BAD_ROW:
        lower_to(control + _FIRST_BAD, job[2] + launch.first_row * (job[2] >= 0))


def _work(address: int) -> None:
    control = record(address, CONTROL_RECORD)
    ticket = add_to(address, 1)
    if ticket >= control.tickets:
        return  # The run may be over, and then nothing but the Control exists.
    header, buffers = record(control.words, HEADER), pointer(address + BUFFERS_OFFSET, 0)
    buffers[CONTROL] = address
    scratch = aligned(buffers[WORKSPACE])
    workspace = scratch + header.threads * header.scratch_bytes
    scratch += add_to(address + _STARTED, 1) * header.scratch_bytes
    launch, first, left = control.words + _HEADER_BYTES, 0, header.launches
    while ticket < control.tickets:
        while ticket >= first + record(launch, LAUNCH).blocks:
            first += record(launch, LAUNCH).blocks
            launch, left = next_launch(launch), left - 1
        if not wait_for(address, first):
            return
        joined = launch
        for _ in range(left):
            if joined != launch and record(joined, LAUNCH).blocks:
                break
            write_arguments(joined, buffers, workspace, pointer(scratch, 0))
            _run_ticket(address, record(joined, LAUNCH), scratch, ticket - first)
            joined = next_launch(joined)
        add_to(address + _DONE, 1)
        ticket = add_to(address, 1)


@cache
def driver() -> CompiledKernel:
    return compile_kernel(_work)


def _prepare(executable: Executable) -> tuple[Any, ...]:
    tickets, words = sum(launch.blocks for launch in executable.launches), executable.words
    control = Control(tickets=tickets, first_bad=NO_BAD_ROW, words=words.ctypes.data)
    control.buffers[TABLES] = executable.tables.ctypes.data
    head = bytes(control)[: BUFFERS_OFFSET + 8 * INPUTS.start]
    start = threads.run_interruptibly if executable.is_long else threads.run
    # The words are kept alive here: a second thread may replace `executable.words` by its own.
    return executable.prepared.setdefault("cpu", (head, start, driver(), words))


def _workspace(size: int) -> tuple[int, Any]:
    """Its address, and the array that keeps it alive. A small one is kept for this thread."""
    memory = work_bytes(size)
    address = memory.ctypes.data
    if size >= host.LARGE_BYTES:
        host.advise_huge_pages(address, size)
    if size <= _KEPT_BYTES:
        _kept.memory = size, address, memory
    return address, memory


def run(
    executable: Executable,
    device: Any,
    inputs: Sequence[int],
    results: Sequence[int],
    validate: bool,
) -> int:
    head, start, kernel, _ = executable.prepared.get("cpu") or _prepare(executable)
    size, workspace, _ = getattr(_kept, "memory", (0, 0, None))
    if size < executable.workspace_bytes:
        workspace, _ = _workspace(executable.workspace_bytes)
    if executable.nbytes >= host.LARGE_BYTES:
        for result, address in zip(executable.results, results, strict=True):
            if result and result.nbytes >= host.LARGE_BYTES:
                host.advise_huge_pages(address, result.nbytes)
    control = Control.from_buffer_copy(head + _pack_buffers(*inputs, workspace, *results))
    start(kernel, control, executable.threads)
    row: int = control.first_bad
    if row == UNKNOWN_WORK:
        raise RuntimeError("qdp's kernels met a step of a kind that they do not know.")
    return -1 if row == NO_BAD_ROW else row
