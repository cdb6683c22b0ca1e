"""Orders of the steps in which few wires are live at once. Each takes about linear time."""

from collections.abc import Iterator, Sequence

from qdp.circuits.wide.graph import Graph, wires_in
from qdp.circuits.wide.steps import Step

# With more wires live the order is of no use, except to say how many there are.
_MOST_COMPARED = 32


class _Causal:
    """Every step that needs no new wire runs at once. When none is left, it works toward finishing
    the live wire that needs the fewest new ones."""

    def __init__(self, graph: Graph, sign: int) -> None:
        self._graph, self._sign, self.order = graph, sign, list[int]()
        self._is_done, self._live, self._opened = [False] * len(graph.steps), dict[int, None](), 0
        # For each wire, its first group that is not done, and how many steps are left of that.
        self._current, self._left = dict.fromkeys(graph.groups, 0), dict.fromkeys(graph.groups, 1)
        self._undone: dict[tuple[int, int], list[int]] = {}
        for wire in sorted(graph.groups, key=self._rank):
            if not self._current[wire]:
                self._finish(wire)

    def _new(self, mask: int) -> int:
        return (mask & ~self._opened).bit_count()

    def _rank(self, wire: int) -> tuple[int, int]:
        return self._new(self._graph.reaches[wire][-1]), self._sign * wire

    def _member(self, wire: int, group: int) -> int:
        """A step of that group which is not done."""
        if (wire, group) not in self._undone:
            self._undone[wire, group] = self._graph.groups[wire][group][:: -self._sign]
        steps = self._undone[wire, group]
        while self._is_done[steps[-1]]:
            steps.pop()
        return steps[-1]

    def _finish(self, first: int) -> None:
        """Until no wire is live."""
        graph, reaches = self._graph, self._graph.reaches
        # Each goal is a wire and a group of it, and is needed for the one before.
        goals = [(first, len(graph.groups[first]) - 1)]
        while goals:
            number = self._member(*goals[-1])
            if waits := [(w, g - 1) for w, g in graph.places[number] if self._current[w] < g]:
                goals.append(min(waits, key=lambda place: self._urgency(*place)))
                continue
            self._run(number)
            while goals and self._current[goals[-1][0]] > goals[-1][1]:
                goals.pop()
            if self._live and len(self._live) <= _MOST_COMPARED:
                wire = min(self._live, key=self._rank)
                if not goals or self._rank(wire)[0] < self._new(
                    reaches[goals[-1][0]][goals[-1][1]]
                ):
                    goals.append((wire, len(graph.groups[wire]) - 1))
            elif self._live and not goals:
                goals.append((wire := next(iter(self._live)), len(graph.groups[wire]) - 1))

    def _urgency(self, wire: int, group: int) -> tuple[bool, int, int]:
        """What adjoins the live wires goes first. Of the rest the largest does, as in a tree."""
        mask = self._graph.reaches[wire][group]
        is_apart = not mask & self._opened
        return is_apart, -self._new(mask) if is_apart else self._new(mask), self._sign * wire

    def _run(self, opening: int) -> None:
        """That step, and then all that need no further wire."""
        graph, current, waiting = self._graph, self._current, [opening]
        self._live |= dict.fromkeys(graph.steps[opening].wires)
        self._opened |= graph.reaches[graph.steps[opening].wires[0]][0]
        while waiting:
            places = graph.places[number := waiting.pop()]
            if self._is_done[number] or any(current[wire] < group for wire, group in places):
                continue
            self._is_done[number] = True
            self.order.append(number)
            for wire, group in places:
                self._left[wire] -= 1
                if self._left[wire]:
                    continue
                current[wire] += 1
                if group + 1 == len(graph.groups[wire]):
                    del self._live[wire]
                else:
                    self._left[wire] = len(graph.groups[wire][group + 1])
                    waiting += reversed(graph.groups[wire][group + 1])


def causal_orders(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The same circuit, from either end of its wires."""
    graph = Graph(steps)
    for sign in 1, -1:
        yield [steps[number] for number in _Causal(graph, sign).order]


def cut_orders(steps: Sequence[Step]) -> Iterator[list[int]]:
    """Orders that take the wires one by one, whether or not a step's turn has come."""
    wires = wires_in(steps)
    for line in dict.fromkeys([tuple(wires), tuple(wires[::-1]), _by_distance(steps, wires)]):
        yield _along(steps, {wire: rank for rank, wire in enumerate(line)})


def _by_distance(steps: Sequence[Step], wires: Sequence[int]) -> tuple[int, ...]:
    """The wires by their distance from one end of the circuit, whatever their numbers."""
    neighbours: dict[int, dict[int, None]] = {wire: {} for wire in wires}
    for step in steps:
        for first, second in zip(step.wires, step.wires[1:], strict=False):
            neighbours[first][second] = neighbours[second][first] = None

    def spread(origins: Sequence[int]) -> list[int]:
        found: dict[int, None] = {}
        for origin in origins:
            for wire in (queue := [origin]):
                if wire not in found:
                    found[wire] = None
                    queue += neighbours[wire]
        return list(found)

    return tuple(spread(spread(wires)[::-1]))


def _along(steps: Sequence[Step], ranks: dict[int, int]) -> list[int]:
    """A step on one wire stays with the last link on that wire, or else with the first."""
    keys, links = dict[int, tuple[int, int]](), dict[int, tuple[int, int]]()
    for number, step in enumerate(steps):
        if len(step.wires) > 1:
            keys[number] = max(map(ranks.__getitem__, step.wires)), number
            for wire in step.wires:
                links.setdefault(wire, keys[number])
    for number, step in enumerate(steps):
        if len(step.wires) > 1:
            links.update(dict.fromkeys(step.wires, keys[number]))
        else:
            keys[number] = links.get(step.wires[0], (ranks[step.wires[0]], 0))
    return sorted(keys, key=lambda number: (keys[number], number))
