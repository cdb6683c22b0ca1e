"""Running a generator ahead of its consumer, on a thread that ends when the consumer does."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from queue import SimpleQueue
from typing import Any


def prefetched(
    produce: Callable[[threading.Event], Generator[Any, None, None]], depth: int
) -> Generator[Any, None, None]:
    """The items of `produce(closed)`, and then its error if it has one, up to `depth` ahead.

    `closed` is set when the consumer leaves, for a producer that works long between two items.
    """
    ready, room, closed = SimpleQueue[Any](), threading.Semaphore(depth - 1), threading.Event()

    def run() -> None:
        try:
            with closing(produce(closed)) as items:
                for item in items:
                    ready.put(item)
                    if room.acquire() and closed.is_set():
                        break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    # A daemon, so that an iterator that is still referenced cannot block the program's exit.
    thread = threading.Thread(target=run, name="qdp-reader", daemon=True)
    thread.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    finally:
        closed.set()
        room.release()
        # The garbage collector can finalise an abandoned loop on any thread, this one included.
        if thread is not threading.current_thread():
            thread.join()
        # An error's traceback leads back to these, and the cycle would hold mapped files open.
        item, ready = None, SimpleQueue()
