"""The values of some Angles as an array, for whatever needs them outside a circuit."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from qdp.engine.framework import Arrays, Framework
from qdp.engine.operands import Operand, Shape
from qdp.engine.operations import run_of
from qdp.engine.program import Angle, computing


class Evaluation:
    """It takes the operands from 1 on, and gives an array (rows, angles) with derivatives of any
    order. There is one row, unless an angle reads an operand that differs by sample."""

    def __init__(
        self,
        xp: Framework,
        dtype: np.dtype,
        angles: tuple[Angle, ...],
        layouts: Sequence[Operand],
    ) -> None:
        """`dtype` is complex, as a Run's is. The arrays and the result are real."""
        program, self._xp, self._slots = _computing(angles), xp, None
        used = {number: layouts[number - 1] for number in sorted(program.operands)}
        batch: Shape = next((o.axes for o in used.values() if o.is_per_sample), (1,))
        self._used, operands = used, (None, *map(used.get, range(1, len(layouts) + 1)))
        self._run = run_of(program, dtype, batch, operands, (*batch, len(angles)))
        if len(used) == 1 and all(a[:2] == (0, 1) and a.operand in used for a in angles):
            # For mere slots of one array, the framework's own indexing is quicker than a Run.
            self._slots = xp.array(np.array([angle.slot for angle in angles]))

    def __call__(self, arrays: Arrays) -> Any:
        if self._slots is not None:
            ((number, layout),) = self._used.items()
            return self._xp.pick(layout.flat(arrays[number - 1]), self._slots)
        given = (array if n in self._used else None for n, array in enumerate(arrays, 1))
        return self._xp.apply(self._run, (None, *given))[0]


_computing = lru_cache(maxsize=128)(computing)
