"""Running a generator ahead of its consumer, on a thread that ends when the consumer does."""

import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")


class Prefetch(Generic[Item]):
    """An iterator over `produce(closed)` that keeps up to `depth` items ready. Close it.

    `closed` is set when the consumer leaves: a producer that works long between two items should
    look at it. What the producer raises is raised here, after the items that came before it.
    """

    def __init__(
        self, produce: Callable[[threading.Event], Generator[Item, None, None]], depth: int
    ) -> None:
        self._depth = depth
        self._ready: deque[Item] = deque()
        self._end: BaseException | None = None
        self._changed = threading.Condition()
        self._closed = threading.Event()
        # A daemon, so that an iterator that is still referenced cannot block the program's exit.
        self._thread = threading.Thread(
            target=self._run, args=(produce,), name="qdp-reader", daemon=True
        )
        self._thread.start()

    def _run(self, produce: Callable[[threading.Event], Generator[Item, None, None]]) -> None:
        try:
            with closing(produce(self._closed)) as items:
                for item in items:
                    with self._changed:
                        self._ready.append(item)
                        self._changed.notify_all()
                        self._changed.wait_for(lambda: len(self._ready) < self._depth or self._end)
                    if self._closed.is_set():
                        break
        except BaseException as error:
            # Kept in no local: a cycle through its traceback would hold mapped files open.
            self._finish(error)
        else:
            self._finish(StopIteration())

    def _finish(self, end: BaseException) -> None:
        with self._changed:
            self._end = self._end or end
            self._changed.notify_all()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._end)
            if self._ready:
                self._changed.notify_all()
                return self._ready.popleft()
        if isinstance(self._end, StopIteration) or self._end is None:
            raise StopIteration
        raise self._end

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._end = StopIteration()
            self._changed.notify_all()
        # The garbage collector can finalise an abandoned loop on any thread, this one included.
        if self._thread is not threading.current_thread():
            self._thread.join()
        self._ready.clear()
