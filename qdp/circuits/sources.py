"""The arrays, numbers and wires that a tape uses, gathered while it is bound.

Everything else holds only their places, so that new values need no new circuit.
"""

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from autograd.tracer import isbox
from pennylane.exceptions import DeviceError

from qdp.backends.executable import real_of
from qdp.engine.framework import Framework
from qdp.engine.results import unless_bad
from qdp.frameworks.numpy import autograd, numpy
from qdp.frameworks.torch.adapter import torch_on
from qdp.pennylane.parameters import parameters_in

_SINGLE, _DOUBLE = np.dtype(np.complex64), np.dtype(np.complex128)
# Single precision holds an angle below this to 1e-6. A larger number stays in the circuit itself.
_LARGEST_SINGLE = 32
_COMPLEX_ANGLE = "qdp takes only real angles. For complex ones use default.qubit."


class Angles(NamedTuple):
    """Slots of an operand; or, with none, the angles themselves."""

    operand: int | None
    items: Sequence[Any]


class Arguments(NamedTuple):
    """The values of one run. `angles` are the operands from 1 on, and `extras` are used whole."""

    angles: Sequence[Any]
    coefficients: Any
    extras: Sequence[Any]


def placement(
    parameters: Sequence[Any], prefers_torch: bool = False, prefers_jax: bool = False
) -> tuple[Framework, np.dtype]:
    """The parameters' framework, and the states' dtype: the widest among its arrays."""
    arrays = [p for p in parameters if not isinstance(p, float | int | np.ndarray)]
    if any(map(isbox, arrays)):
        return autograd(), _DOUBLE
    jax_array = getattr(sys.modules.get("jax"), "Array", ())
    theirs = [array for array in arrays if isinstance(array, jax_array)]
    tensors = [array for array in arrays if isinstance(array, torch.Tensor)]
    if theirs or (prefers_jax and not (tensors or prefers_torch)):
        from qdp.frameworks.jax.adapter import adapter

        xp = adapter()
        names = {a.dtype.name for a in theirs if a.dtype.kind not in "biu"}
        is_double = not names or not names.isdisjoint(("float64", "complex128"))
        return xp, xp.widest_dtype() if is_double else _SINGLE
    if not (tensors or prefers_torch):
        return numpy(), _DOUBLE
    dtypes = {t.dtype for t in tensors if t.dtype.is_floating_point or t.dtype.is_complex}
    is_double = not dtypes or not dtypes.isdisjoint((torch.float64, torch.complex128))
    return torch_on(device_of(tensors)), _DOUBLE if is_double else _SINGLE


def device_of(parameters: Iterable[Any]) -> torch.device:
    """Where the tensors among them are. Those on the CPU that need no gradient go with any."""
    tensors = (p for p in parameters if isinstance(p, torch.Tensor))
    devices = {t.device for t in tensors if t.requires_grad or t.device.type != "cpu"}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(
            f"the circuit's tensors are on different devices: {names}. Move the inputs, the "
            "weights and any other tensor that needs a gradient to one of them with .to(device)."
        )
    return devices.pop() if devices else torch.device("cpu")


def as_angles(xp: Framework, array: Any, real: np.dtype) -> Any:
    array = xp.array(array)
    if xp.dtype_of(array).kind == "c":
        is_bad = (xp.imag(xp.detach(array)) != 0).any()
        if xp.is_concrete(is_bad) and is_bad:
            raise DeviceError(_COMPLEX_ANGLE)
        array = unless_bad(xp, xp.real(array), is_bad, lambda _: f"is refused: {_COMPLEX_ANGLE}")
    return xp.cast(array, real)


class Sources:
    def __init__(
        self,
        wires: Iterable[Hashable],
        xp: Framework,
        dtype: np.dtype,
        freezes: bool,
        has_shots: bool,
    ) -> None:
        """`freezes` makes numbers part of the circuit, for a trace, in which they cannot change."""
        self.xp, self.dtype, self._freezes = xp, dtype, freezes
        self.has_shots = has_shots
        self.wire_numbers = {label: number for number, label in enumerate(wires)}
        self.batch_size: int | None = None
        # From operand 1 on. All the plain numbers are one operand, which is a list.
        self.operands: list[Any] = []
        self.is_per_sample: list[bool] = []
        self.coefficients: list[Any] = []
        self.extras: list[Any] = []
        self.batched_extras: set[int] = set()
        self.constant_extras: set[int] = set()
        # The extras by which a gradient is an error, and its message.
        self.refusals: list[tuple[tuple[int, ...], str]] = []
        # Whether the operation that is being bound acts on density matrices.
        self.is_noisy = False
        self._numbers: list[float] = []
        # The parameters of matrices, by what makes those from them and by how they can be stacked.
        self._stacks: dict[tuple[Any, ...], list[Any]] = {}
        self._places: dict[tuple[int, int | None], int] = {}

    def wires(self, labels: Iterable[Hashable]) -> tuple[int, ...]:
        """A decomposition may bring in work wires; they get the next numbers."""
        numbers = self.wire_numbers
        return tuple([numbers.setdefault(label, len(numbers)) for label in labels])

    def note_batch(self, size: int) -> None:
        if self.batch_size not in (None, size):
            raise ValueError(
                f"the circuit's parameters have batch sizes {self.batch_size} and {size}. "
                "Give every batched parameter the same first axis."
            )
        self.batch_size = int(size)

    def angles(self, parameter: Any, ndim: int = 0) -> Angles:
        """The elements, flattened, of a parameter that has `ndim` axes unless it is batched."""
        if isinstance(parameter, float):
            return self.numbers([parameter])
        parameter = self._stacked(parameter)
        if is_batched := parameter.ndim > ndim:
            self.note_batch(parameter.shape[0])
            parameter = self.xp.array(parameter)
        elif not self.xp.owns(parameter):
            if parameter.dtype.kind == "c" and parameter.imag.any():
                raise DeviceError(_COMPLEX_ANGLE)
            return self.numbers(parameter.real.astype(float).ravel().tolist())
        count = int(math.prod(parameter.shape[is_batched:]))
        return Angles(self._operand(parameter, is_batched), range(count))

    def numbers(self, values: list[float], is_fixed: bool = False) -> Angles:
        is_large = self.dtype == _SINGLE and any(
            _LARGEST_SINGLE < abs(v) < math.inf for v in values
        )
        if is_fixed or is_large or self._freezes:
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

    def extra(self, parameter: Any, ndim: int) -> int:
        """Register a state or a matrix, and return its place among the extras."""
        array = self.xp.array(parameter)
        if array.ndim > ndim:
            self.note_batch(array.shape[0])
            self.batched_extras.add(len(self.extras))
        if not self.xp.owns(parameter):
            self.constant_extras.add(len(self.extras))
        self.extras.append(array)
        return len(self.extras) - 1

    def refuse_gradient(self, arrays: Iterable[Any], message: str) -> None:
        places = [self.extra(array, array.ndim) for array in map(self.xp.array, arrays)]
        if places:
            self.refusals.append((tuple(places), message))

    def holds_arrays(self, op: Any) -> bool:
        return any(map(self.xp.owns, parameters_in(op)))

    def arrays(self) -> list[Any]:
        return [*self.operands, *self.coefficients, *self.extras]

    def arguments(self) -> Arguments:
        xp, real = self.xp, real_of(self.dtype)
        coefficients = [as_angles(xp, scalar, real) for scalar in self.coefficients]
        angles = [as_angles(xp, operand, real) for operand in self.operands]
        return Arguments(angles, xp.stack(coefficients) if coefficients else None, self.extras)

    def _stacked(self, parameter: Any) -> Any:
        """A list that holds the framework's arrays as one of them, and else as a NumPy array."""
        xp = self.xp
        if isinstance(parameter, list | tuple):
            parts = list(map(self._stacked, parameter))
            if any(map(xp.owns, parts)):
                return xp.stack(list(map(xp.array, parts)))
        return xp.array(parameter) if xp.owns(parameter) else np.asarray(parameter)
