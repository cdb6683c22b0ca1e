"""Writing a Program out as the tables that kernels interpret (see backends/plan.py)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TypeVar

import numpy as np

from qdp.backends import plan as layout
from qdp.backends.plan import Geometry, Pass, Plan, Wanted
from qdp.engine.bits import Span, null_space, parities, parity, walk
from qdp.engine.fusion import dropped_angles, fuse
from qdp.engine.program import Angle, Bit, Gate, Program
from qdp.engine.schedule import Stretch, schedule

_Item = TypeVar("_Item")
_Term = tuple[int, int, int, int, float, float]


def plan_for(program: Program, geometry: Geometry, wanted: Wanted | None = None) -> Plan:
    """The forward plan, or the backward plan for the `wanted` gradients."""
    key = (geometry, wanted)
    if key not in program.cache:
        program.cache[key] = _make_plan(program, geometry, wanted)
    plan: Plan = program.cache[key]
    return plan


def _make_plan(program: Program, geometry: Geometry, wanted: Wanted | None) -> Plan:
    qubits = program.num_qubits
    block_bits = qubits if qubits <= geometry.whole_bits else geometry.block_bits
    if geometry not in program.cache:
        layers = fuse(program)
        dropped = dropped_angles(program, layers)
        program.cache[geometry] = schedule(program, layers, block_bits, geometry.line_bits), dropped
    stretches, dropped = program.cache[geometry]
    group = geometry.forward_group if wanted is None else geometry.backward_group
    passes = [
        _PassWriter(program, stretch, group, [] if index or wanted else dropped).finish()
        for index, stretch in enumerate(stretches)
    ]
    if wanted is not None:
        passes = _reversed(passes, wanted)
    return Plan(qubits, block_bits, program.preparation, program.outputs, passes)


def _reversed(passes: list[Pass], wanted: Wanted) -> list[Pass]:
    """The passes in reverse, down to the first step that a wanted gradient depends on."""
    sources = wanted.shared * layout.SHARED | wanted.per_sample * layout.PER_SAMPLE
    while not wanted.start:
        needed = np.flatnonzero(passes[0].steps["sources"] & sources)
        if len(needed) or len(passes) == 1:
            passes[0].steps = passes[0].steps[needed.min(initial=len(passes[0].steps)) :]
            break
        del passes[0]
    for current in passes:
        current.steps = current.steps[::-1].copy()
    return passes[::-1]


def _pieces(items: Sequence[_Item], most: int) -> Iterator[Sequence[_Item]]:
    """As few pieces as will do, of nearly equal length."""
    count = -(-len(items) // most)
    for piece in range(count):
        yield items[len(items) * piece // count : len(items) * (piece + 1) // count]


class _PassWriter:
    def __init__(
        self, program: Program, stretch: Stretch, group: int, checked: list[Angle]
    ) -> None:
        self._basis = stretch.span.basis()
        self._pivots = sorted(stretch.span.by_pivot)
        self._changes_state = bool(stretch.layers or checked)
        outside = [1 << bit for bit in range(program.num_qubits) if 1 << bit not in self._pivots]
        self._walks = walk(self._basis) + outside
        self._steps: list[tuple[int, ...]] = []
        self._terms: list[_Term] = []
        self._add_diagonal(layout.CHECK, [self._gate_term(Gate(0, 0, angle)) for angle in checked])
        for layer in stretch.layers:
            self._add_diagonal(layout.PHASE, map(self._gate_term, layer.phases))
            for rotations in _pieces(
                [gate for gate in layer.rotations if not gate.controls], group
            ):
                self._add_rotations(layout.ROTATE, rotations)
            for gate in layer.rotations:
                if gate.controls:
                    self._add_rotations(layout.CONTROLLED, [gate])
        self._add_words(program, stretch.words)
        if stretch.has_marginals:
            self._add_marginals(program)

    def finish(self) -> Pass:
        return Pass(
            np.array(self._steps, dtype=layout.STEP),
            np.array(self._terms, dtype=layout.TERM),
            np.array(self._walks, dtype=np.int64),
            self._changes_state,
        )

    def _add(
        self,
        kind: int,
        terms: Iterable[_Term],
        flips: Sequence[int] = (),
        basis: Iterable[int] = (),
    ) -> None:
        first = len(self._terms)
        self._terms += terms
        sources = reduce(or_, (term[3] for term in self._terms[first:]), 0)
        count = len(self._terms) - first
        self._steps.append((kind, first, count, len(self._walks), *[*flips, 0, 0, 0][:3], sources))
        self._walks += walk(basis)

    def _add_diagonal(self, kind: int, terms: Iterable[_Term], flips: Sequence[int] = ()) -> None:
        for piece in _pieces(sorted(terms, key=lambda term: term[1]), layout.MAX_TERMS):
            self._add(kind, piece, flips)

    def _local_sign(self, sign: int) -> int:
        return parities(sign, self._basis)

    def _local_flip(self, flip: int) -> int:
        return parities(flip, self._pivots)

    def _gate_term(self, gate: Gate) -> _Term:
        offset, scale, slot, source = gate.angle
        turns = (scale / math.tau, offset / math.tau)
        return (gate.sign, self._local_sign(gate.sign), slot, source, *turns)

    def _selectors(self, bits: Iterable[Bit]) -> list[_Term]:
        return [(b.mask, self._local_sign(b.mask), b.inverted, layout.CONSTANT, 0, 0) for b in bits]

    def _add_rotations(self, kind: int, gates: Sequence[Gate]) -> None:
        terms = [self._gate_term(gate) for gate in gates]
        selectors = self._selectors(gates[0].controls)
        basis = null_space([term[1] for term in terms], len(self._basis))
        flips = [self._local_flip(gate.flip) for gate in gates]
        self._add(kind, terms + selectors, flips, _tagged(basis, selectors))

    def _add_words(self, program: Program, indices: list[int]) -> None:
        groups: dict[tuple[int, int], list[_Term]] = {}
        for index in indices:
            flip, sign, factor = program.words[index]
            term = (sign, self._local_sign(sign), index, layout.CONSTANT, factor, 0.0)
            groups.setdefault((self._local_flip(flip), parity(flip & sign)), []).append(term)
        for flips, terms in groups.items():
            self._add_diagonal(layout.WORDS, terms, flips)

    def _add_marginals(self, program: Program) -> None:
        slot = len(program.words)
        for marginal in program.marginals:
            selectors = self._selectors(reversed(marginal))
            constant = null_space([term[1] for term in selectors], len(self._basis))
            pivots = Span(constant).by_pivot
            varying = [1 << bit for bit in range(len(self._basis)) if 1 << bit not in pivots]
            flips = (slot, len(constant))
            self._add(layout.MARGINAL, selectors, flips, _tagged(constant + varying, selectors))
            slot += 1 << len(marginal)


def _tagged(basis: list[int], selectors: list[_Term]) -> list[int]:
    masks = [term[1] for term in selectors]
    return [vector | parities(vector, masks) << 32 for vector in basis]
