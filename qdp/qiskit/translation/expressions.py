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


def angle_of(expression: ParameterExpression, read: Callable[[Parameter], Angle]) -> Angle:
    if isinstance(expression, Parameter):
        return read(expression)
    symbols = {parameter.name: read(parameter) for parameter in _in_order(expression)}
    return _angle(_real_tree(expression), symbols, expression)


def _in_order(expression: ParameterExpression) -> list[Parameter]:
    """A set's order would differ between processes, and with it the last bits of a result."""
    return sorted(expression.parameters, key=lambda parameter: parameter.name)


@lru_cache(maxsize=4096)
def _real_tree(expression: ParameterExpression) -> Any:
    import sympy  # It is slow to load, and many circuits have only plain Parameters.

    tree = sympy.S(expression.sympify())
    if not tree.has(sympy.I):
        return tree
    reals = {symbol: sympy.Symbol(symbol.name, real=True) for symbol in tree.free_symbols}
    real, imaginary = tree.xreplace(reals).as_real_imag()
    if not imaginary.is_zero:
        raise QiskitError(f"the parameter {expression} is complex. Use a real expression.")
    return real


def _angle(tree: Any, symbols: Mapping[str, Angle], whole: ParameterExpression) -> Angle:
    if tree.is_Symbol:
        return symbols[tree.name]
    if tree.is_number:
        return Angle(float(tree))
    if (name := type(tree).__name__) not in _FUNCTIONS:
        raise QiskitError(f"the parameter {whole} needs {name}. Write it without complex numbers.")
    return _FUNCTIONS[name](*(_angle(branch, symbols, whole) for branch in tree.args))
