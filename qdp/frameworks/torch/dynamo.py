"""Calling a function that `torch.compile` cannot read. Importing this module loads the compiler."""

from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only


@torch.compiler.assume_constant_result
def wants_whole_graph() -> bool:
    """Whether the compiler may not break its graph, as with `fullgraph=True` or an export.

    Where it may, qdp runs between two graphs. That is no slower, takes batches of any size, and
    keeps second derivatives, which a compiled graph lacks.
    """
    compiler = InstructionTranslator.current_tx()
    has_tangents = forward_ad._current_level >= 0  # A graph would lose them.
    return bool(compiler.one_graph or compiler.error_on_graph_break) and not has_tangents


class _LiftingConstants(TorchFunctionMode):
    """A tensor with values, which the function has kept, enters the graph as a constant."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, _lifted, (args, kwargs or {}))
        return func(*args, **kwargs)


def _lifted(tensor: torch.Tensor) -> Any:
    is_constant = type(tensor) is torch.Tensor and not is_fake(tensor)
    return torch.ops.aten.lift_fresh_copy.default(tensor) if is_constant else tensor


@torch.compiler.allow_in_graph
def followed(module: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """The compiler runs the function on tensors with no values, and keeps its torch calls."""
    has_fakes = any(torch.is_tensor(leaf) and is_fake(leaf) for leaf in tree_leaves(args))
    with _LiftingConstants() if has_fakes else nullcontext():
        return getattr(import_module(module), name)(*args, **kwargs)
