"""`qdp.AmplitudeEmbedding`, and PennyLane's rules for turning features into a state."""

from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operation

from qdp.backends.plan import Preparation
from qdp.encoding.arguments import state_dtype
from qdp.encoding.arrays import as_tensor
from qdp.engine.amplitude import checked_padding
from qdp.engine.errors import Wording
from qdp.engine.framework import Framework
from qdp.engine.operations import encoded
from qdp.engine.results import unless_bad
from qdp.frameworks.torch.adapter import torch_on
from qdp.frameworks.torch.rows import NUMPY_DTYPES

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
        """With a batch axis if `features` has one."""
        if self.preparation.normalize:
            return encoded(xp, features, self.preparation, dtype, Wording() if validate else None)
        return xp.cast(self.checked(xp, features) if validate else features, dtype)

    def torch_states(self, features: torch.Tensor, validate: bool = True) -> torch.Tensor:
        dtype = NUMPY_DTYPES[state_dtype(None, features.dtype)]
        states: torch.Tensor = self.states(torch_on(features.device), features, dtype, validate)
        return states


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
        if not hasattr(features, "shape") or qml.math.get_interface(features) == "numpy":
            # Only the user's own tensors decide the circuit's interface and precision.
            tensor = as_tensor(features, "features")
            is_plain = tensor.device.type == "cpu" and not tensor.requires_grad
            features = tensor.numpy() if is_plain else tensor
        # The circuit runs later, and by then the caller may have written to its own array.
        if isinstance(features, torch.Tensor):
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
        vars(self).update(state)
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
        states = embedding.torch_states(as_tensor(features, "features"))
        if states.requires_grad:
            states = states.view_as(states)
            states.register_hook(_refuse_nan)
        return [qml.StatePrep(states if torch.is_tensor(features) else states.numpy(), wires)]


# Devices and decomposition rules know an operation by its class's name. Under PennyLane's own name,
# they would take raw features for a state.
AmplitudeEmbedding.__name__ = "QdpAmplitudeEmbedding"
AmplitudeEmbedding.__module__ = "qdp"  # For pickles.


def _refuse_nan(gradient: torch.Tensor | None) -> None:
    if gradient is not None and not gradient.isfinite().all():
        raise ValueError(
            "this device returned NaN for the gradient of qdp.AmplitudeEmbedding's features: it "
            "differentiates a state through rotations, which fails where amplitudes are zero. "
            'Use qml.device("qdp.qubit"), or detach the features.'
        )
