"""Taking PennyLane's own state preparations from their raw features, so that they can be fused.

`StatePrep._preprocess` pads and normalises, which reads values and builds every state. As its frame
starts, its arguments are exchanged for a stand-in that takes no memory and needs neither.
"""

from types import FrameType
from typing import Any

import pennylane as qml
import torch

from qdp.circuits.starts import Embedding
from qdp.engine.builder import require_wires
from qdp.pennylane.embedding import states_of
from qdp.tracing.record.recorder import Recorder

PREPROCESS = qml.StatePrep._preprocess.__code__


class Embeddings:
    def __init__(self, recorder: Recorder, validate: bool) -> None:
        self._recorder, self._validate = recorder, validate
        self._origins: dict[int, tuple[torch.Tensor, Embedding]] = {}

    def origin(self, states: Any) -> tuple[torch.Tensor, Embedding] | None:
        return self._origins.get(id(states))

    def enter(self, frame: FrameType) -> None:
        """From the frame hook, the one place where Python lets a frame's variables be changed."""
        arguments = frame.f_locals
        features, qubits = arguments["state"], len(qml.wires.Wires(arguments["wires"]))
        require_wires(qubits)
        if not isinstance(features, torch.Tensor):
            return
        settings = [arguments[name] for name in ("pad_with", "normalize", "validate_norm")]
        with self._recorder.paused():
            try:
                embedding = Embedding.of(features.shape, qubits, *settings)
            except (TypeError, ValueError):
                return  # PennyLane has its own way with these.
            stand_in = (features[..., :1] * torch.nan).expand(*features.shape[:-1], 1 << qubits)
        # PennyLane would read them now. A replay skips the copy, unless they may yet change.
        features = features.clone()
        self._origins[id(stand_in)] = features, embedding
        self._recorder.postpone(stand_in, _states, features, embedding, self._validate)
        # From Python 3.13 this is no dict, and takes no keywords.
        arguments.update({"state": stand_in, "pad_with": None})
        arguments.update({"normalize": False, "validate_norm": False})


def _states(features: torch.Tensor, embedding: Embedding, validate: bool) -> torch.Tensor:
    states = states_of(features, embedding, validate)
    is_complex = features.is_complex() or embedding.preparation.pad_with.imag
    return (states if is_complex else states.real).clone()
