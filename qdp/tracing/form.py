"""How a list of arrays becomes a call of the QNode, and its result the output."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Form(NamedTuple):
    arguments: Callable[[Sequence[Any]], tuple[Sequence[Any], dict[str, Any]]]
    # It may only arrange elements, and cast them to the first tensor's dtype, which it is given.
    finish: Callable[[Any, Any], Any] | None = None
    # The arguments that are neither arrays nor plain values, by name. They are guarded.
    objects: dict[str, Any] | None = None

    def call(self, qnode: Any, arrays: Sequence[Any]) -> Any:
        args, kwargs = self.arguments(arrays)
        return self.output(qnode(*args, **kwargs), arrays)

    def output(self, returned: Any, arrays: Sequence[Any]) -> Any:
        return returned if self.finish is None else self.finish(returned, arrays[0].dtype)
