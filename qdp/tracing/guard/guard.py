"""The reads of Python state that a trace depends on, each with the answer that it gave."""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain, compress
from operator import call, getitem, is_, is_not
from typing import Any, NamedTuple

import numpy as np

from qdp.tracing.refusals import Place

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


class _Reads:
    """Calls of one function, as a column for each argument, with the answers that they gave."""

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self.function, self.columns = function, tuple(list[Any]() for _ in range(count))
        self.answers: list[Any] = []
        self.names: list[Change] = []

    def add(self, name: Change, *arguments: Any) -> Any:
        answer = self.function(*arguments)
        for column, item in zip(self.columns, arguments, strict=True):
            column.append(item)
        self.answers.append(answer)
        self.names.append(name)
        return answer

    def change(self) -> Change | None:
        now: list[Any] = []
        with suppress(Exception):  # Something has gone, and the list stops short of it.
            now.extend(map(self.function, *self.columns))
        for index in compress(range(len(now)), map(is_not, now, self.answers)):
            if not _same(now[index], self.answers[index]):
                return self.names[index]
        return self.names[len(now)] if len(now) < len(self.names) else None


class Guard:
    """Its lists are laid out so that a check in which nothing has changed runs no Python loop."""

    def __init__(self) -> None:
        self.place: Place | None = None  # Of the reads that are added next.
        # A read is `function(target, key)`. Most are lookups, which are faster by themselves.
        self._lookups, self._calls = _Reads(getitem, 2), _Reads(call, 3)
        # Live collections, and the items that they had, end to end.
        self._views: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._view_names: list[Change] = []

    def __len__(self) -> int:
        return len(self._lookups.answers) + len(self._calls.answers) + len(self._views)

    def watch(self, label: str, function: Callable[[Any, Any], Any], target: Any, key: Any) -> Any:
        if function is getitem:
            return self._lookups.add(Change(label, self.place), target, key)
        return self._calls.add(Change(label, self.place), function, target, key)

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
        lookups, calls, views = self._lookups, self._calls, self._views
        try:
            are_same = all(map(is_, map(getitem, *lookups.columns), lookups.answers)) and all(
                map(is_, map(call, *calls.columns), calls.answers)
            )
        except Exception:
            are_same = False
        if not are_same and (change := lookups.change() or calls.change()):
            return change
        if [*map(len, views)] == self._lengths and (
            not self._items or all(map(is_, chain(*views), self._items))
        ):
            return None
        return self._changed_view()

    def _changed_view(self) -> Change | None:
        start = 0
        for name, view, length in zip(self._view_names, self._views, self._lengths, strict=True):
            if not _same([*view], self._items[start : start + length]):
                return name
            start += length
        return None


def _has_items(container: Any, expected: tuple[Any, list[Any]]) -> bool:
    return _same([*expected[0].__iter__(container)], expected[1])


def _same(now: Any, before: Any) -> bool:
    """Whether a read's answer is unchanged. An equal number counts, and so does a list of them."""
    kind = type(now)
    if now is before or kind is not type(before):
        return now is before
    if kind is dict:
        return _same([*now.items()], [*before.items()])
    if kind is list or (issubclass(kind, tuple) and not kind.__dictoffset__):
        return len(now) == len(before) and all(map(_same, now, before))
    # The text tells 0.0 from -0.0.
    return kind in PLAIN and bool(now == before) and (kind is int or repr(now) == repr(before))
