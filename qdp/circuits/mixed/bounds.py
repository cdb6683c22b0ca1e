"""The ranges that a channel's strengths must keep to, and checking those that are arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.executable import real_of
from qdp.engine.errors import BadRowError
from qdp.engine.evaluation import Evaluation
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.program import Angle
from qdp.engine.results import unless_bad


class Bound(NamedTuple):
    """lowest <= value <= highest, or else `subject` is at fault."""

    value: Angle
    lowest: float
    highest: float
    subject: str
    remedy: str

    def problem(self, value: float) -> str:
        return f"{self.subject} is {value:.6g}. {self.remedy}"


class BoundsCheck:
    def __init__(
        self, xp: Framework, dtype: np.dtype, bounds: Sequence[Bound], layouts: Sequence[Operand]
    ) -> None:
        self._xp, self._bounds = xp, bounds
        self._values = Evaluation(xp, dtype, tuple(bound.value for bound in bounds), layouts)
        self._limits = [xp.array(np.array([b[n] for b in bounds], real_of(dtype))) for n in (1, 2)]

    def __call__(self, operands: Sequence[Any], size: int, validate: bool) -> Any:
        """None if all is well. Where that is not known yet, a column to multiply the results by:
        1 for each sample, or else an error or, without `validate`, NaN."""
        xp, values = self._xp, self._values(list(map(self._xp.detach, operands)))
        is_outside = ~((values >= self._limits[0]) & (values <= self._limits[1]))
        if not (validate and xp.is_concrete(is_outside)):
            is_bad = xp.broadcast_to(is_outside.any(-1), (size,))
            ones = xp.zeros((size, 1), xp.dtype_of(values)) + 1
            if not validate:
                return xp.where(is_bad[:, None], math.nan, ones)
            named = " or ".join(dict.fromkeys(bound.subject for bound in self._bounds[:3]))
            others = ", or another" * (len(self._bounds) > 3)
            problem = f"has a strength out of range: {named}{others}."
            return unless_bad(xp, ones, is_bad, lambda _: problem)
        for row, column in np.argwhere(xp.to_numpy(is_outside))[:1].tolist():
            problem = self._bounds[column].problem(float(values[row, column]))
            if xp.to_numpy(is_outside[:, column]).all():
                raise ValueError(problem)
            raise BadRowError(row, f"is refused: {problem}")
        return None
