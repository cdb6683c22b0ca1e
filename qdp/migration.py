"""Opening the pickles of formats 1 and 2, which name classes by private modules.

Later pickles name only what is public: each class that they hold has its public `__module__`. The
old ones also name `qdp.nn.layer.QuantumLayer` and `qdp.backends.plan.Preparation`, which are still
there.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, the module that now has each of its classes.
_MOVED: dict[str, dict[str, str]] = {
    "qdp.nn.jit": {"Jitted": "qdp.tracing.jit"},
    "qdp.plugin": {},
    "qdp.plugin.device": {"QdpQubit": "qdp.pennylane", "QdpMixed": "qdp.pennylane"},
    "qdp.plugin.embedding": {"AmplitudeEmbedding": "qdp", "Embedding": __name__},
    "qdp.plugin.shallow_embedding": {"ShallowEmbedding": "qdp"},
}


class Embedding:
    """Takes the place of a record that `AmplitudeEmbedding` now makes anew when it is loaded."""

    def __init__(self, *_: Any) -> None: ...


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MOVED[self.__name__][name]), name)


sys.modules.update({name: _OldModule(name) for name in _MOVED})
