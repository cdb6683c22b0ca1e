"""Results whose values are right, and whose gradient is an error once it is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdp.backends.executable import Result
from qdp.circuits.readings import Reading
from qdp.circuits.sources import Arguments, Sources
from qdp.engine.framework import Arrays, Framework
from qdp.engine.identity import Identity


@dataclass(frozen=True)
class _Refusal(Identity):
    error: type[Exception]
    message: str
    dtype: np.dtype

    @property
    def results(self) -> tuple[Result]:
        return (Result((), self.dtype),)

    def pull(self, arrays: Arrays, cotangent: Any, needs: Sequence[bool]) -> Arrays:
        raise self.error(self.message)

    def push(self, arrays: Arrays, tangents: Arrays) -> Any:
        raise self.error(self.message)


def without_gradient(
    xp: Framework, result: Any, arrays: Arrays, error: type[Exception], message: str
) -> Any:
    """The same result. Its derivative by any of the arrays raises the message."""
    if not hasattr(result, "dtype") or xp.dtype_of(result).kind not in "fc":
        return result
    real = np.finfo(xp.dtype_of(result)).dtype
    return result + xp.apply(_Refusal(error, message, real), (xp.zeros((), real), *arrays))[0]


def refusing(reading: Reading, sources: Sources) -> Reading:
    """The same reading, but each gradient that the Sources have refused is an error."""
    xp, error, refusals = sources.xp, sources.error, sources.refusals

    def refused(values: Any, states: Any, arguments: Arguments) -> Any:
        result = reading(values, states, arguments)
        for places, message in refusals:
            arrays = [arguments.arrays[place] for place in places]
            result = without_gradient(xp, result, arrays, error, message)
        return result

    return refused if refusals else reading
