"""Qiskit's parameter expressions as formulas, which the kernels evaluate."""

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

from qiskit.circuit import Parameter, ParameterExpression
from qiskit.exceptions import QiskitError

from qdp.backends.formulas import SIGN
from qdp.engine.formulas import FUNCTIONS, add, apply, multiply, power
from qdp.engine.program import Angle

_FUNCTIONS: dict[str, Callable[..., Angle]] = {
    **FUNCTIONS,
    "Abs": FUNCTIONS["abs"],
    "sign": lambda x: apply(SIGN, x),
    "Add": add,
    "Mul": lambda *factors: reduce(multiply, factors),
    "Pow": lambda base, exponent: (
        FUNCTIONS["exp"](multiply(exponent, FUNCTIONS["log"](base)))
        if exponent.operand
        else power(base, exponent.offset)
    ),
    # SymPy adds these where it cannot tell that a value is real.
    "re": lambda x: x,
    "conjugate": lambda x: x,
}


class Expression:
    """A ParameterExpression as a key. Its own hash can fail, and its `==` allows for rounding."""

    __slots__ = ("text", "value")

    def __init__(self, value: ParameterExpression) -> None:
        self.value, self.text = value, str(value)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: Any) -> bool:
        is_alike = type(other) is Expression and self.text == other.text
        return is_alike and self.value.structurally_equal(other.value)


def angle_of(expression: Expression, read: Callable[[Parameter], Angle]) -> Angle:
    # A set's order would differ between processes, and with it the last bits of a result.
    parameters = sorted(expression.value.parameters, key=lambda parameter: parameter.name)
    symbols = {parameter.name: read(parameter) for parameter in parameters}
    return _angle(_real_tree(expression), symbols, expression.text)


@lru_cache(maxsize=4096)
def _real_tree(expression: Expression) -> Any:
    import sympy  # It is slow to load, and many circuits have only plain Parameters.

    tree = sympy.S(expression.value.sympify())
    if not tree.has(sympy.I):
        return tree
    reals = {symbol: sympy.Symbol(symbol.name, real=True) for symbol in tree.free_symbols}
    real, imaginary = tree.xreplace(reals).as_real_imag()
    if not imaginary.is_zero:
        raise QiskitError(f"the parameter {expression.text} is complex. Use a real expression.")
    return real


def _angle(tree: Any, symbols: Mapping[str, Angle], whole: str) -> Angle:
    if tree.is_Symbol:
        return symbols[tree.name]
    if tree.is_number:
        return Angle(float(tree))
    if (name := type(tree).__name__) not in _FUNCTIONS:
        raise QiskitError(f"the parameter {whole} needs {name}. Write it without complex numbers.")
    return _FUNCTIONS[name](*(_angle(branch, symbols, whole) for branch in tree.args))
