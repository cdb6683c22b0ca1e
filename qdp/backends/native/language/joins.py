"""Where paths through a kernel meet, and each variable gets its value on the path taken."""

from contextlib import suppress
from functools import partial, reduce
from typing import Any

from qdp.backends.native.language.values import (
    BOOL,
    Native,
    TranslationError,
    cast,
    emitting,
    is_number,
    joint,
    mapped,
    value_of,
)

Variables = dict[str, Any]


def native(item: Any) -> Any:
    """With its numbers made Values."""
    return mapped(lambda leaf: value_of(leaf) if is_number(leaf) else leaf, item)


def fork(condition: Any) -> Any:
    """Goes on where `condition` holds, and returns the block in which it does not."""
    builder = emitting.get()
    blocks = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(cast(condition, BOOL).llvm, *blocks)
    builder.position_at_end(blocks[0])
    return blocks[1]


class Join:
    """A place that lies ahead of every path to it."""

    def __init__(self) -> None:
        self._blocks: list[Any] = []
        self._variables: list[Variables] = []

    def go(self, variables: Variables | None) -> None:
        """The present block leads here, unless it cannot be reached and so has no variables."""
        if variables is not None:
            self._blocks.append(emitting.get().block)
            self._variables.append(dict(variables))

    def arrive(self) -> Variables | None:
        """Goes on from here, with the variables that every path has given one type."""
        builder, variables = emitting.get(), Variables()
        if not self._blocks:
            return None
        here = builder.append_basic_block()
        for name in self._variables[0]:
            with suppress(KeyError, TranslationError):
                items = [each[name] for each in self._variables]
                variables[name] = mapped(partial(self._merged, here), *items)
        for block in self._blocks:
            builder.position_at_end(block)
            builder.branch(here)
        builder.position_at_end(here)
        return variables

    def _merged(self, here: Any, first: Any, *others: Any) -> Any:
        if all(other is first for other in others):
            return first
        builder, items = emitting.get(), list(native((first, *others)))
        if all(map(is_number, items)):
            kind = reduce(joint, (item.layout for item in items))
            for index, block in enumerate(self._blocks):
                builder.position_at_end(block)
                items[index] = cast(items[index], kind)
        _require_one_type(*items)
        builder.position_at_end(here)
        phi = builder.phi(items[0].llvm.type)
        for item, block in zip(items, self._blocks, strict=True):
            phi.add_incoming(item.llvm, block)
        return type(items[0])(phi, items[0].layout)


class LoopHead:
    """The start of a native loop. Its `variables` have their values in each round."""

    def __init__(self, variables: Variables, changing: set[str]) -> None:
        builder = emitting.get()
        before, self._block = builder.block, builder.append_basic_block()
        builder.branch(self._block)
        builder.position_at_end(self._block)

        def entered(item: Native) -> Native:
            phi = builder.phi(item.llvm.type)
            phi.add_incoming(item.llvm, before)
            return type(item)(phi, item.layout)

        names = [name for name in variables if name in changing]
        self._phis = {name: mapped(entered, native(variables[name])) for name in names}
        self.variables = variables | self._phis

    def repeat(self, variables: Variables) -> None:
        builder = emitting.get()

        def carry(phi: Native, item: Native) -> None:
            if is_number(phi) and is_number(item) and joint(phi.layout, item.layout) == phi.layout:
                item = cast(item, phi.layout)
            _require_one_type(phi, item)
            phi.llvm.add_incoming(item.llvm, builder.block)

        for name, phi in self._phis.items():
            try:
                mapped(carry, phi, native(variables[name]))
            except (KeyError, TranslationError) as error:
                raise TranslationError(f"{name} changes its type within the loop") from error
        builder.branch(self._block)


def _require_one_type(first: Any, *others: Any) -> None:
    is_alike = isinstance(first, Native) and all(type(other) is type(first) for other in others)
    if not (is_alike and all(other.layout == first.layout for other in others)):
        raise TranslationError("the values differ in type")
