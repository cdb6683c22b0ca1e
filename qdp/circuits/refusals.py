"""Results whose values are right, and whose gradient is an error once it is asked for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pennylane.exceptions import DeviceError

from qdp.circuits.sources import placement
from qdp.engine.framework import Arrays, Framework


class _Refusal(NamedTuple):
    message: str

    def vjp(self, arrays: Arrays, cotangent: Any, needs: Sequence[bool]) -> Arrays:
        if any(needs):
            raise DeviceError(self.message)
        return [None] * len(arrays)

    def jvp(self, arrays: Arrays, tangents: Arrays) -> Any:
        raise DeviceError(self.message)


def without_gradient(xp: Framework, result: Any, arrays: Arrays, message: str) -> Any:
    """The same result. Its derivative by any of the arrays raises the message."""
    if not hasattr(result, "dtype") or xp.dtype_of(result).kind not in "fc":
        return result
    zero = xp.zeros((), np.finfo(xp.dtype_of(result)).dtype)
    return result + xp.with_slopes(zero, _Refusal(message), arrays)


def with_refusal(results: Any, parameters: Sequence[Any], message: str) -> Any:
    """The same for a tape's nested results, which need not be in the parameters' framework."""
    if isinstance(results, tuple | list):
        return tuple(with_refusal(part, parameters, message) for part in results)
    xp = placement(parameters)[0]
    arrays = [xp.array(parameter) for parameter in parameters if xp.owns(parameter)]
    if not arrays or not hasattr(results, "dtype"):
        return results
    return without_gradient(xp, xp.array(results), arrays, message)
