"""What is done with a Run's results in the framework: ordering states, and refusing rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qdp.engine.errors import BadRowError, Wording
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.operations import run_of
from qdp.engine.planning.bits import combinations
from qdp.engine.program import Angle, Program, Readout, Word

# Its value is 1, and its one parameter must be finite.
_CHECK = Program(3, None, (), (Word(0, 0, 1),), checked=(Angle(0.0, 1.0, 0, 1),))


def wire_ordering(xp: Framework, readout: Readout) -> Callable[[Any], Any]:
    """A function that puts states in wire order. Its tables go to the device here, once."""
    origin, flips = readout
    size, half = 1 << len(flips), len(flips) // 2
    if not origin and all(flip == 1 << bit for bit, flip in enumerate(reversed(flips))):
        # Only a state of fewer than MIN_QUBITS has spare amplitudes.
        return lambda s: s if size == s.shape[-1] else xp.cast(s[..., :size], xp.dtype_of(s), True)
    high = xp.array(np.array(combinations(flips[:half][::-1])) ^ origin)
    low = xp.array(np.array(combinations(flips[half:][::-1])))
    return lambda states: xp.pick(states, (high[:, None] ^ low).reshape(-1))


def unless_bad(xp: Framework, array: Any, is_bad: Any, problem: Callable[[int | None], str]) -> Any:
    """`array`, if none of its rows `is_bad`. `problem` is told the row, if it can be looked at.

    Under `vmap` or a compiler only a kernel can raise, so there one is made to.
    """
    if xp.is_concrete(is_bad):
        for row in np.flatnonzero(xp.to_numpy(is_bad))[:1].tolist():
            raise BadRowError(row, problem(row))
        return array
    batch, wording = tuple(map(int, is_bad.shape)), Wording(angle_problem=problem(None))
    shape = (*batch, *[1] * (array.ndim - len(batch)))
    operands = None, Operand.of(batch, batch, True)
    run = run_of(_CHECK, np.dtype(np.complex64), batch, operands, shape, wording)
    return array * xp.apply(run, (None, xp.where(is_bad, math.nan, 0.0)))[0]
