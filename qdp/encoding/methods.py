"""The encoding methods: each one's options, and how many qubits it needs."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import torch

from qdp.backends import MAX_QUBITS
from qdp.encoding.basis import basis
from qdp.encoding.feature_maps import angle, iqp, zz

# Each takes (rows, qubits, dtype, validate), and its options as keywords. `encode` runs the
# amplitude method itself.
WIRE_METHODS: dict[str, Callable[..., torch.Tensor]] = {
    "angle": angle,
    "basis": basis,
    "iqp": iqp,
    "zz": zz,
}


def check_method(method: Any, options: Collection[str], pad_with: complex) -> None:
    if method != "amplitude" and method not in tuple(WIRE_METHODS):
        names = ", ".join(f'"{name}"' for name in ("amplitude", *WIRE_METHODS))
        raise ValueError(f"method must be one of {names}, not {method!r}.")
    for name in options:
        known = getattr(WIRE_METHODS.get(method), "__kwdefaults__", None) or {}
        if name not in known:
            remedy = f"It takes {' and '.join(known)}." if known else "It takes none."
            raise TypeError(f"the {method} method has no option {name!r}. {remedy}")
    if pad_with and method != "amplitude":
        raise ValueError(f"the {method} method does not pad. Leave pad_with out.")


@lru_cache(maxsize=64)
def qubits_for(method: str, features: int, num_qubits: int | None) -> int:
    """The number of qubits to use for rows of `features` values."""
    is_amplitude = method == "amplitude"
    needed = max(1, (features - 1).bit_length()) if is_amplitude else features
    if needed > (num_qubits or MAX_QUBITS):
        most = num_qubits or MAX_QUBITS
        fitting = 1 << most if is_amplitude else most
        if needed > MAX_QUBITS and num_qubits is None:
            problem = f"the limit is {MAX_QUBITS}. Reduce"
        else:
            problem = f"num_qubits is {num_qubits}. Raise it, or reduce"
        raise ValueError(
            f"{features} features need {needed} qubits, but {problem} the features to {fitting}."
        )
    is_exact = method in ("iqp", "zz") or (method == "basis" and features > 1)
    if is_exact and num_qubits not in (None, needed):
        raise ValueError(
            f"the {method} method takes one feature a qubit, but there are {features} features "
            f"and num_qubits is {num_qubits}. Leave num_qubits out, or add features."
        )
    return num_qubits or needed
