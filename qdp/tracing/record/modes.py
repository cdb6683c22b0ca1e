"""The settings of torch that change what a call does. Each is at rest until torch is loaded."""

from typing import Any

from qdp.frameworks.placement import loaded_torch


def modes() -> tuple[Any, ...]:
    if (torch := loaded_torch()) is None:
        return ()
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.get_default_dtype(),
        torch._C._is_fwd_grad_enabled(),
        torch._C._functorch.maybe_current_level(),
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
    )
