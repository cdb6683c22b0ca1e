"""Refusing the gradient of a tape's results, which need not be in the parameters' framework."""

from collections.abc import Sequence
from typing import Any

from pennylane.exceptions import DeviceError

from qdp.circuits.refusals import without_gradient
from qdp.frameworks.placement import placement


def with_refusal(results: Any, parameters: Sequence[Any], message: str) -> Any:
    if isinstance(results, tuple | list):
        return tuple(with_refusal(part, parameters, message) for part in results)
    xp = placement(parameters)[0]
    arrays = [xp.array(parameter) for parameter in parameters if xp.owns(parameter)]
    if not arrays or not hasattr(results, "dtype"):
        return results
    return without_gradient(xp, xp.array(results), arrays, DeviceError, message)
