"""What the caller asked to read, checked before any file is seen."""

import operator
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Features = str | int | slice | Iterable[str | int | slice] | None
Label = str | int | os.PathLike[str] | None

WHITESPACE = "whitespace"
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", " ": WHITESPACE}


@dataclass
class Request:
    """`features` becomes a tuple of names, positions and slices, or stays None."""

    features: Any = None
    label: Label = None
    nulls: str = "raise"
    format: str | None = None
    separator: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.nulls not in ("raise", "zero"):
            raise ValueError(f'nulls must be "raise" or "zero", not {self.nulls!r}.')
        # To pandas, header=0 means that there is one.
        if not isinstance(self.header, bool | None):
            raise TypeError(f"header must be True, False or None, not {self.header!r}.")
        self.label = _key("label", self.label, str | os.PathLike | None)
        if (keys := self.features) is not None:
            keys = [keys] if isinstance(keys, str) or not isinstance(keys, Iterable) else keys
            self.features = tuple(_key("features", key, str | slice) for key in keys)
        if (mark := self.separator) is not None:
            self.separator = mark = _SEPARATOR_NAMES.get(str(mark), str(mark))
            if mark != WHITESPACE and (len(mark) != 1 or mark.isalnum() or mark in '"\r\n.+-'):
                raise ValueError(
                    f'separator must be a mark such as ";", or "tab" or "whitespace", not {mark!r}.'
                )

    @property
    def names(self) -> set[str]:
        """The words used to choose columns, folded."""
        keys = (key for key in (*(self.features or ()), self.label) if isinstance(key, str))
        words = {word for key in keys for word in (key, *key.split(","))}
        return {fold(word) for word in words if not is_position(word)}


def _key(argument: str, key: Any, kinds: Any) -> Any:
    if isinstance(key, kinds):
        return key
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise TypeError(f"{argument} must give a column's name or position, not {key!r:.60}.")
    return operator.index(key)


def is_position(word: str) -> bool:
    return word.strip().removeprefix("-").isdecimal()


def fold(name: str) -> str:
    """Equal for names that differ only in letter case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
