"""Which columns are the features and the label."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from qdp.data.errors import DataError, listing
from qdp.data.request import Request, fold, is_position

_SPAN = re.compile(r"(-?\d+)?:(-?\d+)?")


class Columns:
    """The columns of one file: `count` of them, with `names` if the file has any."""

    def __init__(self, file_name: str, count: int, names: Sequence[str] | None = None) -> None:
        self._file_name, self._count, self._names = file_name, count, names
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names or ()):
            self._by_name[fold(name)].append(position)

    def choose(self, request: Request) -> tuple[Sequence[int], int | None]:
        """The positions of the features, by default all but the label, and of the label."""
        label = None
        if request.label is not None:
            key = request.label
            label, *others = self._find(key if isinstance(key, int) else os.fspath(key)) or [0, 0]
            if others:
                raise DataError(f"{self._file_name}: label must be one column, not {key!r}.")
        features: Sequence[int]
        if request.features is not None:
            features = [position for key in request.features for position in self._find(key)]
            if label in features:
                raise DataError(
                    f"{self._file_name}: the label, {request.label!r}, is also among the "
                    "features. Leave it out of features=."
                )
        elif label is None:
            features = range(self._count)
        else:
            features = [*range(label), *range(label + 1, self._count)]
        if not features:
            raise DataError(
                f"{self._file_name} has {self._count} column(s), and none is left as a feature. "
                "Check the file, features= and label=."
            )
        return features, label

    def require_one_vector(self, features: Sequence[int], vectors: Sequence[int]) -> None:
        """Refuse to guess that an id, or a label that was not named, extends a whole vector."""
        if len(features) > 1 and vectors and self._names:
            raise DataError(
                f"{self._file_name} holds {listing([self._names[i] for i in features])}, of which "
                f"{self._names[vectors[0]]!r} has several values a row. Say which to encode with "
                "features=."
            )

    def _find(self, key: str | int | slice) -> Sequence[int]:
        if isinstance(key, slice):
            return range(self._count)[key]
        if isinstance(key, int):
            if not -self._count <= key < self._count:
                raise DataError(
                    f"{self._file_name} has no column {key}. Give a position from 0 to "
                    f"{self._count - 1}."
                )
            return [key % self._count]
        matches = self._by_name.get(fold(key), [])
        matches = [i for i in matches if self._names and self._names[i] == key] or matches
        if len(matches) > 1:
            raise DataError(
                f"{self._file_name} has {len(matches)} columns named {key!r}. Choose by position: "
                f"{listing(matches)}."
            )
        if matches:
            return matches
        # Only a word that names no column is read as the command line's "3", "0:10" or "x,y".
        if is_position(key):
            return self._find(int(key))
        if span := _SPAN.fullmatch(key.strip()):
            return self._find(slice(*(end and int(end) for end in span.groups())))
        if "," in key:
            return [position for word in key.split(",") for position in self._find(word)]
        if self._names is None:
            raise DataError(
                f"{self._file_name} has no column names, so none is {key!r}. Choose by position."
            )
        raise DataError(
            f"{self._file_name} has no column {key!r}. Choose from {listing(self._names)}."
        )
