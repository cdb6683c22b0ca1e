"""From a noisy Structure to what runs: a pure opening, then maps on density matrices.

The *head* is the steps that differ by sample or that are no maps, with all that must come before
them. The *tail* is the rest, which is the same for every sample.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from qdp.backends.plan import Preparation
from qdp.circuits.cones import split_by_cone
from qdp.circuits.matrices import transform
from qdp.circuits.mixed.bounds import Bound
from qdp.circuits.mixed.builder import MapBuilder
from qdp.circuits.mixed.channels import PauliNoise
from qdp.circuits.mixed.maps import Map
from qdp.circuits.mixed.paulis import number_of
from qdp.circuits.mixed.programs import Compiler
from qdp.circuits.pure.lowering import build, lower
from qdp.circuits.structure import Matrix, Node, Outputs, Structure, wires_of
from qdp.engine.program import Angle, Program, operands_in

# A gate with c controls is 2**c maps. Past this, it acts on each side of the matrices in turn.
_MAX_CONTROLS = 3
_Step = Map | Node | Matrix


class Mixed(NamedTuple):
    opening: list[Any]  # Steps that give pure states. With none, the maps start from |0…0⟩.
    wires: tuple[int, ...]  # Those that can affect a result, in order.
    head: list[_Step]
    tail: list[Map]
    per_sample: frozenset[int]
    bounds: list[Bound]
    # A map leaves some weights as they are, so NaN in one of these might not reach the results.
    checked: list[Angle]
    picks: list[int]  # The number of each output's Pauli word.
    cache: dict[bool, "Programs"]


class Programs(NamedTuple):
    """A real Program among the `steps` starts from a real form or from nothing, and gives weights;
    `to_matrix` turns those into a real form. Any other step acts on density matrices."""

    opening: list[Any]
    steps: list[Program | Matrix]
    to_matrix: Program
    pull_back: Program | None


@lru_cache(maxsize=128)
def lower_mixed(structure: Structure, per_sample: frozenset[int]) -> Mixed:
    """Each of the Structure's sums must be one word."""
    count, outputs = len(structure.nodes) - structure.noisy_nodes, structure.outputs
    clean, noisy = structure.nodes[:count], structure.nodes[count:]
    if not _is_worth_an_opening(clean, noisy, structure.num_wires, per_sample):
        clean, noisy = (), structure.nodes
    opening = structure._replace(nodes=clean, noisy_nodes=0, outputs=Outputs())
    bounds = bounds_of(node for node in noisy if isinstance(node, Node))
    steps = _steps(noisy)
    words = [word for ((_, word),) in outputs.sums]
    measured = {*outputs.state_wires, *(wire for word in words for wire, _ in word)} or {0}
    _, steps, wires = split_by_cone(steps, measured, map(_may_change_trace, steps))
    is_first = (_may_change_trace(s) or bool(s.operands & per_sample) for s in steps)
    tail, head, _ = split_by_cone(steps, (), is_first)
    places = {wire: place for place, wire in enumerate(sorted(wires))}
    angles = dict.fromkeys(_angles(node for node in noisy if not node.is_channel))
    return Mixed(
        lower(opening) if clean or structure.preparation else [],
        tuple(places),
        head,
        tail,
        per_sample,
        bounds,
        [angle for angle in angles if angle.operand or not math.isfinite(angle.offset)],
        [number_of(((places[w], letter) for w, letter in word), len(places)) for word in words],
        {},
    )


def programs_for(mixed: Mixed, pulls_back: bool, gives_state: bool) -> Programs:
    if pulls_back not in mixed.cache:
        mixed.cache[pulls_back] = _programs(mixed, pulls_back, gives_state)
    return mixed.cache[pulls_back]


def _programs(mixed: Mixed, pulls_back: bool, gives_state: bool) -> Programs:
    compiler, is_given = Compiler(mixed.wires, mixed.per_sample), bool(mixed.opening)
    opening, steps, maps = list(mixed.opening), list[Any](), list[Map]()
    for step in mixed.head if pulls_back else mixed.head + mixed.tail:
        if isinstance(step, Map):
            maps.append(step)
            continue
        if maps or not is_given:
            steps.append(compiler.evolution(maps, is_given))
        steps.append(_on_rows(step, mixed.wires))
        maps, is_given = [], True
    if has_weights := bool(maps) or not (pulls_back and is_given):
        picks = None if pulls_back or gives_state else mixed.picks
        steps.append(compiler.evolution(maps, is_given, picks))
    checked, pull_back = mixed.checked, None
    if pulls_back:
        shared = tuple(angle for angle in checked if not angle.operands & mixed.per_sample)
        pull_back = replace(compiler.pull_back(mixed.tail, not has_weights), checked=shared)
        checked = [angle for angle in checked if angle.operands & mixed.per_sample]
    # Only the first Program may refuse a row.
    first = opening or steps
    first[0] = replace(first[0], checked=tuple(checked), cache={}) if checked else first[0]
    return Programs(opening, steps, compiler.to_matrix(), pull_back)


def _on_rows(step: Node | Matrix, wires: tuple[int, ...]) -> Program | Matrix:
    """The step on the rows of density matrices, which are taken for states of twice the wires."""
    controls = tuple((wires.index(wire), value) for wire, value in step.controls)
    step = step._replace(wires=tuple(map(wires.index, step.wires)), controls=controls)
    if isinstance(step, Matrix):
        return step
    count = 2 * len(wires)
    start = tuple(range(count)), Preparation(count, 0j, False)
    program: Program = lower(Structure(count, *start, (step,), Outputs()))[0]
    return program


def _angles(nodes: Iterable[Node | Matrix]) -> Iterable[Angle]:
    return (angle for node in nodes if isinstance(node, Node) for angle in node.flat_angles())


def has_maps(node: Node | Matrix) -> bool:
    is_gate = isinstance(node, Node) and node.rule is not transform
    return is_gate and len(node.controls) <= _MAX_CONTROLS


def _is_worth_an_opening(
    clean: Sequence[Any], noisy: Sequence[Any], num_wires: int, per_sample: frozenset[int]
) -> bool:
    """A few gates cost less among the maps, where real data stays real and has no gradient."""
    if not all(map(has_maps, clean)):
        return True
    links = sum(len(wires_of(step)) > 1 for node in clean for step in node.instructions())
    is_varied = [bool(operands_in(_angles(nodes)) & per_sample) for nodes in (clean, noisy)]
    return links > num_wires or is_varied == [True, False]


def _steps(nodes: Sequence[Any]) -> list[Any]:
    """The nodes as maps where they can be."""
    return [step for node in nodes for step in (maps_of(node) if has_maps(node) else [node])]


def maps_of(node: Node) -> list[Map]:
    builder = MapBuilder()
    for step in node.instructions():
        if isinstance(step, Map):
            builder.maps.append(step.transposed() if node.is_adjoint else step)
        elif isinstance(step, PauliNoise):
            builder.pauli_error(step.chance, dict(step.paulis))
        elif not isinstance(step, Bound):
            build(builder, step, node.is_adjoint)
    return builder.maps


def bounds_of(nodes: Iterable[Node]) -> list[Bound]:
    """Those that only a run can check. The others are checked here."""
    bounds: dict[Any, Bound] = {}
    for step in (step for node in nodes if node.is_channel for step in node.instructions()):
        if isinstance(step, Bound) and step.value.operand:
            bounds.setdefault(step[:3], step)
        elif isinstance(step, Bound) and not step.lowest <= step.value.offset <= step.highest:
            raise ValueError(step.problem(step.value.offset))
    return list(bounds.values())


def _may_change_trace(step: _Step) -> bool:
    return not (isinstance(step, Map) and step.keeps_trace)
