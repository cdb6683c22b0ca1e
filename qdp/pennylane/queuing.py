"""PennyLane's stack of recording queues, which every thread shares."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pennylane.queuing import AnnotatedQueue, QueuingManager


@contextmanager
def not_recording() -> Iterator[None]:
    """Operations made within it join no circuit, and other threads' circuits lose none."""
    # Alone, stop_recording would also stop a thread that is building a tape. A queue holds a lock.
    with AnnotatedQueue(), QueuingManager.stop_recording():
        yield


def _forget_other_threads() -> None:
    """A thread that was recording at a fork never lets go of the lock in the child."""
    if AnnotatedQueue._lock.acquire(blocking=False):
        AnnotatedQueue._lock.release()
    else:
        AnnotatedQueue._lock, QueuingManager._active_contexts = threading.RLock(), []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
