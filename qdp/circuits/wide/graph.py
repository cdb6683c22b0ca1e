"""Which steps must come before which, and so the light cones.

Each wire's steps fall into *groups*: neighbours that have the same axis on it. A step must follow
all of the group before its own, on each of its wires, and need follow nothing else.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from qdp.circuits.structure import PauliWord
from qdp.circuits.wide.steps import Step

_AXES = {"X": "X", "Y": "Y", "Z": "Z", "0": "Z", "1": "Z"}


class Graph:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps, self.groups = steps, dict[int, list[list[int]]]()
        # For each step: each of its wires, with the number of its group there.
        self.places: list[list[tuple[int, int]]] = []
        self._last_axes: dict[int, str] = {}
        for number, step in enumerate(steps):
            places = []
            for wire, axis in zip(step.wires, step.axes, strict=True):
                groups = self.groups.setdefault(wire, [])
                if not axis or axis != self._last_axes.get(wire):
                    groups.append([])
                groups[-1].append(number)
                places.append((wire, len(groups) - 1))
                self._last_axes[wire] = axis
            self.places.append(places)

    @cached_property
    def reaches(self) -> dict[int, list[int]]:
        """For each wire and each of its groups, a bit for each wire in that group's past."""
        masks = {wire: [0] * len(groups) for wire, groups in self.groups.items()}
        bits = {wire: 1 << number for number, wire in enumerate(masks)}
        for places in self.places:
            mask = 0
            for wire, group in places:
                mask |= masks[wire][group - 1] if group else bits[wire]
            for wire, group in places:
                masks[wire][group] = masks[wire][group] | mask if masks[wire][group] else mask
        return masks

    def _depth(self, wire: int, letter: str) -> int:
        """How many of the wire's groups can affect the mean of this letter."""
        return len(self.groups[wire]) - (self._last_axes[wire] == _AXES[letter])

    def reach(self, word: PauliWord) -> int:
        """A bit for each wire of its cone."""
        mask = 0
        for wire, letter in word:
            mask |= self.reaches[wire][self._depth(wire, letter) - 1]
        return mask

    @cached_property
    def changing_trace(self) -> list[int]:
        return [number for number, step in enumerate(self.steps) if not step.keeps_trace]

    def cone(self, words: Iterable[PauliWord]) -> list[Step]:
        """The steps that can affect these words' means. One that changes the trace always can."""
        found, depths = set(self.changing_trace), dict[int, int]()
        waiting = [place for number in found for place in self.places[number]]
        waiting += ((wire, self._depth(wire, letter)) for word in words for wire, letter in word)
        while waiting:
            wire, depth = waiting.pop()
            if depth > (known := depths.get(wire, 0)):
                depths[wire] = depth
                for number in (n for group in self.groups[wire][known:depth] for n in group):
                    if number not in found:
                        found.add(number)
                        waiting += self.places[number]
        return [self.steps[number] for number in sorted(found)]


def components(steps: Sequence[Step]) -> list[list[Step]]:
    """The steps, in sets that share no wire."""
    homes: dict[int, list[int]] = {}
    for step in steps:
        joined = {id(h): h for h in (homes.setdefault(wire, [wire]) for wire in step.wires)}
        *others, largest = sorted(joined.values(), key=len)
        for other in others:
            largest += other
            homes.update(dict.fromkeys(other, largest))
    found: dict[int, list[Step]] = {}
    for step in steps:
        found.setdefault(id(homes[step.wires[0]]), []).append(step)
    return list(found.values())


def wires_in(steps: Iterable[Step]) -> list[int]:
    return sorted(wire for step in steps if step.opens for wire in step.wires)
