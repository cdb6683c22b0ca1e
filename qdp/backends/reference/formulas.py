"""A formula's functions in plain PyTorch (see backends/formulas.py)."""

from collections.abc import Callable, Iterable

import torch

from qdp.backends.formulas import ASIN, ATAN, COS, EXP, LOG, PLAIN, POWER, SIGMOID, SIGN, SIN, TANH

_FUNCTIONS: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {
    PLAIN: torch.clone,
    SIN: torch.sin,
    COS: torch.cos,
    EXP: torch.exp,
    LOG: torch.log,
    ASIN: torch.asin,
    ATAN: torch.atan,
    TANH: torch.tanh,
    SIGMOID: torch.sigmoid,
    SIGN: torch.sign,
}


def evaluate(function: int, products: Iterable[torch.Tensor], exponent: float) -> torch.Tensor:
    total = torch.stack(torch.broadcast_tensors(*products)).sum(0)
    return total**exponent if function == POWER else _FUNCTIONS[function](total)
