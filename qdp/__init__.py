"""Fast quantum state encoding and batched circuit training for PennyLane and Qiskit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qdp import migration, startup  # noqa: F401

if TYPE_CHECKING:  # For editors and the API reference. At run time, see __getattr__.
    from qdp import data, mahout, nn
    from qdp.encoding.api import encode
    from qdp.encoding.fidelity import fidelity
    from qdp.encoding.synthesis import synthesize
    from qdp.pennylane.embedding import AmplitudeEmbedding
    from qdp.pennylane.metric import metric_tensor
    from qdp.pennylane.shallow_embedding import ShallowEmbedding
    from qdp.profiling import profile, stage
    from qdp.tracing.jit import jit

__version__ = "0.1.0"
__all__ = [
    "AmplitudeEmbedding",
    "ShallowEmbedding",
    "data",
    "encode",
    "fidelity",
    "jit",
    "mahout",
    "metric_tensor",
    "nn",
    "profile",
    "stage",
    "synthesize",
]

# Loaded on first use, so that `import qdp` pulls in no torch, PennyLane, LLVM, CuPy or PyArrow.
_SUBMODULES = {"data", "mahout", "nn", "pennylane", "qiskit"}
_HOMES = {
    "AmplitudeEmbedding": "qdp.pennylane.embedding",
    "ShallowEmbedding": "qdp.pennylane.shallow_embedding",
    "encode": "qdp.encoding.api",
    "fidelity": "qdp.encoding.fidelity",
    "jit": "qdp.tracing.jit",
    "metric_tensor": "qdp.pennylane.metric",
    "profile": "qdp.profiling",
    "stage": "qdp.profiling",
    "synthesize": "qdp.encoding.synthesis",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"qdp.{name}")
    if name in _HOMES:
        globals()[name] = getattr(import_module(_HOMES[name]), name)
        return globals()[name]
    raise AttributeError(f"module 'qdp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
