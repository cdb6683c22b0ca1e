"""A contender in a process of its own, so that it can be stopped when too slow or too large."""

import multiprocessing
import signal
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

import numpy as np
import psutil
import torch

from harness.timing import time_calls
from peers.contenders import Contender, Step

Answer = tuple[float, np.ndarray]


class Stopped(Exception):
    """The contender gave no result. `outgrown` means that a larger problem would fare no better."""

    def __init__(self, reason: str, outgrown: bool = False) -> None:
        super().__init__(reason)
        self.outgrown = outgrown


class _Server:
    """What runs in the child process."""

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        self.step: Step | None = None

    def load(self) -> None:
        for module in self.contender.imports:
            import_module(module)

    def answer(self, problem: Any) -> Answer:
        return _on_host(self.contender.build(problem)())

    def prepare(self, problem: Any) -> tuple[float, Answer]:
        self.step = step = self.contender.build(problem)
        outputs = []
        return time_calls(lambda: outputs.append(step()), 1), _on_host(outputs[0])

    def time(self, calls: int) -> float:
        assert self.step is not None
        return time_calls(self.step, calls)

    def release(self) -> None:
        self.step = None
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()


def _on_host(outputs: tuple[Any, Any]) -> Answer:
    loss, gradient = (np.asarray(x.detach().cpu() if torch.is_tensor(x) else x) for x in outputs)
    return (float(loss.mean()), gradient.mean(0)) if loss.ndim else (float(loss), gradient)


def _serve(pipe: Connection, contender: Contender) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    server = _Server(contender)
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pipe.recv()
            try:
                failure, value = None, getattr(server, method)(*arguments)
            except Exception as error:
                full = isinstance(error, MemoryError | torch.OutOfMemoryError)
                full = full or "RESOURCE_EXHAUSTED" in str(error)  # JAX's.
                failure, value = (f"{type(error).__name__}: {error}".splitlines()[0], full), None
            pipe.send((failure, value))


class Worker:
    """Calls a `_Server`'s methods, within limits. It starts again after being stopped."""

    def __init__(self, contender: Contender, timeout: float, memory_gib: float) -> None:
        self._contender, self._timeout, self._memory_gib = contender, timeout, memory_gib
        self._process: Any = None
        self._loaded = False

    def start(self) -> None:
        """Begin importing, without waiting for it."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(
                target=_serve, args=(theirs, self._contender), daemon=True
            )
            self._process.start()
            theirs.close()
            self._pipe.send(("load", ()))

    def wait_until_loaded(self) -> None:
        self.start()
        if not self._loaded:
            self._receive(timeout=float("inf"))
            self._loaded = True

    def call(self, method: str, *arguments: Any) -> Any:
        self.wait_until_loaded()
        self._pipe.send((method, arguments))
        return self._receive(self._timeout)

    def _receive(self, timeout: float) -> Any:
        deadline = monotonic() + timeout
        try:
            while not self._pipe.poll(0.1):
                if monotonic() > deadline:
                    raise Stopped(f"one step took over {timeout:g} s", outgrown=True)
                if self._resident_gib() > self._memory_gib:
                    raise Stopped(f"took over {self._memory_gib:g} GiB", outgrown=True)
            failure, value = self._pipe.recv()
            if failure:
                raise Stopped(*failure)
        except (EOFError, ConnectionError, psutil.NoSuchProcess):
            self.stop()
            raise Stopped("its process died") from None
        except Stopped:
            self.stop()
            raise
        return value

    def _resident_gib(self) -> float:
        return psutil.Process(self._process.pid).memory_info().rss / 2**30

    def release(self) -> None:
        """Drop the last problem. Memory that the allocator keeps would count against the next."""
        if self._loaded:
            self.call("release")
            if self._resident_gib() > self._memory_gib / 2:
                self.stop()

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process, self._loaded = None, False
