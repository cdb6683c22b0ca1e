"""How a list of tensors becomes a call of the QNode, and its result the output."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch


class Form(NamedTuple):
    arguments: Callable[[Sequence[torch.Tensor]], tuple[Sequence[Any], dict[str, Any]]]
    # It may only arrange elements, and cast them to the first tensor's dtype, which it is given.
    finish: Callable[[Any, torch.dtype], torch.Tensor] | None = None
    # The arguments that are neither tensors nor plain values, by name. They are guarded.
    objects: dict[str, Any] | None = None

    def call(self, qnode: Any, tensors: Sequence[torch.Tensor]) -> Any:
        args, kwargs = self.arguments(tensors)
        return self.output(qnode(*args, **kwargs), tensors[0].dtype)

    def output(self, returned: Any, dtype: torch.dtype) -> Any:
        return returned if self.finish is None else self.finish(returned, dtype)
