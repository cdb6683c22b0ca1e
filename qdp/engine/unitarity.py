"""Whether the matrices of one call are so nearly unitary that their adjoints undo them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qdp.backends.plan import NO_TABLE, PER_SAMPLE, SHARED
from qdp.engine.framework import Framework
from qdp.engine.operands import Shape
from qdp.engine.planning.tables import Places
from qdp.engine.program import Dense

# The most that an entry of M†M may differ from the identity's: the rounding of a matrix exponential
# or a QR decomposition, by bytes in a real. Errors add up, so all together have a limit too.
_TOLERANCE = {4: 2e-6, 8: 1e-13}
_IN_ALL = 32


class UnitarityTest:
    def __init__(
        self, gates: Sequence[Dense], places: Places, batch: Shape, real: np.dtype
    ) -> None:
        self._real, self._size = real, math.prod(batch)
        # For the matrices of each size: the constants, and the slots and scales in each table.
        self._groups: list[tuple[Any, Any, dict[int, tuple[Any, Any]]]] = []
        for size in sorted({1 << len(gate.wires) for gate in gates}):
            angles = [a for gate in gates if 1 << len(gate.wires) == size for a in gate.angles]
            found = [places[a.operand] if a.operand else (NO_TABLE, 0) for a in angles]
            kinds, slots = np.array(found).T
            slots, scales = slots + [a.slot for a in angles], np.array([a.scale for a in angles])
            picks = {
                kind: (slots * (kinds == kind), (scales * (kinds == kind)).astype(real))
                for kind in (SHARED, PER_SAMPLE)
                if kind in kinds
            }
            offsets = np.array([[a.offset for a in angles]], real)
            self._groups.append((np.eye(size, dtype=real), offsets, picks))

    def __call__(self, xp: Framework, shared: Any, per_sample: Any) -> Any:
        """A boolean array with no axes. NaN fails."""
        tables = {SHARED: (shared, 1), PER_SAMPLE: (per_sample, self._size)}
        tolerance, total, passes = _TOLERANCE[self._real.itemsize], 0, True
        for identity, offsets, picks in self._groups:
            parts, size = xp.array(offsets), len(identity)
            for kind, (slots, scales) in picks.items():
                table, rows = tables[kind]
                table = xp.detach(table).reshape((rows, -1))
                parts = parts + xp.pick(table, xp.array(slots)) * xp.array(scales)
            matrices = (parts[:, ::2] + 1j * parts[:, 1::2]).reshape((len(parts), -1, size, size))
            # Not matmul, which a GPU may do in lower precision.
            product = (xp.conj(matrices)[..., None] * matrices[..., None, :]).sum(2)
            errors = xp.library.amax(xp.abs(product - xp.array(identity)), (2, 3))
            total, passes = total + errors.sum(1), (errors <= tolerance).all() & passes
        return passes & (total <= _IN_ALL * tolerance).all()  # type: ignore[attr-defined]
