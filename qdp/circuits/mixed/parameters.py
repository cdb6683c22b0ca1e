"""What the framework does with a noisy circuit's angles and strengths before the kernels run."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from qdp.circuits.mixed.polynomials import FUNCTIONS, Factor, Monomial
from qdp.engine.errors import BadRowError
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.program import Angle
from qdp.engine.results import unless_bad


class Parameters:
    """The operands that some angles use, side by side, with one row or a row for each sample."""

    def __init__(
        self, xp: Framework, real: np.dtype, angles: Iterable[Angle], layouts: Sequence[Operand]
    ) -> None:
        """`layouts` are those of the operands from 1 on."""
        used = sorted({angle.operand for angle in angles if angle.operand})
        self._xp, self._real, self._layouts = xp, real, {n: layouts[n - 1] for n in used}
        self.rows = next((math.prod(o.axes) for o in self._layouts.values() if o.is_per_sample), 1)
        widths = [layout.width for layout in self._layouts.values()]
        self._starts, self._width = (
            dict(zip(used, accumulate([0, *widths]), strict=False)),
            sum(widths),
        )

    def joined(self, operands: Sequence[Any]) -> Any:
        xp, parts = self._xp, []
        for number, layout in self._layouts.items():
            parts.append(layout.flat(operands[number - 1]))
            if len(parts[-1]) != self.rows:
                parts[-1] = xp.broadcast_to(parts[-1], (self.rows, layout.width))
        # Always a copy: the backward pass reads it, and the caller may have refilled its own.
        return xp.concatenate(parts, -1)

    def reader(self, angles: Sequence[Angle]) -> Any:
        """A function from the `joined` operands to these angles."""
        xp = self._xp
        slots = [self._starts[a.operand] + a.slot if a.operand else 0 for a in angles]
        picks = None if slots == list(range(self._width)) else xp.array(np.array(slots))
        offsets, scales = np.array([angle[:2] for angle in angles], self._real).T
        is_constant = np.array([not angle.operand for angle in angles])
        constants = xp.array(is_constant) if is_constant.any() else None
        scale = xp.array(scales) if (scales != 1).any() else None
        offset = xp.array(offsets) if offsets.any() else None

        def read(joined: Any) -> Any:
            values = joined if picks is None else xp.pick(joined, picks)
            values = values if constants is None else xp.where(constants, 0, values)
            values = values if scale is None else values * scale
            return values if offset is None else values + offset

        return read


class Products:
    """The factors of some monomials, and which of them each monomial multiplies."""

    def __init__(self, monomials: Iterable[Monomial]) -> None:
        lists = [[f for f, power in monomial for _ in range(power)] for monomial in monomials]
        self.factors = sorted({factor for each in lists for factor in each}, key=_in_order)
        numbers = {factor: number for number, factor in enumerate(self.factors)}
        # The number after the last factor's stands for 1.
        self.picks = np.full((max(map(len, lists)), len(lists)), len(numbers))
        for column, each in enumerate(lists):
            self.picks[: len(each), column] = sorted(map(numbers.__getitem__, each))


def _in_order(factor: Factor) -> Any:
    return factor.kind, [(a.operand or 0, a.slot, a.scale, a.offset) for a in factor.arguments]


class MonomialTable:
    """Computes the monomials, as (rows, monomials), in a few calls whatever their number."""

    def __init__(
        self, xp: Framework, real: np.dtype, products: Products, layouts: Sequence[Operand]
    ) -> None:
        angles = (angle for factor in products.factors for angle in factor.arguments)
        self._xp, self._parameters = xp, Parameters(xp, real, angles, layouts)
        self._readers: dict[Any, Any] = {}
        self._kinds = []
        for kind, factors in groupby(products.factors, lambda factor: factor.kind):
            columns = list(zip(*(factor.arguments for factor in factors), strict=True))
            # Cosines and sines are mostly of the same angles.
            self._readers |= {
                c: self._parameters.reader(c) for c in columns if c not in self._readers
            }
            self._kinds.append((FUNCTIONS[kind], list(map(list(self._readers).index, columns))))
        self._ones = xp.array(np.ones((self._parameters.rows, 1), real))
        self._degree, self._picks = len(products.picks), xp.array(products.picks.reshape(-1))

    def __call__(self, operands: Sequence[Any]) -> Any:
        xp, joined = self._xp, self._parameters.joined(operands)
        read = [reader(joined) for reader in self._readers.values()]
        parts = [function(xp.library, *(read[n] for n in which)) for function, which in self._kinds]
        factors = xp.pick(xp.concatenate([*parts, self._ones], -1), self._picks)
        if self._degree == 1:
            return factors
        first, *rest = xp.split(factors, [factors.shape[-1] // self._degree] * self._degree)
        return math.prod(rest, start=first)


class Bound(NamedTuple):
    """lowest <= the sum of `angles` <= highest, or else `subject` is at fault."""

    angles: tuple[Angle, Angle]
    lowest: float
    highest: float
    subject: str
    remedy: str

    def problem(self, value: float | None) -> str:
        amount = "out of range" if value is None else f"{value:.6g}"
        return f"{self.subject} is {amount}. {self.remedy}"


class BoundsCheck:
    def __init__(
        self, xp: Framework, real: np.dtype, bounds: Sequence[Bound], layouts: Sequence[Operand]
    ) -> None:
        columns = list(zip(*(bound.angles for bound in bounds), strict=True))
        self._xp, self._bounds = xp, bounds
        self._parameters = Parameters(xp, real, sum(columns, ()), layouts)
        self._readers = list(map(self._parameters.reader, columns))
        self._limits = [xp.array(np.array([b[n] for b in bounds], real)) for n in (1, 2)]

    def __call__(self, operands: Sequence[Any], ones: Any, validate: bool) -> Any:
        """`ones`, which has a row for each sample. Unless `validate`, NaN stands for an error."""
        xp, joined = self._xp, self._parameters.joined(list(map(self._xp.detach, operands)))
        values = self._readers[0](joined) + self._readers[1](joined)
        is_outside = ~((values >= self._limits[0]) & (values <= self._limits[1]))
        is_bad = is_outside.any(-1)
        if not validate:
            return xp.where(is_bad[:, None], math.nan, ones)
        if not xp.is_concrete(is_bad):
            named = " or ".join(dict.fromkeys(bound.subject for bound in self._bounds[:3]))
            problem = (
                f"has a strength out of range: {named}{', or another' * (len(self._bounds) > 3)}."
            )
            return unless_bad(xp, ones, xp.broadcast_to(is_bad, (len(ones),)), lambda _: problem)
        for row, column in np.argwhere(xp.to_numpy(is_outside))[:1].tolist():
            problem = self._bounds[column].problem(float(values[row, column]))
            if xp.to_numpy(is_outside[:, column]).all():
                raise ValueError(problem)
            raise BadRowError(row, f"is refused: {problem}")
        return ones
