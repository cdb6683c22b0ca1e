"""From steps in some order to events on slots, each of which holds one live wire.

A step may come before the one that it follows on a wire. That wire is then *cut*: a Cup puts two
slots in the state Σ|i⟩|i⟩, and the step takes one of them. The other waits until the wire has come
that far, and a Cap then joins the two by Σ⟨i|⟨i|. So the result is as if nothing had been cut.
"""

import heapq
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from qdp.circuits.structure import Wires
from qdp.circuits.wide.steps import Step


class Apply(NamedTuple):
    step: Step
    slots: Wires


class Close(NamedTuple):
    wire: int
    slot: int


class Cup(NamedTuple):
    slots: Wires


class Cap(NamedTuple):
    slots: Wires


Event = Apply | Close | Cup | Cap


class Schedule(NamedTuple):
    events: list[Event]
    slots: int

    @property
    def keeps_trace(self) -> bool:
        return all(event.step.keeps_trace for event in self.events if type(event) is Apply)


def schedule(steps: Sequence[Step], order: Iterable[int] | None = None) -> Schedule:
    """The `steps` are in the order of time, and by default they are taken so."""
    # An *edge* is a wire from one step to the next, and is named by the first of them.
    before, last = list[list[int | None]](), dict[int, int]()
    for number, step in enumerate(steps):
        before.append([last.get(wire) for wire in step.wires])
        last.update(dict.fromkeys(step.wires, number))
    events, held, free, unused = list[Event](), dict[tuple[int, int], int](), list[int](), count()

    def take() -> int:
        return heapq.heappop(free) if free else next(unused)

    for number in range(len(steps)) if order is None else order:
        step, slots = steps[number], list[int]()
        for wire, earlier in zip(step.wires, before[number], strict=True):
            if earlier is not None and (earlier, wire) in held:
                slots.append(held.pop((earlier, wire)))
                continue
            slots.append(take())
            if earlier is not None:
                held[earlier, wire] = take()
                events.append(Cup((slots[-1], held[earlier, wire])))
        events.append(Apply(step, tuple(slots)))
        for wire, slot in zip(step.wires, slots, strict=True):
            if last[wire] == number:
                events.append(Close(wire, slot))
                heapq.heappush(free, slot)
            elif (waiting := held.pop((number, wire), None)) is None:
                held[number, wire] = slot
            else:
                events.append(Cap((slot, waiting)))
                heapq.heappush(free, slot)
                heapq.heappush(free, waiting)
    return Schedule(events, next(unused))
