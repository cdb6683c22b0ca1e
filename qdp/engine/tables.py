"""Writing a Program out as the tables that kernels interpret (see backends/plan.py)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from qdp.backends import plan as layout
from qdp.backends.plan import NO_TABLE, PER_SAMPLE, Geometry, Pass, Plan, Step, Term
from qdp.engine.bits import Span, null_space, parities, parity, walk
from qdp.engine.fusion import dropped_angles, fuse
from qdp.engine.program import Angle, Bit, Gate, Phase, Program
from qdp.engine.schedule import Stretch, schedule

_Item = TypeVar("_Item")
# For each operand, its table and its first slot there.
Places = tuple[tuple[int, int], ...]


class Wanted(NamedTuple):
    """Where each operand's gradient goes, and whether that of the prepared state is needed."""

    sinks: Places
    start: bool


def plan_for(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None = None
) -> Plan:
    """The forward plan, or the backward plan for the `wanted` gradients."""
    key = (geometry, sources, wanted, program.order, program.tangents, program.preparation)
    if key not in program.cache:
        program.cache[key] = _make_plan(program, geometry, sources, wanted)
    plan: Plan = program.cache[key]
    return plan


def _make_plan(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None
) -> Plan:
    # The qubits of the derivatives are in every block, and the gates get what is left.
    bits = program.num_qubits
    if program.state_qubits > geometry.whole_bits:
        bits = min(bits, max(geometry.block_bits - program.order, layout.MIN_QUBITS + 1))
    if (key := (bits, geometry.line_bits)) not in program.cache:
        layers = fuse(program)
        program.cache[key] = schedule(program, layers, *key), dropped_angles(program, layers)
    stretches, dropped = program.cache[key]
    group = geometry.forward_group if wanted is None else geometry.backward_group
    passes = [
        _PassWriter(program, stretch, sources, wanted).write(group, [] if index else dropped)
        for index, stretch in enumerate(stretches)
    ]
    if wanted is not None:
        passes = _reversed(passes, wanted)
    bits += program.order
    return Plan(program.state_qubits, bits, program.preparation, program.outputs, passes)


def _reversed(passes: list[Pass], wanted: Wanted) -> list[Pass]:
    """The passes in reverse, down to the first step that a wanted gradient depends on."""
    while not wanted.start:
        needed = np.flatnonzero(passes[0].steps["has_sinks"])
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
        self, program: Program, stretch: Stretch, sources: Places, wanted: Wanted | None
    ) -> None:
        self._program, self._stretch, self._sources, self._wanted = (
            program,
            stretch,
            sources,
            wanted,
        )
        on_top = [1 << bit for bit in range(program.num_qubits, program.state_qubits)]
        self._basis = stretch.span.basis() + on_top
        self._pivots = sorted(stretch.span.by_pivot) + on_top
        self._all_raised = self._local_flip(sum(on_top))
        self._tangents: dict[int | None, list[tuple[int, int]]] = {}
        for operand, of, raised in program.tangents:
            self._tangents.setdefault(of, []).append((operand, raised << len(stretch.span)))
        outside = [1 << bit for bit in range(program.num_qubits) if 1 << bit not in self._pivots]
        self._walks = walk(self._basis) + outside
        self._steps: list[Step] = []
        self._terms: list[Term] = []

    def write(self, group: int, dropped: list[Angle]) -> Pass:
        checked = [] if self._wanted else dropped
        self._add_diagonal(layout.CHECK, [self._term(0, angle) for angle in checked])
        for layer in self._stretch.layers:
            self._add_diagonal(layout.PHASE, (self._term(g.sign, g.angle) for g in layer.phases))
            self._add_shears(layer.phases)
            plain = [gate for gate in layer.rotations if not gate.controls]
            for rotations in _pieces(plain, group):
                self._add_rotations(layout.ROTATE, rotations)
            for gate in layer.rotations:
                if gate.controls:
                    self._add_rotations(layout.CONTROLLED, [gate])
                self._add_shears([gate])
        self._add_words()
        if self._stretch.has_marginals:
            self._add_marginals()
        return Pass(
            np.array(self._steps, dtype=layout.STEP),
            np.array(self._terms, dtype=layout.TERM),
            np.array(self._walks, dtype=np.int64),
            bool(self._stretch.layers or checked),
        )

    def _add(
        self,
        kind: int,
        terms: Sequence[Term],
        selectors: Sequence[Term] = (),
        basis: Iterable[int] = (),
        **fields: int,
    ) -> None:
        fields["is_per_sample"] = any(term.source == PER_SAMPLE for term in terms)
        fields["has_sinks"] = any(term.sink for term in terms)
        places = len(self._terms), len(terms), len(selectors), len(self._walks)
        self._steps.append(Step(kind, *places, **fields))
        self._terms += [*terms, *selectors]
        masks = [selector.local for selector in selectors]
        self._walks += walk(vector | parities(vector, masks) << 32 for vector in basis)

    def _add_diagonal(self, kind: int, terms: Iterable[Term], **fields: Any) -> None:
        for piece in _pieces(sorted(terms, key=lambda term: term.local), layout.MAX_TERMS):
            self._add(kind, piece, **fields)

    def _local_sign(self, sign: int) -> int:
        return parities(sign, self._basis)

    def _local_flip(self, flip: int) -> int:
        return parities(flip, self._pivots)

    def _term(self, sign: int, angle: Angle) -> Term:
        offset, scale, slot, operand = angle
        source = sink = NO_TABLE, 0
        if operand is not None:
            source = self._sources[operand]
            sink = self._wanted.sinks[operand] if self._wanted else sink
        places = source[0], source[1] + slot, sink[0], sink[1] + slot
        return Term(
            sign, self._local_sign(sign), *places, 0, 0, scale / math.tau, offset / math.tau
        )

    def _selectors(self, bits: Iterable[Bit]) -> list[Term]:
        return [Term(bit.mask, self._local_sign(bit.mask), inverted=bit.inverted) for bit in bits]

    def _add_rotations(self, kind: int, gates: Sequence[Gate]) -> None:
        terms = [self._term(gate.sign, gate.angle) for gate in gates]
        basis = null_space([term.local for term in terms], len(self._basis))
        flips = {f"flip{index}": self._local_flip(gate.flip) for index, gate in enumerate(gates)}
        self._add(kind, terms, self._selectors(gates[0].controls), basis, **flips)

    def _add_shears(self, gates: Sequence[Gate]) -> None:
        """exp(θG) adds θ′Gψ to the derivative of ψ. The gates share their flip and controls."""
        groups: dict[int, list[Term]] = {}
        for gate in gates if self._tangents else ():
            for operand, raised in self._tangents.get(gate.angle.operand, ()):
                angle = gate.angle._replace(offset=0.0, operand=operand)
                groups.setdefault(raised, []).append(self._term(gate.sign, angle))
        for raised, terms in groups.items():
            self._add_diagonal(
                layout.SHEAR,
                terms,
                selectors=self._selectors(gates[0].controls),
                flip0=self._local_flip(gates[0].flip) | raised,
                raised=raised,
                is_imaginary=isinstance(gates[0], Phase),
            )

    def _add_words(self) -> None:
        groups: dict[tuple[int, int], list[Term]] = {}
        for index in self._stretch.words:
            flip, sign, factor = self._program.words[index]
            term = Term(sign, self._local_sign(sign), output=index, scale=factor)
            groups.setdefault((self._local_flip(flip), parity(flip & sign)), []).append(term)
        # By the product rule, the derivative of ⟨ψ|O|ψ⟩ pairs each part of ψ with its complement.
        for (flip, is_odd), terms in groups.items():
            self._add_diagonal(
                layout.WORDS, terms, flip0=flip | self._all_raised, is_imaginary=is_odd
            )

    def _add_marginals(self) -> None:
        output = len(self._program.words)
        for marginal in self._program.marginals:
            selectors = self._selectors(reversed(marginal))
            constant = null_space([term.local for term in selectors], len(self._basis))
            pivots = Span(constant).by_pivot
            varying = [1 << bit for bit in range(len(self._basis)) if 1 << bit not in pivots]
            fields = {"flip0": self._all_raised, "first_output": output, "run_bits": len(constant)}
            self._add(layout.MARGINAL, (), selectors, constant + varying, **fields)
            output += 1 << len(marginal)
