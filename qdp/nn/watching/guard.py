"""The reads of Python state that a trace depends on, each with the answer that it gave."""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from itertools import chain, compress
from operator import call, is_, is_not
from typing import Any, NamedTuple

import numpy as np

from qdp.nn.refusals import Place

MISSING = object()
# The types whose values cannot change, and lead to nothing else.
PLAIN = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range}
    | {np.dtype(code).type for code in np.typecodes["All"] if code not in "OV"}
)
CONTAINERS = (OrderedDict, dict, list, set, deque)


class Change(NamedTuple):
    """What a warning would call the value, and the line that first led to it."""

    label: str
    place: Place | None


class Guard:
    """Its lists are laid out so that a check in which nothing has changed runs no Python loop."""

    def __init__(self) -> None:
        self.place: Place | None = None  # Of the reads that are added next.
        # A read is `function(target, key)`.
        self._reads: tuple[list[Any], list[Any], list[Any]] = ([], [], [])
        self._answers: list[Any] = []
        self._read_names: list[Change] = []
        # Live collections, and the items that they had, end to end.
        self._views: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._view_names: list[Change] = []

    def watch(self, label: str, function: Callable[[Any, Any], Any], target: Any, key: Any) -> Any:
        answer = function(target, key)
        for column, item in zip(self._reads, (function, target, key), strict=True):
            column.append(item)
        self._answers.append(answer)
        self._read_names.append(Change(label, self.place))
        return answer

    def watch_view(self, label: str, view: Collection[Any]) -> list[Any]:
        """For a list, a set or a dict's view, none of which runs Python code when it is read."""
        items = [*view]
        self._views.append(view)
        self._lengths.append(len(items))
        self._items += items
        self._view_names.append(Change(label, self.place))
        return items

    def watch_items(self, label: str, container: Any) -> list[Any]:
        """A dict's items are its keys and its values. A subclass's own methods are not called."""
        base: Any = next(base for base in CONTAINERS if issubclass(type(container), base))
        if issubclass(base, dict):
            keys = self.watch_view(label, base.keys(container))
            return keys and keys + self.watch_view(label, dict.values(container))
        if type(container) is base:
            return self.watch_view(label, container)
        items = [*base.__iter__(container)]
        self.watch(label, _has_items, container, (base, items))
        return items

    def change(self) -> Change | None:
        """Something that has changed, if anything has."""
        try:
            if not all(map(is_, map(call, *self._reads), self._answers)):
                now = [*map(call, *self._reads)]
                for index in compress(range(len(now)), map(is_not, now, self._answers)):
                    if not _same(now[index], self._answers[index]):
                        return self._read_names[index]
            views = self._views
            if [*map(len, views)] == self._lengths and all(map(is_, chain(*views), self._items)):
                return None
        except Exception:
            pass  # Something has gone, and the loops find what.
        return self._changed_view() or self._changed_read()

    def _changed_view(self) -> Change | None:
        start = 0
        for name, view, length in zip(self._view_names, self._views, self._lengths, strict=True):
            if not _same([*view], self._items[start : start + length]):
                return name
            start += length
        return None

    def _changed_read(self) -> Change | None:
        reads = zip(self._read_names, self._answers, *self._reads, strict=True)
        for name, answer, function, target, key in reads:
            try:
                if not _same(function(target, key), answer):
                    return name
            except Exception:
                return name
        return None


def _has_items(container: Any, expected: tuple[Any, list[Any]]) -> bool:
    return _same([*expected[0].__iter__(container)], expected[1])


def _same(now: Any, before: Any) -> bool:
    """An equal number will do, and so will a new list of them."""
    kind = type(now)
    if now is before or kind is not type(before):
        return now is before
    if kind is dict:
        return _same([*now.items()], [*before.items()])
    if kind is list or (issubclass(kind, tuple) and not kind.__dictoffset__):
        return len(now) == len(before) and all(map(_same, now, before))
    # The text tells 0.0 from -0.0.
    return kind in PLAIN and bool(now == before) and (kind is int or repr(now) == repr(before))
