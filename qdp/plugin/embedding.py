"""`qdp.AmplitudeEmbedding`, and PennyLane's rules for turning features into a state."""

from typing import Any, NamedTuple

import pennylane as qml
import torch
from pennylane.operation import Operation

from qdp.backends.plan import Preparation
from qdp.encoding.arguments import checked_padding, state_dtype
from qdp.encoding.arrays import as_tensor
from qdp.engine.amplitude import BadRowError, amplitude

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

    def check(self, rows: torch.Tensor) -> None:
        if not self.checks_norm:
            return
        wide = rows.detach().to(torch.complex128 if rows.is_complex() else torch.float64)
        norms = torch.linalg.vector_norm(wide, dim=1)
        wrong = torch.nonzero(~((norms - 1).abs() <= _NORM_TOLERANCE))
        if len(wrong):
            row = int(wrong[0])
            raise BadRowError(
                row,
                f"has norm {float(norms[row]):.6g}, but a state has norm 1. Pass normalize=True.",
            )

    def states(
        self, features: torch.Tensor, dtype: torch.dtype | None = None, validate: bool = True
    ) -> torch.Tensor:
        """The states, with a batch axis if `features` has one."""
        rows = features if features.ndim == 2 else features[None]
        qubits, pad_with, normalize = self.preparation
        dtype = dtype or state_dtype(None, rows.dtype)
        if validate:
            self.check(rows)
        if normalize:
            states = amplitude(rows, 1 << qubits, dtype, pad_with, validate=validate)
        else:
            states = rows.to(dtype)
        return states if features.ndim == 2 else states[0]


class AmplitudeEmbedding(Operation):
    """Encodes 2**n features in the amplitudes of n wires, as `qml.AmplitudeEmbedding` does.

    Constructing it touches no data. `qdp.qubit` fuses the encoding into the circuit, and any other
    device sees `StatePrep(qdp.encode(features))`.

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
        wires = qml.wires.Wires(wires)
        self.embedding = Embedding.of(features.shape, len(wires), pad_with, normalize, True)
        self._hyperparameters = {"pad_with": pad_with, "normalize": normalize}
        super().__init__(features, wires=wires)

    @property
    def name(self) -> str:
        # Devices recognise operations by name, and would take raw features for a state.
        return "QdpAmplitudeEmbedding"

    def label(self, decimals: Any = None, base_label: Any = None, cache: Any = None) -> str:
        return str(base_label or "|Ψ⟩")

    @staticmethod
    def compute_decomposition(
        features: Any, wires: Any, pad_with: complex | None, normalize: bool
    ) -> list[Operation]:
        if qml.math.get_interface(features) not in ("torch", "numpy"):
            return [qml.AmplitudeEmbedding(features, wires, pad_with=pad_with, normalize=normalize)]
        embedding = Embedding.of(features.shape, len(wires), pad_with, normalize, True)
        states = embedding.states(as_tensor(features, "features"))
        if states.requires_grad:
            states = states.view_as(states)
            states.register_hook(_refuse_nan)
        return [qml.StatePrep(states if torch.is_tensor(features) else states.numpy(), wires)]


def _refuse_nan(gradient: torch.Tensor | None) -> None:
    if gradient is not None and not gradient.isfinite().all():
        raise ValueError(
            "this device returned NaN for the gradient of qdp.AmplitudeEmbedding's features: it "
            "differentiates a state through rotations, which fails where amplitudes are zero. "
            'Use qml.device("qdp.qubit"), or detach the features.'
        )
