"""A lock that works on every system and file system, NFS included: a folder, made atomically.

Its holder keeps touching it. One that nobody touches was left by a killed process.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BEAT_SECONDS = 1.0
# NFS may show a folder's old time for up to a minute.
STALE_SECONDS = 75.0


@contextmanager
def holding(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    _take(folder, on_wait)
    is_done = threading.Event()

    def beat() -> None:
        while not is_done.wait(BEAT_SECONDS):
            with suppress(OSError):
                os.utime(folder)

    heart = threading.Thread(target=beat)
    heart.start()
    try:
        yield
    finally:
        is_done.set()
        heart.join()
        with suppress(FileNotFoundError):
            folder.rmdir()


def _take(folder: Path, on_wait: Callable[[], None]) -> None:
    """The folder's time is compared only with itself, since machines' clocks differ."""
    seen, since = None, time.monotonic()
    while True:
        with suppress(FileExistsError):
            return folder.mkdir()
        if seen is None:
            on_wait()
        with suppress(FileNotFoundError):
            if (touched := folder.stat().st_mtime_ns) != seen:
                seen, since = touched, time.monotonic()
            elif time.monotonic() - since > STALE_SECONDS:
                folder.rmdir()
        time.sleep(BEAT_SECONDS)
