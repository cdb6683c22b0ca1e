"""An Executable: kernel launches on numbered buffers, with no address and no framework in it.

Whoever runs one gives the address of each buffer, and threads or a stream.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

# The buffers. NULL is at address 0, and in CONTROL kernels report a bad row.
NULL, CONTROL, TABLES = range(3)
INPUTS = range(3, 9)
WORKSPACE = 9
RESULTS = range(10, 13)
BUFFERS = 13
# Not a buffer. An argument in it is the value of a counter on the host, which then goes up by 1.
CALL_COUNT, CALL_COUNTS = -1, 1 << 16
ALIGNMENT = 64
# The rows that every backend reads where they lie. A complex row must be contiguous.
ROW_DTYPES = set(
    map(np.dtype, "bool uint8 int32 int64 float32 float64 complex64 complex128".split())
)

# In `Executable.words`, a launch is this record, its arguments' offsets, and then their buffers.
LAUNCH = np.dtype(
    [(name, np.int64) for name in "kernel blocks threads shared_bytes first_row arguments".split()]
)
HEADER = np.dtype([(name, np.int64) for name in "launches blocks threads scratch_bytes".split()])


def real_of(dtype: np.dtype) -> np.dtype:
    return np.dtype(dtype.char.lower())


class Array(NamedTuple):
    """A matrix within a buffer. `offset` counts bytes, and `strides` elements."""

    buffer: int
    offset: int
    dtype: np.dtype
    shape: tuple[int, int]
    strides: tuple[int, int]

    @classmethod
    def dense(cls, buffer: int, dtype: Any, shape: tuple[int, int], offset: int = 0) -> "Array":
        return cls(buffer, offset, np.dtype(dtype), shape, (shape[1], 1))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def rows(self, start: int, count: int) -> "Array":
        offset = self.offset + start * self.strides[0] * self.dtype.itemsize
        return self._replace(offset=offset, shape=(count, self.shape[1]))


def width(array: Array | None) -> int:
    return 0 if array is None else array.shape[1]


class Chunk(NamedTuple):
    """Some samples of a batch. An array is None if the circuit has no use for it."""

    first_row: int
    size: int
    dtype: np.dtype  # Of the states.
    rows: Array | None
    shared: Array | None
    per_sample: Array | None


class Gradients(NamedTuple):
    """Where the gradients go: `start` is the prepared state's. Later chunks add to `shared`."""

    start: Array | None
    shared: Array | None
    per_sample: Array | None


class Launch(NamedTuple):
    kernel: Any  # The backend's own record, which has a `key`.
    # Pieces of work that may run in any order, or at once. On a CPU, 0 joins this launch to the one
    # before: the thread that did piece i of that launch goes straight on to piece i of this one.
    blocks: int
    threads: int  # On a GPU, in each block. On a CPU, the most that are worth using.
    arguments: Sequence[Any]  # Each an Array, an int, a float, a bool or None.
    shared_bytes: int = 0
    first_row: int = 0


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    is_private: bool = False  # The user never sees it, so its memory may come from a pool.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(eq=False)
class Executable:
    launches: list[Launch]
    tables: np.ndarray  # The contents of TABLES, as int64.
    workspace_bytes: int
    results: Sequence[Result | None]
    title: str = ""  # What to call it in an error, if it does not fit in memory.
    # On a CPU the workspace begins with this much for each thread, and offsets count from there.
    threads: int = 1
    scratch_bytes: int = 0
    is_long: bool = False  # Long enough to delay a Ctrl-C.
    prepared: dict[Any, Any] = field(default_factory=dict)  # A cache for whatever runs it.

    @cached_property
    def nbytes(self) -> int:
        return self.workspace_bytes + sum(result.nbytes for result in self.results if result)

    @cached_property
    def words(self) -> np.ndarray:
        """The launches for native code: a HEADER, then a LAUNCH for each."""
        blocks = sum(launch.blocks for launch in self.launches)
        words = [len(self.launches), blocks, self.threads, self.scratch_bytes]
        for kernel, blocks, threads, arguments, shared_bytes, first_row in self.launches:
            words += kernel.key, blocks, threads, shared_bytes, first_row, len(arguments)
            words += map(_word, arguments)
            words += (item.buffer if isinstance(item, Array) else NULL for item in arguments)
        return np.array(words, dtype=np.int64)


def _word(argument: Array | int | float | None) -> int:
    if isinstance(argument, float):
        return int(struct.unpack("q", struct.pack("d", argument))[0])
    return argument.offset if isinstance(argument, Array) else int(argument or 0)
