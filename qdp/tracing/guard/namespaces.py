"""Tables of attributes or variables, guarded name by name."""

from collections.abc import Mapping, Set
from operator import getitem
from types import MemberDescriptorType
from typing import Any

from qdp.tracing.guard.guard import MISSING, Guard

# Values that a read has led to, each with the name that a warning would give it.
Found = list[tuple[str, Any]]

_lacks_all: Any = type({}.keys()).isdisjoint


class Namespace:
    """A name's absence is guarded too, if `minds_absence`. `label` has {} where the name goes."""

    def __init__(
        self, guard: Guard, label: str, table: Mapping[str, Any], minds_absence: bool = True
    ) -> None:
        self.keys, self.table = table.keys(), table
        self._guard, self._label, self._minds_absence = guard, label, minds_absence
        self._present: dict[str, Any] = {}
        self._absent: set[str] = set()

    def read(self, names: Set[str]) -> Found:
        # A name that has appeared since it was missed already fails the guard.
        present = [name for name in self.keys & names if name not in self._absent]
        if len(present) < len(names) and self._minds_absence:
            if not self._absent:
                self._guard.watch(self._named("…"), _lacks_all, self.keys, self._absent)
            self._absent.update(names - set(present) - self._present.keys())
        for name in present:
            if name not in self._present:
                label = self._named(name)
                self._present[name] = self._guard.watch(label, getitem, self.table, name)
        return [(self._named(name), self._present[name]) for name in present]

    def _named(self, name: str) -> str:
        return name.join(self._label.rsplit("{}", 1))


class Slots(dict[str, Any]):
    """An object's `__slots__` as a table."""

    def __init__(self, owner: Any) -> None:
        bases = [base for base in type(owner).__mro__ if "__slots__" in vars(base)]
        members = (item for base in bases for item in vars(base).items())
        super().__init__(item for item in members if type(item[1]) is MemberDescriptorType)
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name).__get__(self._owner)
        except AttributeError:
            return MISSING
