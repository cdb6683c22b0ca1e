"""Light cones: the steps of a circuit that can affect some wires."""

from collections.abc import Iterable, Sequence
from typing import Any

from qdp.circuits.structure import wires_of


def split_by_cone(
    steps: Sequence[Any], wires: Iterable[int], is_kept: Iterable[bool]
) -> tuple[list[Any], list[Any], set[int]]:
    """The steps that can affect neither these wires nor a step that `is_kept`; then the others,
    and all their wires."""
    apart, within, wires = [], [], set(wires)
    for step, flag in reversed(list(zip(steps, is_kept, strict=True))):
        if flag or not wires.isdisjoint(wires_of(step)):
            wires.update(wires_of(step))
            within.append(step)
        else:
            apart.append(step)
    return apart[::-1], within[::-1], wires
