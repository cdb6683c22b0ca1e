"""Qiskit's primitives, and Qiskit Machine Learning's models, on the engine."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors and the API reference. At run time, see __getattr__.
    from qdp.qiskit.connector import TorchConnector
    from qdp.qiskit.embedding import shallow_embedding
    from qdp.qiskit.estimator import Estimator
    from qdp.qiskit.estimator_qnn import EstimatorQNN
    from qdp.qiskit.for_pennylane import pennylane_noise
    from qdp.qiskit.kernels import FidelityQuantumKernel, TrainableFidelityQuantumKernel
    from qdp.qiskit.models import VQC, VQR
    from qdp.qiskit.sampler import Sampler
    from qdp.qiskit.sampler_qnn import SamplerQNN

__all__ = [
    "VQC",
    "VQR",
    "Estimator",
    "EstimatorQNN",
    "FidelityQuantumKernel",
    "Sampler",
    "SamplerQNN",
    "TorchConnector",
    "TrainableFidelityQuantumKernel",
    "pennylane_noise",
    "shallow_embedding",
]

# Loaded on first use, so that only two of them pull in torch or PennyLane.
_HOMES = {
    "Estimator": "estimator",
    "EstimatorQNN": "estimator_qnn",
    "FidelityQuantumKernel": "kernels",
    "Sampler": "sampler",
    "SamplerQNN": "sampler_qnn",
    "TorchConnector": "connector",
    "TrainableFidelityQuantumKernel": "kernels",
    "VQC": "models",
    "VQR": "models",
    "pennylane_noise": "for_pennylane",
    "shallow_embedding": "embedding",
}

if not (find_spec("qiskit") and find_spec("qiskit_machine_learning")):
    raise ModuleNotFoundError(
        "qdp.qiskit needs Qiskit and Qiskit Machine Learning. In qdp's folder, run "
        "pip install '.[qiskit]'.",
        name="qiskit",
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qdp.qiskit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"qdp.qiskit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
