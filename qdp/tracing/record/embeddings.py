"""Taking PennyLane's own state preparations from their raw features, so that they can be fused.

`StatePrep._preprocess` pads and normalises, which reads values and builds every state. As its frame
starts, its arguments are exchanged for states that need neither, and that a replay will not make.
"""

from types import FrameType
from typing import Any

import pennylane as qml
from autograd.tracer import isbox

from qdp.circuits.starts import Embedding
from qdp.engine.builder import require_wires
from qdp.frameworks.placement import is_tensor
from qdp.pennylane.embedding import states_of
from qdp.tracing.record.stand_ins import array_of, is_stand_in

PREPROCESS = qml.StatePrep._preprocess.__code__


class Embeddings:
    def __init__(self, recorder: Any, validate: bool) -> None:
        self._recorder, self._validate = recorder, validate
        self._origins: dict[int, tuple[Any, Embedding, Any]] = {}

    def origin(self, states: Any) -> tuple[Any, Embedding] | None:
        return found[:2] if (found := self._origins.get(id(states))) else None

    def enter(self, frame: FrameType) -> None:
        """From the frame hook, the one place where Python lets a frame's variables be changed."""
        arguments, recorder = frame.f_locals, self._recorder
        features, qubits = arguments["state"], len(qml.wires.Wires(arguments["wires"]))
        require_wires(qubits)
        if not (is_tensor(features) or (is_stand_in(features) and recorder.is_recording)):
            return
        settings = [arguments[name] for name in ("pad_with", "normalize", "validate_norm")]
        with recorder.paused():
            try:
                embedding = Embedding.of(features.shape, qubits, *settings)
            except (TypeError, ValueError):
                return  # PennyLane has its own way with these.
        # PennyLane would read them now. A replay skips the copy, unless they may yet change.
        if is_tensor(features):
            with recorder.paused():  # It takes no memory.
                states = (features[..., :1] * float("nan")).expand(
                    *features.shape[:-1], 1 << qubits
                )
            features = features.clone()
            recorder.postpone(states, _states, features, embedding, self._validate)
        else:
            features = features if isbox(array_of(features)) else features.copy()
            given = features, embedding, self._validate
            found = _states(array_of(features), *given[1:])
            states = recorder.append("encode", _states, given, {}, found)
        self._origins[id(states)] = features, embedding, states
        # From Python 3.13 this is no dict, and takes no keywords.
        arguments.update({"state": states, "pad_with": None})
        arguments.update({"normalize": False, "validate_norm": False})


def _states(features: Any, embedding: Embedding, validate: bool) -> Any:
    states = states_of(features, embedding, validate)
    is_complex = "complex" in str(features.dtype) or embedding.preparation.pad_with.imag
    return (states if is_complex else qml.math.real(states)) * 1
