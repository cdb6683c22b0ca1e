"""The entries of maps: polynomials in a few functions of the angles and strengths."""

from typing import Any, NamedTuple

import numpy as np

from qdp.engine.program import Angle

# What is left of a zero after rounding, as in the cosine of a quarter turn.
_NEGLIGIBLE = 1e-15


class Factor(NamedTuple):
    """`kind` is a key of FUNCTIONS."""

    kind: str
    arguments: tuple[Angle, ...]


# Each takes an array library. The root's slope at 0 is infinite; this one has PennyLane's, 5e6, so
# that a result which does not depend on it has a finite gradient.
FUNCTIONS: dict[str, Any] = {
    "cos": lambda library, x: library.cos(x),
    "sin": lambda library, x: library.sin(x),
    "plain": lambda library, x: x,
    "root": lambda library, x: x / library.sqrt(x + 4e-14),
    "decay": lambda library, time, life: library.exp(-time / life),
}

Monomial = frozenset[tuple[Factor, int]]  # Each factor with its power.
ONE: Monomial = frozenset()


class Polynomial(dict[Monomial, float]):
    """The coefficient of each monomial. It takes part in arithmetic with numbers."""

    def __add__(self, other: "Polynomial | float") -> "Polynomial":
        total = dict(self)
        for monomial, coefficient in polynomial(other).items():
            total[monomial] = total.get(monomial, 0.0) + coefficient
        return Polynomial(pair for pair in total.items() if not abs(pair[1]) < _NEGLIGIBLE)

    def __mul__(self, other: "Polynomial | float") -> "Polynomial":
        total: dict[Monomial, float] = {}
        for right, b in polynomial(other).items():
            for left, a in self.items():
                monomial = _product(left, right) if left and right else left or right
                total[monomial] = total.get(monomial, 0.0) + a * b
        return Polynomial(pair for pair in total.items() if pair[1])

    def __rsub__(self, other: float) -> "Polynomial":
        return self * -1 + other


def _product(left: Monomial, right: Monomial) -> Monomial:
    powers = dict(left)
    for factor, power in right:
        powers[factor] = powers.get(factor, 0) + power
    return frozenset(powers.items())


def polynomial(value: Polynomial | float) -> Polynomial:
    if isinstance(value, Polynomial):
        return value
    return Polynomial({} if abs(value) < _NEGLIGIBLE else {ONE: float(value)})


def function_of(kind: str, *arguments: Angle) -> Polynomial:
    if any(argument.operand for argument in arguments):
        return Polynomial({frozenset({(Factor(kind, arguments), 1)}): 1.0})
    with np.errstate(all="ignore"):
        return polynomial(FUNCTIONS[kind](np, *(np.float64(a.offset) for a in arguments)))


def affine(angle: Angle, offset: float, scale: float) -> Angle:
    """offset + scale · angle."""
    scaled = angle.times(scale)
    return scaled._replace(offset=scaled.offset + offset)
