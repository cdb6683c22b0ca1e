"""From a noisy tape's Structure to what runs: a pure opening, then maps on density matrices.

The *head* is the steps that differ by sample or that the framework applies, with all that must come
before them. The *tail* is the rest, which is the same for every sample.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from qdp.circuits import channels
from qdp.circuits.mixed.builder import MapBuilder
from qdp.circuits.mixed.maps import Map
from qdp.circuits.mixed.parameters import Bound, Products
from qdp.circuits.mixed.paulis import number_of
from qdp.circuits.mixed.programs import Compiler
from qdp.circuits.pure.lowering import Moves, angles_of, build, instructions_of
from qdp.circuits.structure import (
    Matrix,
    Node,
    Outputs,
    PauliNoise,
    Structure,
    Transform,
    wires_of,
)
from qdp.engine.program import Program
from qdp.engine.results import checking
from qdp.pennylane.operations.nodes import MAX_NOISY_CONTROLS

_Step = Map | Matrix


class Noisy(NamedTuple):
    opening: Structure | None  # It gives pure states. With none, the maps start from |0…0⟩.
    opening_operands: frozenset[int]
    wires: tuple[int, ...]  # Those that can affect a result, in order.
    head: list[_Step]
    tail: list[Map]
    per_sample: frozenset[int]
    bounds: list[Bound]
    check: Program  # Its value is 1, or NaN if an angle is not finite.
    # The Pauli words that the outputs need: the outputs' own, and then those in their sums.
    picks: list[int]
    sums: list[tuple[list[int], list[float]]]  # The places in `picks`, and the factors.
    cache: dict[bool, "Programs"]


class Programs(NamedTuple):
    """Each Matrix acts on density matrices. Each Program has a real form or nothing to start from,
    and gives weights; `to_matrix` turns those into a real form."""

    steps: list[Program | Matrix]
    to_matrix: Program
    pull_back: Program | None
    products: dict[int, Products]


@lru_cache(maxsize=128)
def lower_noisy(structure: Structure, moves: Moves | None, per_sample: frozenset[int]) -> Noisy:
    assert structure.noisy_nodes is not None
    clean, noisy, outputs = structure.nodes, structure.noisy_nodes, structure.outputs
    if not _is_worth_an_opening(structure, moves, per_sample):
        clean, noisy = (), clean + noisy
    opening = structure._replace(nodes=clean, noisy_nodes=None, outputs=Outputs())
    steps, bounds = _steps(noisy, moves)
    words = list(dict.fromkeys([*outputs.words, *(w for terms in outputs.sums for _, w in terms)]))
    measured = {*outputs.state_wires, *(wire for word in words for wire, _ in word)} or {0}
    _, steps, wires = _with_their_past(steps, measured, map(_may_change_trace, steps))
    is_first = [
        _may_change_trace(step) or (isinstance(step, Map) and bool(step.operands & per_sample))
        for step in steps
    ]
    tail, head, _ = _with_their_past(steps, set(), is_first)
    places, numbers = (
        {w: n for n, w in enumerate(sorted(wires))},
        {w: n for n, w in enumerate(words)},
    )
    return Noisy(
        opening if clean or structure.preparation else None,
        _operands(clean, moves),
        tuple(places),
        head,
        tail,
        per_sample,
        bounds,
        _check(noisy, moves),
        [number_of(((places[w], letter) for w, letter in word), len(places)) for word in words],
        [([numbers[w] for _, w in terms], [f for f, _ in terms]) for terms in outputs.sums],
        {},
    )


def programs_for(noisy: Noisy, pulls_back: bool, gives_state: bool) -> Programs:
    if pulls_back not in noisy.cache:
        compiler, is_given = Compiler(noisy.wires, noisy.per_sample), noisy.opening is not None
        steps: list[Program | Matrix] = []
        maps: list[Map] = []
        for step in noisy.head if pulls_back else noisy.head + noisy.tail:
            if isinstance(step, Map):
                maps.append(step)
                continue
            if maps or not is_given:
                steps.append(compiler.evolution(maps, is_given))
            wires = tuple(map(noisy.wires.index, step.wires))
            controls = tuple((noisy.wires.index(wire), value) for wire, value in step.controls)
            steps.append(step._replace(wires=wires, controls=controls))
            maps, is_given = [], True
        if has_weights := bool(maps) or not (pulls_back and is_given):
            picks = None if pulls_back or gives_state else noisy.picks
            steps.append(compiler.evolution(maps, is_given, picks))
        pull_back = compiler.pull_back(noisy.tail, not has_weights) if pulls_back else None
        products = {table: Products(found) for table, found in compiler.monomials.items() if found}
        noisy.cache[pulls_back] = Programs(steps, compiler.to_matrix(), pull_back, products)
    return noisy.cache[pulls_back]


def _operands(nodes: Iterable[Node | Matrix], moves: Moves | None) -> frozenset[int]:
    angles = (a for node in nodes if isinstance(node, Node) for a in angles_of(node, moves))
    return frozenset(angle.operand for angle in angles if angle.operand)


def _is_worth_an_opening(
    structure: Structure, moves: Moves | None, per_sample: frozenset[int]
) -> bool:
    """A few gates cost less among the maps, where real data stays real and has no gradient."""
    links = 0
    for node in structure.nodes:
        if isinstance(node, Matrix) or len(node.controls) > MAX_NOISY_CONTROLS:
            return True
        for step in instructions_of(node, moves):
            if isinstance(step, Transform):
                return True
            links += len(wires_of(step)) > 1
    is_varied = (
        not _operands(nodes or (), moves).isdisjoint(per_sample)
        for nodes in (structure.nodes, structure.noisy_nodes)
    )
    return links > structure.num_wires or list(is_varied) == [True, False]


def _steps(nodes: Sequence[Node | Matrix], moves: Moves | None) -> tuple[list[_Step], list[Bound]]:
    """With the bounds that only a run can check."""
    builder, steps, bounds = MapBuilder(), list[_Step](), dict[Any, Bound]()
    for node in nodes:
        if isinstance(node, Matrix):
            steps.append(node)
            continue
        for step in instructions_of(node, moves):
            if isinstance(step, Map):
                builder.maps.append(step.transposed() if node.is_adjoint else step)
            elif isinstance(step, PauliNoise):
                builder.pauli_error(step.chance, dict(step.paulis))
            elif not isinstance(step, Bound):
                build(builder, step, node.is_adjoint)
            elif any(angle.operand for angle in step.angles):
                bounds.setdefault(step[:3], step)
            elif not step.lowest <= (value := sum(a.offset for a in step.angles)) <= step.highest:
                raise ValueError(step.problem(value))
        steps += builder.maps
        builder.maps.clear()
    return steps, list(bounds.values())


def _may_change_trace(step: _Step) -> bool:
    return isinstance(step, Matrix) or not step.keeps_trace


def _with_their_past(
    steps: Sequence[_Step], wires: set[int], is_chosen: Iterable[bool]
) -> tuple[list[Any], list[_Step], set[int]]:
    """The steps that cannot affect these wires or the chosen steps, the rest, and their wires."""
    apart, past, wires = list[_Step](), list[_Step](), set(wires)
    for step, flag in reversed(list(zip(steps, is_chosen, strict=True))):
        if flag or not wires.isdisjoint(wires_of(step)):
            wires.update(wires_of(step))
            past.append(step)
        else:
            apart.append(step)
    return apart[::-1], past[::-1], wires


def _check(nodes: Iterable[Node | Matrix], moves: Moves | None) -> Program:
    """A map leaves some weights as they are, so NaN in it might not reach the results."""
    gates = (node for node in nodes if isinstance(node, Node) and node.rule not in channels.RULES)
    angles = dict.fromkeys(angle for node in gates for angle in angles_of(node, moves))
    return checking(angle for angle in angles if angle.operand or not math.isfinite(angle.offset))
