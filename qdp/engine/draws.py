"""Drawing shots from exact probabilities, as an Operation (see backends/draws.py).

The outcomes of a *group* of bits are drawn together, and each of its *tallies* makes some columns
of the result from them. Bit 0 of a group is the most significant one of an outcome.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from qdp.backends import draws as layout
from qdp.backends.draws import BITS, COUNTS, FREQUENCIES, MEAN, VALUES, DrawTable, Group, TallyRow
from qdp.backends.executable import CALL_COUNT, CALL_COUNTS, INPUTS, RESULTS, Array, Result
from qdp.engine.errors import BadRowError
from qdp.engine.framework import Arrays, Framework

_WORD = np.dtype(np.int32)
_NAN = (
    "has probabilities that are NaN, so it has no samples. "
    "Look for NaN in the inputs and the weights."
)
_NO_SHOTS = "so no shots can be drawn. Use unitary matrices and normalised states."


class Tally(NamedTuple):
    kind: int
    group: int
    bits: tuple[int, ...]
    first_number: int = 0  # For VALUES.

    def width(self, shots: int) -> int:
        if self.kind in (BITS, VALUES):
            return shots * (len(self.bits) if self.kind == BITS else 1)
        return 1 if self.kind == MEAN else (1 + (self.kind == COUNTS)) << len(self.bits)


class Draws(NamedTuple):
    group_bits: tuple[int, ...]
    tallies: tuple[Tally, ...]
    shots: tuple[int, ...]  # Each number gets its own draws, and the tallies' columns in turn.
    negligible: float  # The rounding, shared among a group's outcomes, that is no chance at all.
    # How far the probabilities' sum may be from 1. With None it may be anything, and multiplies the
    # columns. Those are then linear in the probabilities, as a shift rule needs.
    tolerance: float | None
    gives_sum: bool = False  # As a last column.

    @property
    def width(self) -> int:
        return sum(tally.width(n) for n in self.shots for tally in self.tallies) + self.gives_sum

    def table(self) -> DrawTable:
        placed, column = dict[tuple[int, int], list[tuple[Tally, int]]](), 0
        for part, shots in enumerate(self.shots):
            for tally in self.tallies:
                placed.setdefault((part, tally.group), []).append((tally, column))
                column += tally.width(shots)
        if self.gives_sum:
            placed[0, 0].append((Tally(MEAN, 0, ()), column))
        starts = [0, *accumulate(1 << bits for bits in self.group_bits)]
        groups, rows, places = list[Group](), list[TallyRow](), list[int]()
        for (part, number), own in placed.items():
            bits, shots, first, totals = self.group_bits[number], self.shots[part], len(rows), 0
            for (kind, _, own_bits, first_number), column in sorted(own, key=lambda p: -p[0].kind):
                shifts = [bits - 1 - bit for bit in own_bits]
                where = sum(1 << shift for shift in shifts), len(places), len(shifts)
                rows.append(TallyRow(kind, column, totals, *where, first_number))
                places += shifts
                totals += 1 << len(shifts) if kind in (FREQUENCIES, COUNTS) else kind == MEAN
            singles = sum(tally.kind in (BITS, VALUES) for tally, _ in own)
            is_one_by_one = bool(singles) or shots < layout.SHOTS_PER_SPLIT << bits
            tallies = first, first + singles, len(rows)
            groups.append(Group(starts[number], bits, shots, is_one_by_one, *tallies, totals))
        return DrawTable(
            np.array(groups, layout.GROUP),
            np.array(rows, layout.TALLY),
            np.array([*places, 0], np.int64),
            float(self.negligible),
            float(self.tolerance or 0),
            any(tally.kind in (BITS, COUNTS) for tally in self.tallies),
        )


class _Constant:
    """An Operation that is given nothing with a derivative."""

    def for_derivatives(self, xp: Framework) -> Any:
        return self

    def residual(self, results: Arrays) -> None:
        return None

    def vjp(self, xp: Framework, arrays: Arrays, *_: Any) -> Arrays:
        return [None] * len(arrays)

    def jvp(self, xp: Framework, *_: Any) -> Arrays:
        return [None]


@dataclass(frozen=True, eq=False)
class Draw(_Constant):
    """Takes the groups' probabilities side by side, a key, and the numbers for VALUES or None.

    A key is a vector of integers. Under `vmap`, it gives each call the draws that it would have by
    itself; unless its first word is negative, and then all the calls draw apart.
    """

    draws: Draws
    batch: tuple[int, ...]
    dtype: np.dtype  # Of the result.
    validate: bool  # Without it, a GPU gives NaN for probabilities with the wrong sum.
    _memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def results(self) -> tuple[Result]:
        return (Result((*self.batch, self.draws.width), self.dtype),)

    def compute(self, xp: Framework, arrays: Arrays) -> Arrays:
        chances, keys, numbers = arrays
        real, words = xp.dtype_of(chances), int(keys.shape[-1])
        if (
            key := (xp.machine(0), real, words, 0 if numbers is None else len(numbers))
        ) not in self._memo:
            self._memo[key] = self._compiled(xp.backend.Writer(key[0]), *key[1:])
        executable, refuses_nan = self._memo[key]
        is_checked = refuses_nan or self.validate or xp.device.type == "cpu"
        message = f"has probabilities that are NaN or do not sum to 1, {_NO_SHOTS}" * is_checked
        numbers = None if numbers is None else xp.dense(numbers, self.dtype)
        inputs = xp.dense(chances, real), xp.dense(keys, _WORD), numbers, None, None, None
        results, row = xp.execute(executable, inputs, message)
        if row >= 0 and message:
            own = xp.to_numpy(chances.reshape((math.prod(self.batch), -1))[row])
            total = own[: 1 << self.draws.group_bits[0]].sum(dtype=float)
            wrong = f"has probabilities that do not sum to 1, but to {total:.6g}, {_NO_SHOTS}"
            raise BadRowError(row, wrong if np.isfinite(own).all() else _NAN).within(self.batch)
        return results[:1]

    def _compiled(self, writer: Any, real: np.dtype, words: int, numbers: int) -> tuple[Any, bool]:
        table, rows = self.draws.table(), math.prod(self.batch)
        outcomes = sum(1 << bits for bits in self.draws.group_bits)
        if rows and len(table.groups):
            writer.draw(
                table,
                Array.dense(INPUTS[0], real, (rows, outcomes)),
                Array.dense(INPUTS[1], _WORD, (rows // self.batch[-1], words)),
                Array.dense(INPUTS[2], self.dtype, (1, numbers)),
                Array.dense(RESULTS[0], self.dtype, (rows, self.draws.width)),
            )
        executable = writer.finish([*self.results, None, None])
        executable.title = f"The shots of {rows} sample(s)"
        return executable, table.refuses_nan

    def mapped(
        self, xp: Framework, size: int, arrays: Arrays, is_mapped: tuple[bool, ...]
    ) -> tuple["Draw", Arrays]:
        pairs = zip(arrays[:2], is_mapped, strict=False)
        both = [a if flag else xp.broadcast_to(a, (size, *a.shape)) for a, flag in pairs]
        wider = draw_of(self.draws, (size, *self.batch), self.dtype, self.validate)
        return wider, (*both, arrays[2])


draw_of = lru_cache(maxsize=256)(Draw)


@dataclass(frozen=True)
class CallCount(_Constant):
    """Gives how often the one with this number has run in the process, as two words. A compiled
    program draws afresh by putting that in its key. It takes an array, and does not read it."""

    number: int

    results = (Result((2,), _WORD),)

    def compute(self, xp: Framework, arrays: Arrays) -> Arrays:
        writer = xp.backend.Writer(xp.machine(0))
        count = Array.dense(CALL_COUNT, np.int64, (1, 1), 8 * (self.number % CALL_COUNTS))
        writer.write_words(count, Array.dense(RESULTS[0], _WORD, (1, 2)))
        executable = writer.finish([*self.results, None, None])
        return xp.execute(executable, [*arrays, *[None] * 5], "")[0][:1]

    def mapped(self, *_: Any) -> Any:
        raise TypeError("a count of calls takes nothing that can be mapped.")
