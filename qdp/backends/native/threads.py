"""Running a kernel on several threads.

A job is a C struct whose first field is a ticket counter, starting at 0. Every thread runs the
same kernel on the same job, and takes numbered pieces of work, by adding 1 to it, until none is
left. A piece's result never depends on which thread took it.

Where torch runs on GNU OpenMP its threads are borrowed: they spin for a while after each torch
operation, and threads of our own would have to fight them for the cores. Elsewhere, and after a
fork, which that runtime does not survive, a pool does the work.
"""

import ctypes
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from qdp.backends.native import openmp
from qdp.backends.native.language.values import INT64, Value, cast, emitting
from qdp.backends.native.simd import pointer

# How the job of a launch begins (see driver.py). The kernel does tickets `ticket` to `last_ticket`.
JOB_HEAD = "ticket last_ticket first_bad"
NO_BAD_ROW = 1 << 62
# In place of a bad row: the kernel, or a step in its tables, is not one that this process knows.
UNKNOWN_WORK = -2


def integer_fields(names: str) -> list[tuple[str, Any]]:
    """Fields of a job, for counts and addresses alike."""
    return [(name, ctypes.c_int64) for name in names.split()]


def _update(operation: str, address: Any, value: Any) -> Any:
    """Changes the int64 at `address` atomically, and returns its old value."""
    place, operand = pointer(address, 0).llvm, cast(value, INT64).llvm
    return Value(emitting.get().atomic_rmw(operation, place, operand, "seq_cst"), INT64)


add_to, lower_to = partial(_update, "add"), partial(_update, "min")


def read(address: Any) -> Any:
    """The int64 at `address`. What its writer stored earlier is then visible too."""
    place = pointer(address, 0).llvm
    return Value(emitting.get().load_atomic(place, "acquire", 8, typ=INT64.llvm), INT64)


_pool = ThreadPoolExecutor(os.cpu_count(), "qdp")


def _after_fork() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), "qdp")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def threads_for(work: float, usable: int) -> int:
    """How many threads a job deserves, where each unit of `work` is worth one thread."""
    return max(1, min(usable, int(work)))


def run(kernel: Any, job: ctypes.Structure, threads: int) -> None:
    address = ctypes.addressof(job)
    if threads == 1:
        kernel.call(address)
    elif parallel := openmp.parallel():
        parallel(kernel.address, address, threads, 0)
    else:
        helpers = [_pool.submit(kernel.call, address) for _ in range(threads - 1)]
        try:
            kernel.call(address)
        finally:
            wait([helper for helper in helpers if not helper.cancel()])


def run_interruptibly(kernel: Any, job: Any, threads: int) -> None:
    """For a long job, whose kernel returns soon after `job.is_cancelled` is set.

    Python handles a signal only between calls, so this thread waits while the pool works.
    """
    workers: list[Future[None]] = []
    try:
        for _ in range(threads):
            workers.append(_pool.submit(kernel.call, ctypes.addressof(job)))
        # On Windows only a wait that ends lets Ctrl-C through.
        while wait(workers, timeout=0.1).not_done:
            pass
    finally:
        job.is_cancelled = True
        wait([worker for worker in workers if not worker.cancel()])
