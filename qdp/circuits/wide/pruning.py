"""Dropping the entries of a sweep's maps that meet only zeros, or give what nothing reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qdp.circuits.mixed.maps import Fence, Map

_EVERY_DIGIT = frozenset(range(4))
_ROW, _COLUMN = 0, 1


def pruned(items: Sequence[Map | Fence]) -> list[Map | Fence]:
    """A slot starts with a weight on the identity alone, and no other is read when it ends."""
    return list(_reached(list(_reached(items, _COLUMN))[::-1], _ROW))[::-1]


def _reached(items: Iterable[Map | Fence], side: int) -> Iterator[Map | Fence]:
    """Of each map, the entries whose digits on that side are among those that lead to it."""
    digits: dict[int, frozenset[int]] = {}
    for item in items:
        if isinstance(item, Fence):
            digits.update(dict.fromkeys(item.wires, _EVERY_DIGIT))
            yield item
            continue
        numbers = {0}
        for slot in item.wires:
            numbers = {4 * number + digit for number in numbers for digit in digits.get(slot, [0])}
        entries = {place: entry for place, entry in item.entries.items() if place[side] in numbers}
        for shift, slot in enumerate(reversed(item.wires)):
            # A pick on another slot reads this one's weight on the identity.
            digits[slot] = frozenset([0, *(place[1 - side] >> 2 * shift & 3 for place in entries)])
        yield item if len(entries) == len(item.entries) else replace(item, entries=entries)
