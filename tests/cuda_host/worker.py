"""The client of worker.cpp, which describes the messages."""

import ctypes
import os
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch

from cuda_host.build import kernel_library, worker_program
from qdp.backends.cuda.kernel import Kernel

_SANITIZER_OPTIONS = {
    # Fake stacks would not follow the fibers. A wide red zone catches a strided overrun too.
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:redzone=256:"
    "quarantine_size_mb=16:verify_asan_link_order=0:print_legend=0",
    "UBSAN_OPTIONS": "print_stacktrace=0",
}
# A copy lies as its tensor does relative to this, which is what torch aligns host memory to.
_ALIGNMENT = 64
_SPARSE_BYTES = 1 << 28


class KernelFault(Exception):
    """A launch that CUDA would refuse, or that did something undefined."""


class Parameter(NamedTuple):
    """As in device.h."""

    access: str
    kind: str
    bytes: int


class Counts(NamedTuple):
    """As in scheduler.h."""

    doubles_made: int
    shared_requests: int
    bank_conflicts: int


@dataclass
class _Buffer:
    """A range of addresses that one tensor spans, or several that overlap."""

    start: int
    end: int
    is_writable: bool
    tensors: list[torch.Tensor]

    def runs(self) -> list[tuple[int, int]]:
        """The (address, length) pieces to copy: all of it, unless it is vast and nearly empty."""
        length = self.end - self.start
        if length < _SPARSE_BYTES or sum(t.numel() for t in self.tensors) > 1 << 16:
            return [(self.start, length)]
        runs = []
        for tensor in self.tensors:
            indices = torch.ones(tensor.shape).nonzero()
            offsets = (indices * torch.tensor(tensor.stride())).sum(dim=1) * tensor.itemsize
            runs += [(tensor.data_ptr() + offset, tensor.itemsize) for offset in offsets.tolist()]
        return runs


def _gather_buffers(tensors: list[tuple[torch.Tensor, bool]]) -> list[_Buffer]:
    buffers = []
    for tensor, is_writable in sorted(tensors, key=lambda pair: pair[0].data_ptr()):
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        start = tensor.data_ptr()
        end = start + (last + 1) * tensor.itemsize
        if buffers and start < buffers[-1].end:
            buffers[-1].end = max(buffers[-1].end, end)
            buffers[-1].is_writable |= is_writable
            buffers[-1].tensors.append(tensor)
        else:
            buffers.append(_Buffer(start, end, is_writable, [tensor]))
    return buffers


def _memory(address: int, length: int) -> memoryview:
    return memoryview((ctypes.c_char * length).from_address(address))


class Worker:
    """One long-lived process, started on first use and again after a fault or a fork."""

    def __init__(self, *compile_flags: str) -> None:
        self._compile_flags = compile_flags
        self._process = None
        self._owner = os.getpid()
        self._lock = threading.Lock()

    def parameters(self, kernel: Kernel) -> list[Parameter]:
        with self._conversation():
            return self._load(kernel)[1]

    def run(
        self, kernel: Kernel, settings: list[int], arguments: list[torch.Tensor | int]
    ) -> Counts:
        """Each argument is a tensor that is not empty, or the bits of a value."""
        with self._conversation():
            entry, parameters = self._load(kernel)
            buffers = _gather_buffers(
                [
                    (argument, parameter.access == "w")
                    for argument, parameter in zip(arguments, parameters, strict=True)
                    if isinstance(argument, torch.Tensor)
                ]
            )
            self._send(1, entry, *settings, len(buffers))
            results, places = [], {}
            for number, buffer in enumerate(buffers, start=1):
                runs, length = buffer.runs(), buffer.end - buffer.start
                self._send(buffer.start % _ALIGNMENT, length, buffer.is_writable, len(runs))
                for address, length in runs:
                    self._send(address - buffer.start, length)
                    self._process.stdin.write(_memory(address, length))
                results += runs if buffer.is_writable else []
                places |= {id(t): (number, t.data_ptr() - buffer.start) for t in buffer.tensors}
            self._send(len(arguments))
            for argument in arguments:
                self._send(*places.get(id(argument), (0, argument)))
            self._process.stdin.flush()
            for address, length in results:
                self._process.stdout.readinto(_memory(address, length))
            counts = Counts(*struct.unpack("3Q", self._receive(24)))
            sys.stdout.write(self._new_output())
            return counts

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None and self._owner == os.getpid():
            process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.stdout.close()
            self._log.close()

    @contextmanager
    def _conversation(self):
        with self._lock:
            if self._process is None or self._owner != os.getpid():
                self._start()
            try:
                yield
            except (BrokenPipeError, EOFError):
                status, report = self._process.wait(), self._new_output()
                self.close()
                raise KernelFault(f"the kernel ended with status {status}:\n{report}") from None
            except BaseException:
                self.close()  # A message may be half sent.
                raise

    def _start(self) -> None:
        program = worker_program(*self._compile_flags)
        self._owner, self._loaded, self._log_read = os.getpid(), {}, 0
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _SANITIZER_OPTIONS,
        )

    def _load(self, kernel: Kernel) -> tuple[int, list[Parameter]]:
        if kernel not in self._loaded:
            path = os.fsencode(kernel_library(kernel))
            self._send(0, len(path))
            self._process.stdin.write(path)
            self._process.stdin.flush()
            entry, count = struct.unpack("2Q", self._receive(16))
            fields = struct.iter_unpack("3B", self._receive(3 * count))
            self._loaded[kernel] = entry, [Parameter(chr(a), chr(k), n) for a, k, n in fields]
        return self._loaded[kernel]

    def _send(self, *words: int) -> None:
        self._process.stdin.write(struct.pack(f"{len(words)}Q", *words))

    def _receive(self, length: int) -> bytes:
        data = self._process.stdout.read(length)
        if len(data) < length:
            raise EOFError
        return data

    def _new_output(self) -> str:
        output = os.pread(self._log.fileno(), 1 << 16, self._log_read)
        self._log_read += len(output)
        return output.decode(errors="replace")
