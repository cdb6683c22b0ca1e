"""The engine under NumPy, and under autograd, which is what `qml.grad` uses."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.builtins import make_sequence
from autograd.extend import defjvp, defjvp_argnums, defvjp, defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from qdp.backends import backend_for
from qdp.backends.devices import CPU
from qdp.backends.executable import Executable
from qdp.backends.memory import require_room
from qdp.engine.framework import Arrays, Framework, Operation, readable_dtype


class NumPy(Framework):
    library: Any = np

    def __init__(self) -> None:
        super().__init__(CPU, backend_for(CPU))

    def apply(self, operation: Operation, arrays: Arrays) -> Arrays:
        return operation.compute(self, arrays)

    def execute(self, executable: Executable, inputs: Arrays, message: str) -> tuple[Arrays, int]:
        require_room(executable, self.device)
        results = [result and np.empty(*result[:2]) for result in executable.results]
        sources = [0 if array is None else array.ctypes.data for array in inputs]
        targets = [0 if array is None else array.ctypes.data for array in results]
        return results, self.backend.run(executable, self.device, sources, targets, bool(message))

    def owns(self, value: Any) -> bool:
        return isbox(value)

    def is_concrete(self, array: Any) -> bool:
        return True

    def array(self, value: Any) -> Any:
        if hasattr(value, "tocoo"):
            return value.copy()
        if not isbox(value):
            return np.array(value)
        # autograd also follows Python's own numbers and lists, which have no shape.
        if isinstance(getval(value), list | tuple):
            return anp.stack([self.array(value[index]) for index in range(len(value))])
        return value if hasattr(getval(value), "shape") else value * np.float64(1)

    def dtype_of(self, array: Any) -> np.dtype:
        value = getval(array)
        return readable_dtype(value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype)

    def cast(self, array: Any, dtype: np.dtype, copy: bool = False) -> Any:
        if not isbox(array):
            return np.array(array, dtype, copy=copy or None)
        return array * dtype.type(1) if copy or self.dtype_of(array) != dtype else array

    def dense(self, array: Any, dtype: np.dtype) -> Any:
        return np.require(array, dtype, ("C", "A"))

    def detach(self, array: Any) -> Any:
        return getval(array)


class Autograd(NumPy):
    library = anp

    def __init__(self) -> None:
        super().__init__()
        # autograd's own has no forward mode.
        self.broadcast_to = lambda array, shape: array + np.zeros(shape, self.dtype_of(array))

    def apply(self, operation: Operation, arrays: Arrays) -> Arrays:
        if not any(map(isbox, arrays)):
            return operation.compute(numpy(), [a if a is None else np.asarray(a) for a in arrays])
        operation, residual = operation.for_derivatives(self), list[Any]()
        results = iter(_call(operation, residual, *arrays))
        return [r and (residual[0] if r.is_private else next(results)) for r in operation.results]

    def when_differentiated(self, arrays: list[Any], callback: Callable[..., None]) -> list[Any]:
        return list(_watched(callback, make_sequence(tuple, *arrays)))

    def sparse_product(self, matrix: Any, columns: Any) -> Any:
        return _sparse_product(matrix, columns)


numpy, autograd = cache(NumPy), cache(Autograd)


def _public(operation: Operation, items: Sequence[Any]) -> list[Any]:
    pairs = zip(items, operation.results, strict=True)
    return [item for item, result in pairs if result and not result.is_private]


@primitive
def _call(operation: Operation, residual: list[Any], *arrays: Any) -> tuple[Any, ...]:
    results = autograd().apply(operation, arrays)
    residual.append(operation.residual(results))
    return tuple(_public(operation, results))


def _kept(answer: Any, args: Sequence[Any]) -> tuple[Operation, Any, list[Any]]:
    operation, (residual,), *arrays = args
    if residual is not None and not operation.results[-1].is_private:
        residual = answer[-1] * 1
    # Copies, since the caller may refill its own before the backward pass.
    return operation, residual, [None if array is None else array * 1 for array in arrays]


def _make_vjp(positions: Sequence[int], answer: Any, args: Sequence[Any], _: Any) -> Any:
    operation, residual, arrays = _kept(answer, args)
    needs = tuple(index + 2 in positions for index in range(len(arrays)))

    def vjp(given: Any) -> list[Any]:
        # autograd's complex gradients are the conjugates of the engine's.
        rest = (anp.conj(given[index]) for index in range(len(given)))
        cotangents = [next(rest) if r and not r.is_private else None for r in operation.results]
        gradients = operation.vjp(autograd(), arrays, residual, cotangents, needs)
        return [anp.conj(gradients[position - 2]) for position in positions]

    return vjp


def _jvp(positions: Sequence[int], given: Any, answer: Any, args: Sequence[Any], _: Any) -> Any:
    operation, residual, arrays = _kept(answer, args)
    tangents = list(map(dict(zip(positions, given, strict=True)).get, range(2, len(args))))
    found = operation.jvp(autograd(), arrays, residual, tangents)
    return make_sequence(tuple, *_public(operation, found))


defvjp_argnums(_call, _make_vjp)
defjvp_argnums(_call, _jvp)
_sparse_product = primitive(lambda matrix, columns: matrix @ columns)
defvjp(_sparse_product, None, lambda _, matrix, __: lambda g: _sparse_product(matrix.T, g))
defjvp(_sparse_product, None, "same")
_watched = primitive(lambda callback, arrays: arrays)
defvjp(_watched, None, lambda _, callback, __: lambda g: callback() or g)
defjvp(_watched, None, "same")
