"""Taking the branches of a tree out of its sweep.

A *branch* is a set of steps that have had nothing to do with the rest so far, and have finished
with some of their wires. Run by itself, it needs no slots for the wires that wait for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from qdp.circuits.structure import Wires
from qdp.circuits.wide.parts import Load
from qdp.circuits.wide.steps import Step

_MOST_WIRES = 2  # That a branch hands on.


@dataclass(eq=False)
class _Branch:
    steps: list[tuple[float, Step]] = field(default_factory=list)  # Each with its time.
    live: set[int] = field(default_factory=set)
    has_closed: bool = False
    is_free: bool = True  # Whether its live wires are all that the rest needs of it.

    def in_order(self) -> list[Step]:
        return [step for _, step in sorted(self.steps, key=lambda pair: pair[0])]


def without_branches(
    steps: Sequence[Step], measured: set[int], load: Callable[[list[Step], Wires], Load]
) -> list[Step]:
    """Where branches meet, each but the largest becomes load(its steps, its live wires)."""
    lasts = {wire: time for time, step in enumerate(steps) for wire in step.wires}
    homes, roots = dict[int, _Branch](), dict[_Branch, None]()
    for time, step in enumerate(steps):
        met = [_Branch(live=set(step.wires))] if step.opens else map(homes.__getitem__, step.wires)
        *others, trunk = sorted(dict.fromkeys(met), key=lambda branch: len(branch.steps))
        for other in others:
            del roots[other]
            if other.has_closed and other.is_free and len(other.live) <= _MOST_WIRES:
                wires = tuple(sorted(other.live))
                trunk.steps.append((time - 0.5, Step.opening(load(other.in_order(), wires), wires)))
            else:
                trunk.steps += other.steps
                trunk.has_closed |= other.has_closed
                trunk.is_free &= other.is_free
            trunk.live |= other.live
        homes.update(dict.fromkeys(trunk.live if others or step.opens else (), trunk))
        roots[trunk] = None
        trunk.steps.append((time, step))
        closed = {wire for wire in step.wires if lasts[wire] == time}
        trunk.live -= closed
        trunk.has_closed |= bool(closed)
        trunk.is_free &= step.keeps_trace and measured.isdisjoint(closed)
    return _Branch([pair for root in roots for pair in root.steps]).in_order()
