"""The states that a circuit starts from, and how rows of features become those."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.plan import Preparation
from qdp.circuits.structure import Wires
from qdp.engine.amplitude import checked_padding, padded
from qdp.engine.errors import Wording
from qdp.engine.framework import Framework
from qdp.engine.operations import encoded
from qdp.engine.results import unless_bad

# What PennyLane's allclose(norm, 1, atol=1e-10) accepts.
_NORM_TOLERANCE = 1e-5 + 1e-10


class Embedding(NamedTuple):
    """How features become a state."""

    preparation: Preparation
    checks_norm: bool

    @classmethod
    def of(
        cls, shape: tuple[int, ...], qubits: int, pad_with: Any, normalize: bool, checks_norm: bool
    ) -> "Embedding":
        if len(shape) not in (1, 2) or shape[-1] == 0:
            raise ValueError(
                f"features must have shape (features,) or (batch, features), not {tuple(shape)}. "
                "Flatten each sample."
            )
        if shape[-1] > 1 << qubits:
            raise ValueError(
                f"{shape[-1]} features need {(shape[-1] - 1).bit_length()} wires, but {qubits} "
                f"were given. Add wires, or reduce the features to {1 << qubits}."
            )
        if pad_with is None and shape[-1] < 1 << qubits:
            raise ValueError(
                f"{qubits} wires take {1 << qubits} features, but there are {shape[-1]}. "
                "Pass pad_with=0.0 to pad them."
            )
        normalize = bool(normalize) or pad_with is not None
        padding = checked_padding(0 if pad_with is None else pad_with)
        return cls(Preparation(qubits, padding, normalize), checks_norm and not normalize)

    @classmethod
    def as_given(cls, qubits: int) -> "Embedding":
        """The features are the first amplitudes."""
        return cls(Preparation(qubits, 0j, False), False)

    def checked(self, xp: Framework, features: Any) -> Any:
        if not self.checks_norm:
            return features
        wide = xp.cast(xp.detach(features), np.result_type(xp.dtype_of(features), float))
        norms = xp.sqrt((xp.abs(wide) ** 2).sum(-1))

        def problem(row: int | None) -> str:
            norm = "another norm" if row is None else f"norm {float(norms.reshape(-1)[row]):.6g}"
            return f"has {norm}, but a state has norm 1. Pass normalize=True."

        return unless_bad(xp, features, ~(xp.abs(norms - 1) <= _NORM_TOLERANCE), problem)

    def states(self, xp: Framework, features: Any, dtype: np.dtype, validate: bool) -> Any:
        """The encoded states, with a batch axis if `features` has one."""
        if self.preparation.normalize:
            return encoded(xp, features, self.preparation, dtype, Wording() if validate else None)
        states = xp.cast(self.checked(xp, features) if validate else features, dtype)
        return padded(xp, states, 1 << self.preparation.qubits)


class Start(NamedTuple):
    """The state of some wires. `array` is the features' place among the arrays."""

    wires: Wires
    array: int
    embedding: Embedding

    def is_real(self, xp: Framework, arrays: Sequence[Any]) -> bool:
        is_complex = xp.dtype_of(arrays[self.array]).kind == "c"
        return not (is_complex or self.embedding.preparation.pad_with.imag)


def prepared_states(
    xp: Framework, starts: Sequence[Start], arrays: Sequence[Any], dtype: np.dtype, validate: bool
) -> Any:
    factors = [embedding.states(xp, arrays[n], dtype, validate) for _, n, embedding in starts]
    return reduce(_product_state, factors)


def _product_state(left: Any, right: Any) -> Any:
    product = left[..., :, None] * right[..., None, :]
    return product.reshape((*product.shape[:-2], left.shape[-1] * right.shape[-1]))
