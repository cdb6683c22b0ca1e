"""Opening the pickles of formats 1 and 2, which name classes by modules that have since moved.

Later files name only what is public, so this table need never grow.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, the new home of each of its classes.
_MOVED: dict[str, dict[str, str]] = {
    "qdp.plugin": {},
    "qdp.plugin.device": dict.fromkeys(("QdpQubit", "QdpMixed"), "qdp.pennylane.device"),
    "qdp.plugin.embedding": dict.fromkeys(
        ("AmplitudeEmbedding", "Embedding"), "qdp.pennylane.embedding"
    ),
    "qdp.plugin.shallow_embedding": {"ShallowEmbedding": "qdp.pennylane.shallow_embedding"},
}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MOVED[self.__name__][name]), name)


sys.modules.update({name: _OldModule(name) for name in _MOVED})
