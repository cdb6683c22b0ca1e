"""`qdp.AmplitudeEmbedding`."""

from typing import Any

import numpy as np
import pennylane as qml
from autograd.tracer import isbox
from pennylane.operation import Operation

from qdp.circuits.starts import Embedding
from qdp.encoding.arrays import as_array
from qdp.frameworks.placement import is_tensor, placement


def states_of(features: Any, embedding: Embedding, validate: bool = True) -> Any:
    """In the precision that `qdp.encode` would choose."""
    is_double = str(features.dtype).endswith(("float64", "complex128"))
    dtype = np.dtype(np.complex128 if is_double else np.complex64)
    return embedding.states(placement([features])[0], features, dtype, validate)


class AmplitudeEmbedding(Operation):
    """Encodes 2**n features in the amplitudes of n wires, as `qml.AmplitudeEmbedding` does.

    Constructing it only copies the features. `qdp.qubit` fuses the encoding into the circuit, and
    any other device sees `StatePrep(qdp.encode(features))`.

    Args:
        features: Shape `(features,)` or `(batch, features)`.
        wires: The wires to prepare.
        pad_with: Fills the features up to 2**n; giving it turns `normalize` on.
        normalize: If false, the features must have norm 1 already.
    """

    num_params = 1
    ndim_params = (1,)
    grad_method = None

    def __init__(
        self,
        features: Any,
        wires: Any,
        pad_with: complex | None = None,
        normalize: bool = False,
    ) -> None:
        is_plain = not isbox(features) and qml.math.get_interface(features) == "numpy"
        if is_plain or not hasattr(features, "shape"):
            # Only the user's own tensors decide the circuit's interface and precision.
            features = as_array(features, "features")
            if is_tensor(features) and features.is_cpu and not features.requires_grad:
                features = features.numpy()
        # The circuit runs later, and by then the caller may have written to its own array.
        if is_tensor(features):
            features = features.clone()
        elif isinstance(features, np.ndarray):
            features = features.copy()
        wires = qml.wires.Wires(wires)
        self.embedding = Embedding.of(features.shape, len(wires), pad_with, normalize, True)
        self._hyperparameters = {"pad_with": pad_with, "normalize": normalize}
        super().__init__(features, wires=wires)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "embedding": None}  # A pickle names no private class.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        shape, options = self.data[0].shape, self.hyperparameters
        self.embedding = Embedding.of(shape, len(self.wires), checks_norm=True, **options)

    def label(self, decimals: Any = None, base_label: Any = None, cache: Any = None) -> str:
        return str(base_label or "|Ψ⟩")

    @staticmethod
    def compute_decomposition(
        features: Any, wires: Any, pad_with: complex | None, normalize: bool
    ) -> list[Operation]:
        if qml.math.get_interface(features) not in ("torch", "numpy"):
            return [qml.AmplitudeEmbedding(features, wires, pad_with=pad_with, normalize=normalize)]
        embedding = Embedding.of(features.shape, len(wires), pad_with, normalize, True)
        states = states_of(as_array(features, "features"), embedding)
        if is_tensor(states) and states.requires_grad:
            states = states.view_as(states)
            states.register_hook(_refuse_nan)
        return [qml.StatePrep(states, wires)]


# Devices and decomposition rules know an operation by its class's name. Under PennyLane's own name,
# they would take raw features for a state.
AmplitudeEmbedding.__name__ = "QdpAmplitudeEmbedding"
AmplitudeEmbedding.__module__ = "qdp"  # For pickles.


def _refuse_nan(gradient: Any) -> None:
    if gradient is not None and not gradient.isfinite().all():
        raise ValueError(
            "this device returned NaN for the gradient of qdp.AmplitudeEmbedding's features: it "
            "differentiates a state through rotations, which fails where amplitudes are zero. "
            'Use qml.device("qdp.qubit"), or detach the features.'
        )
