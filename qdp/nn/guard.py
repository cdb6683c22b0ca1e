"""The reads of Python state that a trace depends on, each with the answer that it gave."""

from collections.abc import Callable
from operator import call, is_
from typing import Any

import numpy as np

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.number, np.bool_)
MISSING = object()


class Guard:
    """A read is `function(target, key)`. Parallel lists let a check run with no Python loop."""

    def __init__(self) -> None:
        self._reads: tuple[list[Any], list[Any], list[Any]] = ([], [], [])
        self._answers: list[Any] = []
        self._labels: list[str] = []

    def watch(self, label: str, function: Callable[[Any, Any], Any], target: Any, key: Any) -> Any:
        answer = function(target, key)
        for column, item in zip(self._reads, (function, target, key), strict=True):
            column.append(item)
        self._answers.append(answer)
        self._labels.append(label)
        return answer

    def change(self) -> str | None:
        """The label of something that has changed, if anything has."""
        try:
            if all(map(is_, map(call, *self._reads), self._answers)):
                return None
        except Exception:
            pass  # Something has gone, and the loop finds what.
        reads = zip(self._labels, self._answers, *self._reads, strict=True)
        for label, answer, function, target, key in reads:
            try:
                if not _same(function(target, key), answer):
                    return label
            except Exception:
                return label
        return None


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def has_items(container: Any, expected: list[Any]) -> bool:
    items = items_of(container)
    return len(items) == len(expected) and (
        all(map(is_, items, expected)) or all(map(_same, items, expected))
    )


def _same(now: Any, before: Any) -> bool:
    """An equal number will do, and so will a new list of them."""
    if now is before or type(now) is not type(before):
        return now is before
    if isinstance(now, tuple) or type(now) in (list, dict):
        return has_items(now, items_of(before))
    return isinstance(now, PLAIN) and bool(now == before)
