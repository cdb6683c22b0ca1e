"""A recorded call of torch or NumPy, with slots in place of its arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

from qdp.frameworks.placement import is_tensor

_PLAIN_INDICES = frozenset((int, slice, NoneType, EllipsisType))


class Slot(int):
    """Stands for an array in a call's arguments."""


@dataclass(eq=False, slots=True)
class Call:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[int]
    outputs: list[int]
    is_made: Callable[[Any], bool] = is_tensor  # Tells the arrays among its results.
    is_random: bool = False

    def apply(self, arrays: Any) -> list[Any]:
        """Make the call on `arrays[slot]`."""

        def fill(item: Any) -> Any:
            return arrays[item] if type(item) is Slot else item

        result = self.function(*mapped(fill, self.args), **mapped(fill, self.kwargs))
        return found_in(result, self.is_made)


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """Through lists, tuples and dicts. Named tuples stay, unless tensors would hide in them."""
    kind = type(item)
    if kind is tuple or kind is list or (issubclass(kind, tuple | list) and found_in(item)):
        parts = [mapped(function, part) for part in item]
        return parts if issubclass(kind, list) else tuple(parts)
    if kind is dict:
        return {key: mapped(function, part) for key, part in item.items()}
    return function(item)


def found_in(item: Any, is_wanted: Callable[[Any], bool] = is_tensor) -> list[Any]:
    if is_wanted(item):
        return [item]
    if issubclass(type(item), tuple | list):
        return [found for part in item for found in found_in(part, is_wanted)]
    return []


def is_plain_index(index: Any) -> bool:
    """Whether it picks the same elements in NumPy and in torch, with no array in it."""
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            if not _PLAIN_INDICES.issuperset(map(type, (part.start, part.stop, part.step))):
                return False
        elif type(part) not in _PLAIN_INDICES:
            return False
    return True
