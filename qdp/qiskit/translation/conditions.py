"""Classical conditions as *cases*: settings of some clbits, no two of which can hold at once."""

import operator
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit
from qiskit.circuit.classical import expr, types
from qiskit.exceptions import QiskitError

Case = tuple[tuple[int, int], ...]
Cases = tuple[Case, ...]

_MAX_BITS = 12  # An expression is evaluated for every value of its bits.
_BINARY: dict[str, Callable[[int, int], int]] = {
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "LOGIC_AND": operator.and_,
    "LOGIC_OR": operator.or_,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "SHIFT_LEFT": operator.lshift,
    "SHIFT_RIGHT": operator.rshift,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
}


def cases_of(target: Any, values: Iterable[int], numbers: Mapping[Clbit, int]) -> Cases:
    """Where a clbit, a register or an expression has one of these values."""
    values = sorted(set(map(int, values)))
    if not isinstance(target, expr.Expr):
        bits = [numbers[bit] for bit in _bits(target)]
        possible = (value for value in values if not value >> len(bits))
        return tuple(tuple((bit, v >> n & 1) for n, bit in enumerate(bits)) for v in possible)
    read = list(dict.fromkeys(bit for var in expr.iter_vars(target) for bit in _bits(var.var)))
    if len(read) > _MAX_BITS:
        raise QiskitError(
            f"a condition reads {len(read)} clbits, but the limit for an expression is "
            f"{_MAX_BITS}. Compare a register with a number, or nest several conditions."
        )
    settings = (dict(zip(read, each, strict=True)) for each in product((0, 1), repeat=len(read)))
    return tuple(
        tuple((numbers[bit], value) for bit, value in setting.items())
        for setting in settings
        if _value(target, setting) in values
    )


def _bits(target: Any) -> list[Clbit]:
    if not isinstance(target, Clbit | ClassicalRegister):
        raise QiskitError("qdp has no classical variables. Put the condition on clbits.")
    return [target] if isinstance(target, Clbit) else list(target)


def _value(node: Any, setting: Mapping[Clbit, int]) -> int:
    is_bool = node.type == types.Bool()
    if not (is_bool or isinstance(node.type, types.Uint)):
        raise QiskitError(f"a condition computes a {node.type}. Use only bits and integers.")
    if isinstance(node, expr.Var):
        found = sum(setting[bit] << place for place, bit in enumerate(_bits(node.var)))
    elif isinstance(node, expr.Value):
        found = node.value
    elif isinstance(node, expr.Cast):
        found = _value(node.operand, setting)
        found = bool(found) if is_bool else found
    elif isinstance(node, expr.Index):
        found = _value(node.target, setting) >> _value(node.index, setting)
    elif isinstance(node, expr.Unary) and node.op.name in ("BIT_NOT", "LOGIC_NOT"):
        found = ~_value(node.operand, setting)
    elif isinstance(node, expr.Binary) and node.op.name in _BINARY:
        found = _BINARY[node.op.name](_value(node.left, setting), _value(node.right, setting))
    else:
        raise QiskitError(f"qdp cannot evaluate the condition {node}. Write it with comparisons.")
    return int(found) % (2 if is_bool else 1 << node.type.width)
