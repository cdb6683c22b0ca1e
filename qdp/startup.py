"""Loading torch's adapter as soon as both qdp and torch are imported, in either order.

`torch.export.load` must find the operator `qdp::apply`, though no name of qdp's has been used.
"""

import sys
from importlib import import_module
from typing import Any

from qdp.backends.native import openmp  # noqa: F401  It must be ready before the first fork.

_ADAPTER = "qdp.frameworks.torch.adapter"


class _AfterTorch:
    """A finder that lets the later ones find torch, and adds a step to the loader they give."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        place = sys.meta_path.index(self)
        later = [f for f in sys.meta_path[place + 1 :] if hasattr(f, "find_spec")]
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in later)), None)
        if spec and spec.loader:
            usual = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                spec.loader.exec_module = usual
                usual(module)
                import_module(_ADAPTER)

            spec.loader.exec_module = exec_module
        return spec


if sys.modules.get("torch"):
    import_module(_ADAPTER)
else:
    sys.meta_path.insert(0, _AfterTorch())
