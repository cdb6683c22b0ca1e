"""What the circuit's own torch calls keep for the backward pass."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from qdp.frameworks.placement import loaded_torch


def has_hooks() -> bool:
    """Whether an activation checkpoint, or the like, is counting the tensors that are saved."""
    torch = loaded_torch()
    return bool(torch) and torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def saving_copies(is_wanted: bool = True) -> AbstractContextManager[Any]:
    """Within it autograd saves copies, which no refilled buffer can change.

    It also hides them from a checkpoint, which wants the same tensors from a recording as from the
    replay that repeats it.
    """
    # torch.func forbids these hooks, and the compiler would drop the copies.
    if (
        not (is_wanted and (torch := loaded_torch()))
        or torch._C._are_functorch_transforms_active()
        or not torch._C._autograd._saved_tensors_hooks_is_enabled()
        or torch.compiler.is_compiling()
    ):
        return nullcontext()
    from qdp.tracing.record.memory import copy_of

    return torch.autograd.graph.saved_tensors_hooks(copy_of, _itself)  # type: ignore[no-any-return]


def _itself(tensor: Any) -> Any:
    return tensor
