"""Tracing PennyLane's own state preparations from their raw features, so that they can be fused."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pennylane as qml
import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from qdp.plugin.embedding import Embedding

_probing = threading.local()


def _embed(features: torch.Tensor, embedding: Embedding, validate: bool) -> torch.Tensor:
    """Recorded as one call. While it is being recorded, the probes are not checked."""
    if has_torch_function_unary(features):
        return handle_torch_function(_embed, (features,), features, embedding, validate)
    is_probing = getattr(_probing, "is_on", False)
    return embedding.states(features, validate=validate and not is_probing).clone()


@contextmanager
def embeddings_recorded(validate: bool) -> Iterator[dict[int, tuple[Any, Embedding]]]:
    """Take over StatePrep's padding and normalising, which read values, and note their input."""
    original, origins = vars(qml.StatePrep)["_preprocess"], {}

    def preprocess(
        state: Any, wires: Any, pad_with: Any, normalize: bool, validate_norm: bool
    ) -> Any:
        if not (getattr(_probing, "is_on", False) and isinstance(state, torch.Tensor)):
            return original(state, wires, pad_with, normalize, validate_norm)
        qubits = len(qml.wires.Wires(wires))
        embedding = Embedding.of(state.shape, qubits, pad_with, normalize, validate_norm)
        states = _embed(state, embedding, validate)
        origins[id(states)] = (state, embedding)
        return states

    qml.StatePrep._preprocess = staticmethod(preprocess)
    _probing.is_on = True
    try:
        yield origins
    finally:
        _probing.is_on = False
        qml.StatePrep._preprocess = original
