"""The arrays, numbers and wires that a circuit uses, gathered while it is drafted.

Everything else holds only their places, so that new values need no new circuit.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.executable import real_of
from qdp.circuits.settings import Settings
from qdp.circuits.structure import Angles, Wires
from qdp.engine.framework import Framework
from qdp.engine.results import unless_bad

# With more shots, a chance that single precision rounds away might have been drawn.
MOST_SINGLE_SHOTS = 10_000
# Single precision holds an angle below this to 1e-6. A larger number stays in the circuit itself.
_LARGEST_SINGLE = 32
_COMPLEX_ANGLE = "qdp takes only real angles. For complex ones use default.qubit."


class Arguments(NamedTuple):
    """The values of one run. `angles` are the operands from 1 on, and `coefficients` a vector of
    the observables' factors. `arrays` are the states and matrices that are used whole."""

    angles: Sequence[Any]
    coefficients: Any
    arrays: Sequence[Any]


@dataclass
class Axes:
    """Each wire's number, and the size of the batch. The last reading may still add to either."""

    wires: dict[Hashable, int]
    batch_size: int | None = None


def as_angles(xp: Framework, array: Any, real: np.dtype, error: type[Exception]) -> Any:
    array = xp.array(array)
    if xp.dtype_of(array).kind == "c":
        is_bad = (xp.imag(xp.detach(array)) != 0).any()
        if xp.is_concrete(is_bad) and is_bad:
            raise error(_COMPLEX_ANGLE)
        array = unless_bad(xp, xp.real(array), is_bad, lambda _: f"is refused: {_COMPLEX_ANGLE}")
    return xp.cast(array, real)


class Sources:
    def __init__(
        self,
        wires: Iterable[Hashable],
        xp: Framework,
        dtype: np.dtype,
        settings: Settings = Settings(),  # noqa: B008  It is immutable.
        shots: tuple[int, ...] = (),
        is_double: bool = False,
        freezes: bool = False,
    ) -> None:
        """`dtype` is that of the states which the arrays call for, and `is_double` asks for the
        widest. `freezes` makes numbers part of the circuit, for a trace, where they cannot change.
        """
        self.xp, self.given_dtype, self.freezes = xp, dtype, freezes
        self.dtype = xp.widest_dtype() if is_double or sum(shots) > MOST_SINGLE_SHOTS else dtype
        self._is_single = self.dtype == np.complex64
        self.settings, self.shots, self.error = settings, shots, settings.error
        self.axes = Axes({label: number for number, label in enumerate(wires)})
        # From operand 1 on. All the plain numbers are one operand, which is a list.
        self.operands: list[Any] = []
        self.is_per_sample: list[bool] = []
        self.coefficients: list[Any] = []
        self.arrays: list[Any] = []
        self.batched_arrays: set[int] = set()
        self.constant_arrays: set[int] = set()
        # The arrays by which a gradient is an error, and its message.
        self.refusals: list[tuple[tuple[int, ...], str]] = []
        # Those whose values the front end has read, so that a trace could not follow them.
        self.held_arrays: list[Any] = []
        self._numbers: list[float] = []
        # The parameters of matrices, by what makes those from them and by how they can be stacked.
        self._stacks: dict[tuple[Any, ...], list[Any]] = {}
        self._places: dict[tuple[int, int | None], int] = {}

    def wires(self, labels: Iterable[Hashable]) -> Wires:
        """The labels' numbers. Work wires that a decomposition brings in get the next ones."""
        numbers = self.axes.wires
        return tuple([numbers.setdefault(label, len(numbers)) for label in labels])

    def note_batch(self, size: int) -> None:
        if self.axes.batch_size not in (None, size):
            raise ValueError(
                f"the circuit's parameters have batch sizes {self.axes.batch_size} and {size}. "
                "Give every batched parameter the same first axis."
            )
        self.axes.batch_size = int(size)

    def angles(self, parameter: Any, ndim: int = 0) -> Angles:
        """The elements, flattened, of a parameter that has `ndim` axes unless it is batched."""
        if issubclass(type(parameter), float):  # A tracer's stand-in would pass `isinstance`.
            return self.numbers([parameter])
        is_own = self.xp.owns(parameter)
        parameter = self.xp.array(parameter) if is_own else self.stacked(parameter)
        if is_batched := len(shape := parameter.shape) > ndim:
            self.note_batch(shape[0])
            parameter = parameter if is_own else self.xp.array(parameter)
        elif not (is_own or self.xp.owns(parameter)):
            if parameter.dtype.kind == "c" and parameter.imag.any():
                raise self.error(_COMPLEX_ANGLE)
            return self.numbers(parameter.real.astype(float).ravel().tolist())
        count = int(math.prod(shape[is_batched:]))
        return Angles(self._operand(parameter, is_batched), range(count))

    def numbers(self, values: list[float], is_fixed: bool = False) -> Angles:
        is_large = self._is_single and any(_LARGEST_SINGLE < abs(v) < math.inf for v in values)
        if is_fixed or is_large or self.freezes:
            return Angles(None, tuple(map(float, values)))
        self._numbers += values
        end = len(self._numbers)
        return Angles(self._operand(self._numbers, False), range(end - len(values), end))

    def entries(
        self, parameter: Any, ndim: int, count: int, make: Callable[[Framework, Any], Any]
    ) -> Angles:
        """The real and imaginary parts of the `count` entries of make(xp, parameter).

        That is left to `finish`, which calls `make` once for all the parameters that it can stack.
        """
        if is_batched := parameter.ndim > ndim:
            self.note_batch(parameter.shape[0])
        stack = self._stacks.setdefault((make, parameter.shape, is_batched, parameter.dtype), [])
        start = 2 * count * self._places.setdefault((id(parameter), id(stack)), len(stack))
        if start == 2 * count * len(stack):
            stack.append(parameter)
        return Angles(self._operand(stack, is_batched), range(start, start + 2 * count))

    def finish(self) -> None:
        xp = self.xp
        for (make, _, is_batched, _), stack in self._stacks.items():
            matrices = make(xp, xp.stack(list(map(xp.array, stack)), int(is_batched)))
            matrices = xp.cast(matrices, self.dtype)
            parts = xp.stack([xp.real(matrices), xp.imag(matrices)], -1)
            self.operands[self._operand(stack, is_batched) - 1] = parts

    def reserve(self) -> int:
        """The number of a new operand, whose values the caller puts in each run's Arguments."""
        return self._operand([], False)

    def _operand(self, array: Any, is_per_sample: bool) -> int:
        if (key := (id(array), is_per_sample)) not in self._places:
            self.operands.append(array)
            self.is_per_sample.append(is_per_sample)
            self._places[key] = len(self.operands)
        return self._places[key]

    def coefficient(self, scalar: Any) -> int:
        if (key := (id(scalar), None)) not in self._places:
            self._places[key] = len(self.coefficients)
            self.coefficients.append(scalar)
        return self._places[key]

    def array(self, parameter: Any, ndim: int) -> int:
        """Register a state or a matrix, and return its place among the arrays."""
        array = self.xp.array(parameter)
        if array.ndim > ndim:
            self.note_batch(array.shape[0])
            self.batched_arrays.add(len(self.arrays))
        if not self.xp.owns(parameter):
            self.constant_arrays.add(len(self.arrays))
        self.arrays.append(array)
        return len(self.arrays) - 1

    def refuse_gradient(self, arrays: Iterable[Any], message: str) -> None:
        places = [self.array(array, array.ndim) for array in map(self.xp.array, arrays)]
        if places:
            self.refusals.append((tuple(places), message))

    def everything(self) -> list[Any]:
        return [*self.operands, *self.coefficients, *self.arrays]

    def arguments(self) -> Arguments:
        xp, real = self.xp, real_of(self.dtype)
        coefficients = [as_angles(xp, scalar, real, self.error) for scalar in self.coefficients]
        angles = [as_angles(xp, operand, real, self.error) for operand in self.operands]
        return Arguments(angles, xp.stack(coefficients) if coefficients else None, self.arrays)

    def stacked(self, parameter: Any) -> Any:
        """A list that holds the framework's arrays as one of them, and else as a NumPy array."""
        xp = self.xp
        if isinstance(parameter, list | tuple):
            parts = list(map(self.stacked, parameter))
            if any(map(xp.owns, parts)):
                return xp.stack(list(map(xp.array, parts)))
        return xp.array(parameter) if xp.owns(parameter) else np.asarray(parameter)
