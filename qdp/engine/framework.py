"""What the engine needs from torch, JAX or NumPy. Each has its adapter in `qdp.frameworks`.

An adapter is always called `xp`. It also offers those of its library's functions that mean the same
in all three, such as `xp.stack`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from qdp.backends import Backend
from qdp.backends.devices import Device
from qdp.backends.executable import ROW_DTYPES, Executable, Result

Arrays = Sequence[Any]  # Any of which may be None.
_TAYLOR_TERMS = 16  # Enough for double precision, at a norm of ½.


class Operation(Protocol):
    """A function of arrays that knows its own derivatives, and how to take a larger batch.

    The derivatives are made of `xp.apply` and `xp` functions, and so have derivatives too. As in
    torch, the gradient by x + iy is ∂/∂x + i ∂/∂y. None stands for zeros.
    """

    def __hash__(self) -> int: ...

    @property
    def results(self) -> Sequence[Result | None]:
        """The shape and dtype of each result. One that `is_private` has no derivative."""

    def compute(self, xp: "Framework", arrays: Arrays) -> Arrays: ...

    def for_derivatives(self, xp: "Framework") -> "Operation":
        """The same, but with any result that `residual` would like."""

    def residual(self, results: Arrays) -> Any:
        """What the derivatives need of the results."""

    def vjp(
        self, xp: "Framework", arrays: Arrays, residual: Any, cotangents: Arrays, needs: Any
    ) -> Arrays: ...

    def jvp(self, xp: "Framework", arrays: Arrays, residual: Any, tangents: Arrays) -> Arrays: ...

    def mapped(
        self, xp: "Framework", size: int, arrays: Arrays, is_mapped: tuple[bool, ...]
    ) -> tuple["Operation", Arrays]:
        """The same over a new first axis, which some arrays have and every result gets."""


class Framework(ABC):
    library: Any
    device: Any  # A Device, which under torch is torch's own.
    vmap: Callable[..., Any]  # The framework's own, if it has one.
    waits_to_read = False  # Whether `either` makes the host wait for a device.

    def __init__(self, device: Device, backend: Backend) -> None:
        self.device, self.backend, library = device, backend, self.library
        self.abs, self.sqrt, self.where = library.abs, library.sqrt, library.where
        self.conj, self.real, self.imag = library.conj, library.real, library.imag
        self.moveaxis, self.swapaxes = library.moveaxis, library.swapaxes
        self.stack, self.concatenate = library.stack, library.concatenate
        self.broadcast_to = library.broadcast_to

    @abstractmethod
    def apply(self, operation: Operation, arrays: Arrays) -> Arrays:
        """Its results, under whatever transforms of the framework are at work."""

    @abstractmethod
    def execute(self, executable: Executable, inputs: Arrays, message: str) -> tuple[Arrays, int]:
        """The results, and the first bad row or -1.

        Where the run is still to come, a bad row must raise `message` then. If that is empty,
        nothing is checked.
        """

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether `value` is an array whose derivative the framework may want."""

    @abstractmethod
    def is_concrete(self, array: Any) -> bool:
        """Whether Python may look at its values."""

    @abstractmethod
    def array(self, value: Any) -> Any:
        """An array on this device. Any other value is copied."""

    @abstractmethod
    def dtype_of(self, array: Any) -> np.dtype:
        """Its NumPy dtype. Where NumPy has none, the narrowest that holds its values."""

    @abstractmethod
    def cast(self, array: Any, dtype: np.dtype, copy: bool = False) -> Any: ...

    @abstractmethod
    def detach(self, array: Any) -> Any: ...

    def widest_dtype(self) -> np.dtype:
        """The widest dtype that a state can have."""
        return np.dtype(complex)

    def when_differentiated(self, arrays: list[Any], callback: Callable[..., None]) -> list[Any]:
        """The same arrays. A backward pass through them in Python calls `callback` once."""
        return arrays

    def either(self, condition: Any, function: Callable[[bool], Arrays]) -> Arrays:
        """function(condition), for a boolean array with no axes."""
        return function(bool(condition))

    def machine(self, state_bytes: int) -> Hashable:
        return self.backend.machine(self.device, state_bytes)

    def saved_bytes(self, state_bytes: int) -> int:
        return self.backend.saved_bytes(self.device, state_bytes)

    def dense(self, array: Any, dtype: np.dtype) -> Any:
        """A contiguous array of this dtype, for a kernel to read."""
        return self.cast(array, dtype)

    def strided(self, rows: Any) -> tuple[Any, np.dtype, tuple[int, ...]]:
        """A matrix that a kernel can read, with its dtype and its strides in elements."""
        return self.dense(rows, dtype := self.dtype_of(rows)), dtype, (rows.shape[1], 1)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.library.zeros(shape, dtype)

    def scattered(self, shape: tuple[int, ...], places: Any, values: np.ndarray) -> Any:
        """Zeros, with the values added at the places, which are a NumPy index."""
        array = np.zeros(shape, values.dtype)
        np.add.at(array, places, values)
        return self.array(array)

    def matmul(self, left: Any, right: Any) -> Any:
        """The product in the arrays' own precision, though the framework may be set to less."""
        return self.library.matmul(left, right)

    def squares(self, array: Any) -> Any:
        """|array|², with a slope at zero too."""
        return self.real(array) ** 2 + self.imag(array) ** 2

    def as_complex(self, reals: Any) -> Any:
        """Each pair of neighbours along the last axis as one number."""
        return reals[..., ::2] + 1j * reals[..., 1::2]

    def parts(self, array: Any) -> Any:
        """The real and the imaginary part of each number, along a new last axis."""
        return self.stack([self.real(array), self.imag(array)], -1)

    def as_real(self, array: Any) -> Any:
        return self.parts(array).reshape((*array.shape[:-1], 2 * array.shape[-1]))

    def each(self, function: Callable[..., Any], arrays: Arrays) -> Any:
        """function(*items), stacked, for the items along the arrays' first axis."""
        return self.stack([function(*items) for items in zip(*arrays, strict=True)])

    def unseeded_key(self, generator: np.random.Generator) -> Any:
        """The key for a call that has none of its own, and must draw afresh each time it runs. It
        starts with a negative word (see draws.py)."""
        return self.array(np.append(-1, generator.integers(1 << 31, size=3)).astype(np.int32))

    def pick(self, array: Any, indices: Any) -> Any:
        """array[..., indices], with a gradient that repeats bit for bit."""
        return array[..., indices]

    def repeated(self, array: Any, count: int) -> Any:
        """All of its rows, so many times over."""
        if count == 1:
            return array
        copies = self.broadcast_to(array, (count, *array.shape))
        return copies.reshape((count * array.shape[0], *array.shape[1:]))

    def unstack(self, array: Any) -> Arrays:
        """The items along the last axis."""
        return list(self.moveaxis(array, -1, 0))

    def split(self, array: Any, widths: Sequence[int]) -> Arrays:
        """Pieces of these widths along the last axis."""
        return self.library.split(array, np.cumsum(widths[:-1]).tolist(), axis=-1)

    def exponential(self, matrices: Any) -> Any:
        """exp of each matrix in a stack, by a Taylor series that is scaled and squared."""
        norm = np.abs(self.to_numpy(matrices)).sum(-1).max(initial=0)
        squarings = max(0, math.frexp(norm)[1] + 1)
        scaled, one = matrices / 2.0**squarings, np.eye(matrices.shape[-1])
        result = one + scaled / _TAYLOR_TERMS
        for term in reversed(range(1, _TAYLOR_TERMS)):
            result = one + self.matmul(scaled, result) / term
        for _ in range(squarings):
            result = self.matmul(result, result)
        return result

    def unitaries(self, exponents: Any) -> Any:
        """The `exponential` of skew-Hermitian matrices."""
        return self.exponential(exponents)

    def sparse_product(self, matrix: Any, columns: Any) -> Any:
        return matrix @ columns

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(self.detach(array))


def with_gaps(items: Iterable[Any], is_present: Iterable[Any]) -> list[Any]:
    """The items in the places that are present, and None in the others."""
    rest = iter(items)
    return [next(rest) if flag else None for flag in is_present]


def readable_dtype(dtype: np.dtype) -> np.dtype:
    """The narrowest dtype that the kernels read and that holds this one's values."""
    if dtype in ROW_DTYPES:
        return dtype
    return np.dtype(complex if dtype.kind == "c" else "f" if dtype.itemsize <= 2 else float)
