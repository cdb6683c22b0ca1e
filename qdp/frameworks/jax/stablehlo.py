"""Finding the features behind PennyLane's own `AmplitudeEmbedding` in a jitted program.

It divides each row by its norm before any device sees it. The kernels normalise too, at no cost. So
they are given the numerator, and XLA drops the division if nothing else needs it.
"""

from typing import Any

from jax.extend.mlir import ir


def unnormalised(value: Any, symbols: Any) -> Any:
    """x, if `value` is x / norm(x, axis=-1)[..., None]; else `value`. `symbols` holds functions."""
    if not (divide := _maker(value, "stablehlo.divide")):
        return value
    rows, divisor = divide.operands
    *batch, _ = rows.type.shape
    spread = _maker(divisor, "stablehlo.broadcast_in_dim")
    column = spread and _maker(spread.operands[0], "stablehlo.reshape")
    if not column or column.result.type.shape != [*batch, 1]:
        return value
    call = _maker(column.operands[0], "func.call")
    if not call or list(call.operands) != [rows]:
        return value
    body = symbols[call.attributes["callee"].value].regions[0].blocks[0]
    returned = list(body.operations)[-1].operands[ir.OpResult(column.operands[0]).result_number]
    is_in_place = list(spread.attributes["broadcast_dimensions"]) == list(range(len(batch) + 1))
    return rows if is_in_place and _is_norm(returned, body.arguments[0], len(batch)) else value


def _is_norm(value: Any, rows: Any, axis: int) -> bool:
    root = _maker(value, "stablehlo.sqrt")
    total = root and _maker(root.operands[0], "stablehlo.reduce")
    squares = total and _maker(total.operands[0], "stablehlo.multiply")
    return bool(
        squares
        and list(squares.operands) == [rows, rows]
        and list(total.attributes["dimensions"]) == [axis]
        and total.regions[0].blocks[0].operations[0].operation.name == "stablehlo.add"
    )


def _maker(value: Any, name: str) -> Any:
    owner = getattr(value.owner, "operation", None)  # A function's argument has none.
    return owner if owner is not None and owner.name == name else None
