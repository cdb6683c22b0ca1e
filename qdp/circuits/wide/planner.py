"""Choosing the parts of a circuit by cost, or choosing to run it whole."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from qdp.circuits.collector import without_collections
from qdp.circuits.starts import Start
from qdp.circuits.structure import Matrix, PauliWord, Structure
from qdp.circuits.terms import PauliTerm, product_of
from qdp.circuits.wide.cones import cone_of
from qdp.circuits.wide.graph import Graph, components, wires_in
from qdp.circuits.wide.parts import Part, Value, numbers_held, parts_in
from qdp.circuits.wide.refusals import NoRouteError
from qdp.circuits.wide.registers import WeightedSum
from qdp.circuits.wide.routes import NO_ROUTE, RUN, Route, Router, cheapest, whole_cost
from qdp.circuits.wide.steps import Step, steps_of
from qdp.engine import formulas
from qdp.engine.builder import TooManyWiresError
from qdp.engine.program import Angle

# How much cheaper the parts must look. The whole circuit fuses better, and with noise it may share
# most of its work among the samples.
_MARGINS = {False: 2, True: 8}
_MAX_PAIRS = 1 << 16  # Of the terms of a sum whose square is taken word by word.

Product = list[Value]
Sum = list[tuple[Angle, Product]]


class Question(NamedTuple):
    """What is asked of a circuit. Its Structure has no outputs."""

    structure: Structure
    starts: tuple[Start, ...]
    words: tuple[PauliWord, ...]
    squares: tuple[tuple[tuple[Angle, PauliWord], ...], ...]
    contrast: float
    is_mixed: bool
    may_be_whole: bool


@dataclass(eq=False)
class Answer:
    means: list[Product]  # Of the words.
    squares: list[Sum]
    # Of the starts that nothing else reads. They must still be checked, and have gradients.
    idle: list[Value]
    cost: float
    cache: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[Part, int]:
        """Each with a height, which is above that of all that it needs."""
        heights: dict[Part, int] = {}

        def height(part: Part) -> int:
            if part not in heights:
                heights[part] = 1 + max(map(height, part.needs), default=0)
            return heights[part]

        products = [*self.means, *(each for terms in self.squares for _, each in terms), self.idle]
        for part in parts_in(value for each in products for value in each):
            height(part)
        return heights

    @cached_property
    def numbers(self) -> int:
        """About how many the framework holds for each sample."""
        return sum(map(numbers_held, self.parts))


@lru_cache(maxsize=128)
@without_collections()
def answer_to(question: Question, labels: tuple[Hashable, ...]) -> Answer | None:
    """None if the whole circuit is as good. `labels` are the wires' names, for a refusal."""
    structure, starts, words, squares, contrast, is_mixed, may_be_whole = question
    steps, places = steps_of(structure, starts)
    _require_trace_at_the_end(structure)

    def moved(word: PauliWord) -> PauliWord:
        return tuple((places[wire], letter) for wire, letter in word)

    words, sums = tuple(map(moved, words)), [[(f, moved(w)) for f, w in each] for each in squares]
    graph, bound = Graph(steps), math.inf
    kept = graph.cone([*words, *(word for terms in sums for _, word in terms)])
    if may_be_whole:
        count = len(wires_in(kept)) if is_mixed else structure.num_wires
        bound = whole_cost(kept, count, is_mixed) / _MARGINS[is_mixed] - RUN
    planner = _Planner(kept, Router(contrast))
    try:
        means = planner.means(words, bound)
        if means is None:
            return None
        found = [planner.square(terms) for terms in sums]
    except NoRouteError as error:
        names = [label for _, label in sorted(zip(places, labels, strict=True), key=lambda p: p[0])]
        raise TooManyWiresError(error.message(names)) from None
    used = {step.node for step in kept if type(step.node) is Start}
    idle = [cone_of([s], [()], None)[0] for s in steps[: len(starts)] if s.node not in used]
    return Answer(means, found, idle, planner.cost)


def _require_trace_at_the_end(structure: Structure) -> None:
    """The results are divided by the final trace, which must be the last postselection's."""
    flags = [type(node) is Matrix and node.is_postselection for node in structure.nodes]
    if any(flags):
        later = structure._replace(nodes=structure.nodes[len(flags) - flags[::-1].index(True) :])
        if not all(step.keeps_trace for step in steps_of(later, ())[0]):
            raise TooManyWiresError(
                f"on {structure.num_wires} wires, a postselection cannot be followed by a matrix "
                "that is not known to be unitary. Write that as named gates."
            )


class _Planner:
    def __init__(self, steps: list[Step], router: Router) -> None:
        self._steps, self._router, self.cost = steps, router, 0.0
        self._sets = components(steps)
        self._homes = {wire: n for n, each in enumerate(self._sets) for wire in wires_in(each)}
        self._is_alone = len(self._sets) == 1

    def means(self, words: Sequence[PauliWord], bound: float) -> list[Product] | None:
        """A word's mean is the product of its pieces' in each set of wires that nothing joins.
        None if that costs more than `bound`."""
        leaky = [n for n, steps in enumerate(self._sets) if not all(s.keeps_trace for s in steps)]
        pieces, asked = list[dict[int, PauliWord]](), dict[int, dict[PauliWord, Value | None]]()
        for word in words:
            letters: dict[int, list[tuple[int, str]]] = {home: [] for home in leaky}
            for pair in sorted(word):
                letters.setdefault(self._homes[pair[0]], []).append(pair)
            pieces.append({home: tuple(pairs) for home, pairs in letters.items()})
            for home, piece in pieces[-1].items():
                asked.setdefault(home, {})[piece] = None
        routes = {}
        for home, own in asked.items():
            routes[home] = self._route(self._sets[home], list(own), bound - self.cost)
            if (cost := self.cost + routes[home].cost) >= bound:
                return None
            self.cost = cost
        found = {n: dict(zip(asked[n], r.values(), strict=True)) for n, r in routes.items()}
        return [[found[home][piece] for home, piece in each.items()] for each in pieces]

    def _route(self, steps: list[Step], words: list[PauliWord], bound: float) -> Route:
        """The words all together, or those of each light cone apart."""
        graph, cones = Graph(steps), dict[int, list[PauliWord]]()
        blamed = kept, _ = graph.cone(words), words
        best = self._router.best(kept, words, self._is_alone)
        for word in words:
            cones.setdefault(graph.reach(word), []).append(word)
        # The largest go first, so that little is planned in vain.
        groups = [cones[mask] for mask in sorted(cones, key=int.bit_count, reverse=True)]
        cost, routes = 0.0, list[Route]()
        for own in groups if len(groups) > 1 else ():
            blamed = graph.cone(own), own
            routes.append(self._router.best(*blamed, False))
            if (cost := cost + routes[-1].cost) >= min(bound, best.cost):
                break

        def values() -> list[Value]:
            found = [value for route in routes for value in route.values()]
            asked = (word for own in groups for word in own)
            return list(map(dict(zip(asked, found, strict=True)).__getitem__, words))

        if routes and cost < min(bound, best.cost):
            best = Route(cost, values)
        best = cheapest(best, self._router.network(kept, words, min(bound, best.cost)))
        if best.cost == bound == math.inf:
            raise NoRouteError(*blamed)
        return best

    def square(self, terms: WeightedSum) -> Sum:
        words = [word for _, word in terms]
        route = self._router.square(kept := Graph(self._steps).cone(words), terms)
        if len(terms) ** 2 > _MAX_PAIRS and route is NO_ROUTE:
            raise TooManyWiresError(
                f"the variance of a sum of {len(terms)} words on {len(wires_in(kept))} wires needs "
                f"a narrower circuit, words of near neighbours, or up to {math.isqrt(_MAX_PAIRS)} "
                "of them. Measure a smaller sum."
            )
        if route.cost > _MAX_PAIRS * RUN / 100 and len(terms) ** 2 <= _MAX_PAIRS:
            pairs = _pairs(terms)
            if (means := self.means(list(pairs), self.cost + route.cost)) is not None:
                return list(zip(pairs.values(), means, strict=True))
        self.cost += route.cost
        return [(formulas.ONE, route.values())]


def _pairs(terms: WeightedSum) -> dict[PauliWord, Angle]:
    """The sum's square."""
    found: dict[PauliWord, list[tuple[Angle, Angle]]] = {}
    for first, left in terms:
        for second, right in terms:
            term = product_of(PauliTerm(1, None, left), PauliTerm(1, None, right))
            if term.factor.real:
                found.setdefault(term.word, []).append((first.times(term.factor.real), second))
    return {word: formulas.dot(pairs) for word, pairs in found.items()}
