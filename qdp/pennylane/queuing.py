"""PennyLane's stack of recording queues, which every thread shares."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pennylane.queuing import AnnotatedQueue, QueuingError, QueuingManager


@contextmanager
def not_recording() -> Iterator[None]:
    """Operations made within it join no circuit, and other threads' circuits lose none."""
    # Alone, stop_recording would also stop a thread that is building a tape. A queue holds a lock.
    with AnnotatedQueue(), QueuingManager.stop_recording():
        yield


class _Queue:
    """What `QueuingManager` asks of an `AnnotatedQueue`, which hashes each operation in Python."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, dict[str, Any]]] = {}

    def append(self, item: Any, **notes: Any) -> None:
        self._entries[id(item)] = item, notes

    def remove(self, item: Any) -> None:
        self._entries.pop(id(item), None)

    def update_info(self, item: Any, **notes: Any) -> None:
        self._entries.get(id(item), (item, {}))[1].update(notes)

    def get_info(self, item: Any) -> dict[str, Any]:
        if item not in self:
            raise QueuingError(f"Object {item} not in the queue.")
        return self._entries[id(item)][1]

    def items(self) -> tuple[Any, ...]:
        return tuple(self._entries.values())

    @property
    def queue(self) -> list[Any]:
        return [item for item, _ in self._entries.values()]

    def __contains__(self, item: Any) -> bool:
        return id(item) in self._entries

    def __len__(self) -> int:
        return len(self._entries)


@contextmanager
def recording() -> Iterator[Any]:
    """A queue for the operations that are made within it."""
    with AnnotatedQueue():  # For its lock.
        QueuingManager.add_active_queue(queue := _Queue())
        try:
            yield queue
        finally:
            QueuingManager.remove_active_queue()


def _forget_other_threads() -> None:
    """A thread that was recording at a fork never lets go of the lock in the child."""
    if AnnotatedQueue._lock.acquire(blocking=False):
        AnnotatedQueue._lock.release()
    else:
        AnnotatedQueue._lock, QueuingManager._active_contexts = threading.RLock(), []


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
