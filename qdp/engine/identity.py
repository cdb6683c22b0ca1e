"""Giving derivatives to values that were computed without any, such as estimates from shots."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qdp.backends.executable import Result
from qdp.engine.framework import Arrays, Framework, with_gaps


class Identity(ABC):
    """An Operation that takes values and then other arrays, and gives the same values. A subclass
    defines their derivatives by those arrays, and may use no other traced array to do so."""

    @property
    @abstractmethod
    def results(self) -> tuple[Result]: ...

    @abstractmethod
    def pull(self, arrays: Arrays, cotangent: Any, needs: Sequence[bool]) -> Arrays:
        """The gradient by each array, of which at least one is needed."""

    @abstractmethod
    def push(self, arrays: Arrays, tangents: Arrays) -> Any:
        """The values' tangent."""

    def compute(self, xp: Framework, arrays: Arrays) -> Arrays:
        return [arrays[0] * 1]

    def for_derivatives(self, xp: Framework) -> "Identity":
        return self

    def residual(self, results: Arrays) -> None:
        return None

    def vjp(self, xp: Framework, arrays: Arrays, _: Any, cotangents: Arrays, needs: Any) -> Arrays:
        if cotangents[0] is None or not any(needs[1:]):
            return [None] * len(arrays)
        return [None, *self.pull(arrays[1:], cotangents[0], needs[1:])]

    def jvp(self, xp: Framework, arrays: Arrays, _: Any, tangents: Arrays) -> Arrays:
        return [self.push(arrays[1:], tangents[1:])]

    def mapped(
        self, xp: Framework, size: int, arrays: Arrays, is_mapped: tuple[bool, ...]
    ) -> tuple["Identity", Arrays]:
        values = arrays[0] if is_mapped[0] else xp.broadcast_to(arrays[0], (size, *arrays[0].shape))
        axes = tuple(0 if flag else None for flag in is_mapped[1:])
        return _Mapped(xp, self, size, axes), (values, *arrays[1:])


@dataclass(frozen=True)
class _Mapped(Identity):
    xp: Framework
    single: Identity
    size: int
    axes: tuple[int | None, ...]

    @property
    def results(self) -> tuple[Result]:
        (result,) = self.single.results
        return (result._replace(shape=(self.size, *result.shape)),)

    def pull(self, arrays: Arrays, cotangent: Any, needs: Sequence[bool]) -> Arrays:
        def needed(*items: Any) -> list[Any]:
            return [g for g in self.single.pull(items[:-1], items[-1], needs) if g is not None]

        found = with_gaps(self.xp.vmap(needed, (*self.axes, 0))(*arrays, cotangent), needs)
        pairs = zip(found, self.axes, strict=True)
        return [g.sum(0) if g is not None and axis is None else g for g, axis in pairs]

    def push(self, arrays: Arrays, tangents: Arrays) -> Any:
        axes = [None if t is None else axis for t, axis in zip(tangents, self.axes, strict=True)]
        return self.xp.vmap(self.single.push, (self.axes, axes))(tuple(arrays), list(tangents))
