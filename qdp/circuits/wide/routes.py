"""The ways to find the means of some words after some steps, each with about what it costs.

Costs are in nanoseconds of a CPU's training step, for one sample of a small batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from qdp.backends import MAX_QUBITS
from qdp.circuits.gates import GATES
from qdp.circuits.readings import MAX_MARGINAL_WIRES, MAX_MIXED_WIRES
from qdp.circuits.structure import Matrix, Node, PauliWord, Wires
from qdp.circuits.wide.cones import cone_of, every_word, is_outcome, with_loads
from qdp.circuits.wide.graph import wires_in
from qdp.circuits.wide.joins import cheap_joins
from qdp.circuits.wide.networks import blocks_of, narrowed
from qdp.circuits.wide.orders import causal_orders, cut_orders
from qdp.circuits.wide.parts import UNIT, Load, Network, Overlap, Sweep, Value
from qdp.circuits.wide.programs import register_bits
from qdp.circuits.wide.registers import Prefixes, WeightedSum, letter_weights, square_register
from qdp.circuits.wide.slots import Apply, Close, Schedule, schedule
from qdp.circuits.wide.steps import Step
from qdp.circuits.wide.subtrees import without_branches

# For one step: each number of the state, and the step itself. A map's includes a share of the time
# that it takes to prepare.
_AMPLITUDE, _GATE = 0.4, 15
_REAL, _MAP = 0.8, 500
_PROJECTING = 3  # How much slower amplitudes are, where they cannot be undone.
RUN = 6_000
_MAX_BITS = 2 * MAX_MIXED_WIRES
_MAX_ENTRIES = 64  # A move is one gate on the register and a slot.
# A few slots are as good as the fewest, so that no other order need be tried.
_FEW_SLOTS = 3
# The cost of a step above which a network is tried; and its limits, the last for one sample.
_WORTH_A_NETWORK = 2_000
_MAX_OPEN_WIRES, _MOST_SLOTS_TO_JOIN, _MAX_JOINED_NUMBERS = 4, 20, 1 << 26


class Route(NamedTuple):
    cost: float
    values: Callable[[], list[Value]]  # Makes the parts.

    def plus(self, cost: float) -> "Route":
        return self._replace(cost=self.cost + cost)


NO_ROUTE = Route(math.inf, list)


def cheapest(*routes: Route) -> Route:
    return min(routes, key=lambda route: route.cost, default=NO_ROUTE)


def whole_cost(steps: Sequence[Step], wires: int, is_mixed: bool) -> float:
    if wires > (MAX_MIXED_WIRES if is_mixed else MAX_QUBITS):
        return math.inf
    if is_mixed:
        return (1 + sum(not step.opens for step in steps)) * (_REAL * 4**wires + _MAP)
    # The engine's frame takes CNOTs for nothing.
    count = sum(not (s.opens or (s.node[0] is GATES["X"] and len(s.wires) < 3)) for s in steps)
    return (1 + count) * (_AMPLITUDE * 2**wires + _GATE)


def _loaded(steps: Sequence[Step], measured: set[int]) -> tuple[list[Step], float]:
    """The steps `with_loads`, and what those cost. To measure a word is about as dear as a gate."""
    loaded, cost = with_loads(steps, measured), 0.0
    for own, words in loaded.cones:
        wires = len(wires_in(own))
        cost += whole_cost(own, wires, False) + words * whole_cost((), wires, False)
    return loaded.steps, cost


class Router:
    def __init__(self, contrast: float) -> None:
        """Readout error leaves this share of the Z in each projector."""
        self._is_misread, self._weights = contrast != 1, letter_weights(contrast)
        self._shapes: set[tuple[int, ...]] = set()

    def best(self, steps: list[Step], words: Sequence[PauliWord], is_alone: bool) -> Route:
        """If it `is_alone`, no other sweep could share its Program."""
        found = cheapest(self._cone(steps, words), self._overlap(steps, words))
        if found.cost <= _MAP * len(steps):
            return found
        return cheapest(found, *self._sweeps(steps, words, is_alone))

    def network(self, steps: list[Step], words: Sequence[PauliWord], bound: float) -> Route:
        """It is slow to plan, so it is tried only if it might cost well below `bound`."""
        measured = sorted({wire for word in words for wire, _ in word})
        left_open = measured if len(words) > 1 else []
        if len(left_open) > _MAX_OPEN_WIRES or bound < _WORTH_A_NETWORK * len(steps):
            return NO_ROUTE
        steps, loading = _loaded(steps, set(measured))
        if not all(step.has_maps for step in steps):
            return NO_ROUTE
        steps = [each for step in steps for each in narrowed(step)]
        (steps, causal), ranks = fewest_live(steps), list(range(len(steps)))
        orders = [
            (causal.slots, ranks),
            *((schedule(steps, o).slots, o) for o in cut_orders(steps)),
        ]
        slots, order = min(orders, key=lambda pair: pair[0])
        if slots > _MOST_SLOTS_TO_JOIN:
            return NO_ROUTE
        blocks = blocks_of(steps, sorted(ranks, key=order.__getitem__), left_open)
        joins = cheap_joins([sum(1 << leg for leg in block.legs) for block in blocks])
        if joins.numbers > _MAX_JOINED_NUMBERS:
            return NO_ROUTE
        letters = {} if left_open else {w: list(self._weights[p]) for w, p in words[0]}
        network = Network(blocks, joins, len(left_open), letters)

        def value(word: dict[int, str]) -> Value:
            form = [(1.0, 0)]
            for wire in left_open:
                weights = self._weights[word.get(wire, "I")]
                form = [(f * g, 4 * n + digit) for f, n in form for g, digit in weights]
            return Value(network, form)

        cost = loading + joins.cost + _MAP * len(steps)
        return Route(cost, lambda: [value(dict(w)) for w in words])

    def _cone(self, steps: list[Step], words: Sequence[PauliWord]) -> Route:
        is_mixed = not all(step.is_pure for step in steps)
        expands = is_mixed or self._is_misread
        long = sum(is_outcome(word) and len(word) > MAX_MARGINAL_WIRES for word in words)
        if long and expands:
            return NO_ROUTE
        cost = whole_cost(steps, (wires := len(wires_in(steps))) + long, is_mixed)
        # Cones of one size and length are mostly of one shape, and then they share a Run.
        is_shared = (shape := (wires, len(steps), len(words))) in self._shapes
        if is_mixed or not is_shared or any(type(step.node) is Matrix for step in steps):
            cost += RUN
        self._shapes.add(shape)
        return Route(cost, partial(cone_of, steps, words, self._weights if expands else None))

    def _overlap(self, steps: list[Step], words: Sequence[PauliWord]) -> Route:
        if len(words) > 1 or not is_outcome(words[0]) or self._is_misread:
            return NO_ROUTE
        if not all(s.is_pure and (s.node is None or type(s.node) is Node) for s in steps):
            return NO_ROUTE
        if len(bits := {wire: int(bit) for wire, bit in words[0]}) < len(wires_in(steps)):
            return NO_ROUTE
        causal = schedule(next(causal_orders(steps)))
        best = min(
            causal,
            *(schedule(steps, order) for order in cut_orders(steps)),
            key=lambda each: each.slots,
        )
        cost = _PROJECTING * whole_cost(steps, best.slots, False) + RUN
        return Route(cost, lambda: [Value(Overlap(best, bits), [(1.0, 0)])])

    def _sweeps(
        self, steps: list[Step], words: Sequence[PauliWord], is_alone: bool
    ) -> Iterator[Route]:
        measured = {wire for word in words for wire, _ in word}
        steps, loading = _loaded(steps, measured)
        if not all(step.has_maps for step in steps):
            return
        order, whole = fewest_live(steps)
        yield self._swept(whole, words, is_alone).plus(loading)
        if whole.slots > _FEW_SLOTS:
            costs: list[float] = []
            trunk = without_branches(order, measured, partial(self._branch, costs))
            if costs:
                yield self._swept(schedule(trunk), words, False).plus(loading + sum(costs))

    def _branch(self, costs: list[float], steps: list[Step], wires: Wires) -> Load:
        route = self._swept(schedule(steps), every_word(wires)[1:], False)
        costs.append(route.cost)
        return Load([UNIT, *route.values()])

    def _swept(self, plan: Schedule, words: Sequence[PauliWord], is_alone: bool) -> Route:
        """Words that need too many entries together are shared out among several sweeps."""
        if (spare := _MAX_BITS - 2 * plan.slots) < 0:
            return NO_ROUTE
        closing, is_causal = _closing(plan), plan.keeps_trace
        keeps_root = is_causal and not is_alone and spare > 0
        prefixes = partial(Prefixes, closing=closing, is_causal=is_causal, keeps_root=keeps_root)
        size = prefixes(words).size
        ranks = {wire: rank for rank, wire in enumerate(closing)}

        def values(some: list[PauliWord]) -> Iterator[tuple[PauliWord, Value]]:
            if (found := prefixes(some)).size > min(_MAX_ENTRIES, 1 << spare):
                yield from values(some[: len(some) // 2])
                yield from values(some[len(some) // 2 :])
                return
            sweep = Sweep(plan, found.register(self._weights), is_causal, keeps_root)
            yield from zip(some, (Value(sweep, form) for form in sweep.register.forms), strict=True)

        def in_turn() -> list[Value]:
            by_prefix = sorted(words, key=lambda word: sorted((ranks[w], p) for w, p in word))
            return list(map(dict(values(by_prefix)).__getitem__, words))

        return Route(_sweep_cost(plan, size), in_turn)

    def square(self, steps: list[Step], terms: WeightedSum) -> Route:
        """For the mean of the sum's square."""
        steps, loading = _loaded(steps, {wire for _, word in terms for wire, _ in word})
        if not all(step.has_maps for step in steps):
            return NO_ROUTE
        plan = fewest_live(steps)[1]
        most = min(_MAX_ENTRIES, 2 ** (_MAX_BITS - 2 * plan.slots))
        if most < 1 or (register := square_register(terms, _closing(plan), most)) is None:
            return NO_ROUTE
        value = Value(Sweep(plan, register, False, False), register.forms[0])
        return Route(loading + _sweep_cost(plan, register.size), lambda: [value])


def fewest_live(steps: Sequence[Step]) -> tuple[list[Step], Schedule]:
    """The best order in which no wire is cut."""
    found: list[tuple[list[Step], Schedule]] = []
    for order in causal_orders(steps):
        found.append((order, schedule(order)))
        if found[-1][1].slots <= _FEW_SLOTS:
            break
    return min(found, key=lambda pair: pair[1].slots)


def _closing(plan: Schedule) -> list[int]:
    return [event.wire for event in plan.events if type(event) is Close]


def _sweep_cost(plan: Schedule, entries: int) -> float:
    count = sum(type(e) is Apply and e.step.node is not None for e in plan.events)
    sweeps = -(-entries // _MAX_ENTRIES)
    return (1 + count) * (_REAL * (4**plan.slots << register_bits(entries)) + sweeps * _MAP)
