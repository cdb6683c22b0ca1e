"""Arithmetic on Angles, for parameters that are functions of the operands, and its derivatives.

Whatever is more than offset + scale · parameter becomes an Angle whose operand is a Formula. A
Program may have those wherever it has an Angle (see tabulation.py).
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy.special import expit

from qdp.backends.formulas import ASIN, ATAN, COS, EXP, LOG, PLAIN, POWER, SIGMOID, SIGN, SIN, TANH
from qdp.engine.program import Angle, Formula, Product

ZERO, ONE = Angle(), Angle(1.0)
# A larger offset is added within a Formula. Scaled apart, the two parts of x − 1e9 would cancel.
_LARGEST_OFFSET = 8
_ON_NUMBERS: dict[int, Any] = {SIN: np.sin, COS: np.cos, EXP: np.exp, LOG: np.log, SIGN: np.sign}
_ON_NUMBERS |= {ASIN: np.arcsin, ATAN: np.arctan, TANH: np.tanh, SIGMOID: expit}
# From the argument x, the value y and the exponent p.
_SLOPES: dict[int, Callable[[Angle, Angle, float], Angle]] = {
    SIN: lambda x, y, p: apply(COS, x),
    COS: lambda x, y, p: apply(SIN, x).times(-1),
    EXP: lambda x, y, p: y,
    LOG: lambda x, y, p: power(x, -1),
    POWER: lambda x, y, p: power(x, p - 1).times(p),
    ASIN: lambda x, y, p: power(multiply(affine(x, 1, -1), affine(x, 1, 1)), -0.5),
    ATAN: lambda x, y, p: power(add(ONE, multiply(x, x)), -1),
    TANH: lambda x, y, p: multiply(affine(y, 1, -1), affine(y, 1, 1)),
    SIGMOID: lambda x, y, p: multiply(y, affine(y, 1, -1)),
}
# Equal formulas are one object, so that each is computed once.
_known: "WeakValueDictionary[Any, Formula]" = WeakValueDictionary()


def formula(function: int, products: tuple[Product, ...], exponent: float = 0.0) -> Angle:
    if (found := _known.get(key := (function, products, exponent))) is None:
        found = _known[key] = Formula(*key)
    return Angle(0.0, 1.0, 0, found)


def affine(angle: Angle, offset: float, scale: float) -> Angle:
    """offset + scale · angle."""
    return Angle(offset + scale * angle.offset, scale * angle.scale, angle.slot, angle.operand)


def add(*angles: Angle) -> Angle:
    return dot((angle, ONE) for angle in angles)


def multiply(left: Angle, right: Angle) -> Angle:
    return dot([(left, right)])


def dot(pairs: Iterable[tuple[Angle, Angle]], negligible: float = 0.0) -> Angle:
    """The sum of the pairs' products, without the terms whose weight is below `negligible`."""
    weights: dict[tuple[Angle, Angle], float] = {(ONE, ONE): 0.0}
    for left, right in pairs:
        if left.operand and right.operand:
            (a, left), (b, right) = _without_offset(left), _without_offset(right)
            weights[left, right] = weights.get((left, right), 0.0) + a * b
            continue
        factor, angle = (right.offset, left) if left.operand else (left.offset, right)
        weights[ONE, ONE] += factor * angle.offset if angle.offset or not angle.operand else 0.0
        if angle.operand:
            key = bare(angle), ONE
            weights[key] = weights.get(key, 0.0) + factor * angle.scale
    offset = weights.pop((ONE, ONE))
    offset = 0.0 if abs(offset) < negligible else offset
    products = [(w, *pair) for pair, w in weights.items() if not abs(w) < negligible]
    if not products:
        return Angle(offset)
    if not abs(offset) <= _LARGEST_OFFSET:
        return formula(PLAIN, (*products, (offset, ONE, ONE)))
    scale, found, second = products[0]
    if len(products) > 1 or second.operand:
        # With its first weight taken out, multiples of one sum share their Formula.
        scale = scale if 1e-6 < abs(scale) < 1e6 else 1.0
        found = formula(PLAIN, tuple([(w / scale, a, b) for w, a, b in products]))
    return Angle(offset, scale, found.slot, found.operand)


def apply(function: int, angle: Angle) -> Angle:
    if angle.operand:
        return formula(function, products_of(angle))
    with np.errstate(all="ignore"):
        return Angle(float(_ON_NUMBERS[function](angle.offset)))


def power(angle: Angle, exponent: float) -> Angle:
    if exponent in (0, 1, 2):
        return multiply(angle, angle) if exponent == 2 else angle if exponent else ONE
    if angle.operand:
        return formula(POWER, products_of(angle), float(exponent))
    with np.errstate(all="ignore"):
        return Angle(float(np.float64(angle.offset) ** exponent))


def absolute(angle: Angle) -> Angle:
    return multiply(angle, apply(SIGN, angle))


# By the names that NumPy, torch and SymPy mostly share.
FUNCTIONS: dict[str, Callable[[Angle], Angle]] = {
    "sin": lambda x: apply(SIN, x),
    "cos": lambda x: apply(COS, x),
    "tan": lambda x: multiply(apply(SIN, x), power(apply(COS, x), -1)),
    "asin": lambda x: apply(ASIN, x),
    "acos": lambda x: affine(apply(ASIN, x), math.pi / 2, -1),
    "atan": lambda x: apply(ATAN, x),
    "exp": lambda x: apply(EXP, x),
    "log": lambda x: apply(LOG, x),
    "tanh": lambda x: apply(TANH, x),
    "sigmoid": lambda x: apply(SIGMOID, x),
    "sqrt": lambda x: power(x, 0.5),
    "abs": absolute,
}


def bare(angle: Angle) -> Angle:
    """Its parameter or Formula, with no offset or scale."""
    return Angle(0.0, 1.0, angle.slot, angle.operand)


def products_of(angle: Angle) -> tuple[Product, ...]:
    products = ((angle.scale, bare(angle), ONE),) if angle.operand else ()
    return (*products, (angle.offset, ONE, ONE)) if angle.offset else products


def _without_offset(angle: Angle) -> tuple[float, Angle]:
    return (1.0, formula(PLAIN, products_of(angle))) if angle.offset else (angle.scale, bare(angle))


def formulas_in(angles: Iterable[Angle]) -> list[Formula]:
    """Each once, and after all that it reads."""
    found: dict[Formula, None] = {}
    waiting = [angle.operand for angle in angles][::-1]
    while waiting:
        if isinstance(item := waiting.pop(), Formula) and item not in found:
            found[item] = None
            waiting += (factor.operand for _, *pair in item.products for factor in pair)
    return sorted(found, key=lambda item: item.level)


def _through(item: Formula, change: Angle) -> Angle:
    """`change` times the slope of the Formula's function."""
    if item.function == PLAIN:
        return change
    argument = dot((left.times(weight), right) for weight, left, right in item.products)
    return multiply(change, _SLOPES[item.function](argument, Angle(0, 1, 0, item), item.exponent))


def tangents(angles: Sequence[Angle], directions: Mapping[Any, int]) -> list[Angle]:
    """Their derivatives, where each operand changes at the rate that `directions` names for it."""
    found: dict[Any, Angle] = {}

    def tangent(angle: Angle) -> Angle | None:
        if angle.operand in directions:
            return Angle(0.0, angle.scale, angle.slot, directions[angle.operand])
        return found[angle.operand].times(angle.scale) if angle.operand in found else None

    for item in formulas_in(angles):
        pairs = [
            (change.times(weight), other)
            for weight, left, right in item.products
            for own, other in ((left, right), (right, left))
            if (change := tangent(own))
        ]
        if pairs and item.function != SIGN:
            found[item] = _through(item, dot(pairs))
    return [tangent(angle) or ZERO for angle in angles]


def gradients(pairs: Sequence[tuple[Angle, Angle]], wanted: Container[int]) -> dict[Angle, Angle]:
    """From angles, each with the gradient by it, to that by each parameter of the `wanted`
    operands that they read."""
    parts: dict[Angle, list[tuple[Angle, Angle]]] = {}

    def send(angle: Angle, gradient: Angle, factor: Angle) -> None:
        if any(operand in wanted for operand in angle.operands):
            parts.setdefault(bare(angle), []).append((gradient, factor))

    for angle, gradient in pairs:
        send(angle, gradient, Angle(angle.scale))
    for item in reversed(formulas_in(angle for angle, _ in pairs)):
        if (own := parts.pop(Angle(0.0, 1.0, 0, item), None)) and item.function != SIGN:
            gradient = _through(item, dot(own))
            for weight, left, right in item.products:
                send(left, gradient, right.times(weight))
                send(right, gradient, left.times(weight))
    return {parameter: dot(own) for parameter, own in parts.items()}
