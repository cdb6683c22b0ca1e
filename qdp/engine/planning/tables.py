"""Writing one pass of a Program out as the tables that kernels interpret (see backends/plan.py)."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from qdp.backends import plan as layout
from qdp.backends.plan import NO_TABLE, PER_SAMPLE, Geometry, Pass, Step, Term
from qdp.engine.planning.bits import Span, null_space, parities, parity, walk
from qdp.engine.planning.schedule import Stretch
from qdp.engine.program import Angle, Bit, Dense, Phase, Program, Rotation

_Item = TypeVar("_Item")
# For each operand, its table and its first slot there.
Places = tuple[tuple[int, int], ...]


class Wanted(NamedTuple):
    """What a backward plan must find: `sinks` says where each operand's gradient goes, and
    `start` whether the prepared state's is needed."""

    sinks: Places
    start: bool
    undoes_matrices: bool = True  # Whether all of them may be taken to be unitary.


def _pieces(items: Sequence[_Item], most: int) -> Iterator[Sequence[_Item]]:
    """As few pieces as will do, of nearly equal length."""
    count = -(-len(items) // most)
    for piece in range(count):
        yield items[len(items) * piece // count : len(items) * (piece + 1) // count]


class PassWriter:
    def __init__(
        self,
        program: Program,
        sources: Places,
        geometry: Geometry,
        wanted: Wanted | None,
        stretch: Stretch,
    ) -> None:
        self._program, self._sources, self._wanted = program, sources, wanted
        self._geometry, self._stretch = geometry, stretch
        on_top = [1 << bit for bit in range(program.num_qubits, program.state_qubits)]
        self._basis = stretch.span.basis() + on_top
        self._pivots = sorted(stretch.span.by_pivot) + on_top
        # Then a place within the block is the amplitude's own index.
        self._is_whole = len(stretch.span) == program.num_qubits
        self._all_raised = self._local_flip(sum(on_top))
        self._tangents: dict[int | None, list[tuple[int, int]]] = {}
        for operand, of, raised in program.tangents:
            self._tangents.setdefault(of, []).append((operand, raised << len(stretch.span)))
        outside = [1 << bit for bit in range(program.num_qubits) if 1 << bit not in self._pivots]
        self._walks = walk(self._basis) + outside
        self._steps: list[Step] = []
        self._terms: list[Term] = []

    def write(self, checked: Sequence[Angle] = (), leg: int = 0, from_zero: bool = False) -> Pass:
        """`from_zero` says that the pass starts from |0…0⟩."""
        # Where amplitudes may be other than zero, for as long as that is not everywhere.
        reached = Span() if from_zero else None
        self._add_diagonal(layout.CHECK, [self._term(0, angle) for angle in checked])
        for layer in self._stretch.layers:
            self._add_phases([gate for gate in layer.phases if not gate.controls])
            for phase in layer.phases:
                if phase.controls:
                    self._add_phases([phase])
            plain = [g for g in layer.movers if isinstance(g, Rotation) and not g.controls]
            for rotations in self._trips(plain):
                self._add_rotations(layout.ROTATE, rotations, reached)
                reached = self._widened(reached, rotations)
            reached = self._widened(reached, layer.movers)
            for gate in layer.movers:
                if isinstance(gate, Dense):
                    self._add_matrix(gate, is_restored=False)
                    continue
                if not isinstance(gate, Rotation):
                    raise TypeError(f"only a real Program can have a {type(gate).__name__}.")
                if gate.controls:
                    self._add_rotations(layout.CONTROLLED, [gate])
                self._add_shears([gate])
        if self._stretch.closing:
            self._add_matrix(self._stretch.closing, is_restored=True)
        self._add_words()
        if self._stretch.has_marginals:
            self._add_marginals()
        return self._pass(bool(self._stretch.layers or checked), leg)

    def _pass(self, changes_state: bool, leg: int) -> Pass:
        return Pass(
            np.array(self._steps, dtype=layout.STEP),
            np.array(self._terms, dtype=layout.TERM),
            np.array(self._walks, dtype=np.int64),
            changes_state,
            leg,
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
        self._walks += walk([v | parities(v, masks) << 32 for v in basis] if masks else basis)

    def _add_diagonal(self, kind: int, terms: Iterable[Term], **fields: Any) -> None:
        for piece in _pieces(sorted(terms, key=lambda term: term.local), layout.MAX_TERMS):
            self._add(kind, piece, **fields)

    def _controlled_by(self, controls: Sequence[Bit]) -> dict[str, Any]:
        """The fields of a diagonal step with these selectors."""
        every_place = [1 << bit for bit in range(len(self._basis) if controls else 0)]
        return {"selectors": self._selectors(controls), "basis": every_place}

    def _local_sign(self, sign: int) -> int:
        return sign if self._is_whole else sign and parities(sign, self._basis)

    def _local_flip(self, flip: int) -> int:
        return flip if self._is_whole else parities(flip, self._pivots)

    def _term(self, sign: int, angle: Angle, has_sink: bool = True) -> Term:
        offset, scale, slot, operand = angle
        source = sink = NO_TABLE, 0
        if operand is not None:
            source = self._sources[operand]
            sink = self._wanted.sinks[operand] if self._wanted and has_sink else sink
        places = source[0], source[1] + slot, sink[0], sink[1] + slot
        in_turns = scale / math.tau, offset / math.tau
        return Term(sign, self._local_sign(sign), *places, 0, 0, *in_turns)

    def _selectors(self, bits: Iterable[Bit]) -> list[Term]:
        return [Term(bit.mask, self._local_sign(bit.mask), inverted=bit.inverted) for bit in bits]

    def _add_phases(self, gates: Sequence[Phase]) -> None:
        """The gates share their controls."""
        if gates:
            terms = (self._term(gate.sign, gate.angle) for gate in gates)
            self._add_diagonal(layout.PHASE, terms, **self._controlled_by(gates[0].controls))
            self._add_shears(gates)

    def _trips(self, gates: Sequence[Rotation]) -> list[list[Rotation]]:
        """Commuting rotations, in groups whose amplitudes spread over the cache's sets."""
        geometry = self._geometry
        pieces, low = list(map(list, _pieces(gates, geometry.group))), (1 << geometry.set_bits) - 1
        if len(pieces) < 2 or not 0 < geometry.set_bits < len(self._basis):
            return pieces
        trips, sets, rest = [list[Rotation]() for _ in pieces], [Span() for _ in pieces], []
        for gate in gates:
            move = self._local_flip(gate.flip) & low
            free = (n for n, piece in enumerate(pieces) if len(trips[n]) < len(piece))
            spread = [n for n in free if sets[n].remainder(move)]
            if not spread:
                rest.append(gate)
                continue
            chosen = min(spread, key=lambda n: len(trips[n]) - len(pieces[n]))
            trips[chosen].append(gate)
            sets[chosen].add(move)
        for trip, piece in zip(trips, pieces, strict=True):
            trip += [rest.pop() for _ in piece[len(trip) :]]
        return trips

    def _widened(self, reached: Span | None, gates: Iterable[Any]) -> Span | None:
        if reached is None:
            return None
        flips = (self._local_flip(flip) for gate in gates for flip in gate.flips)
        wider = Span([*reached.basis(), *flips])
        return wider if len(wider) < len(self._basis) else None

    def _add_rotations(
        self, kind: int, gates: Sequence[Rotation], reached: Span | None = None
    ) -> None:
        terms = [self._term(gate.sign, gate.angle) for gate in gates]
        basis = null_space([term.local for term in terms], len(self._basis))
        flips = {f"flip{index}": self._local_flip(gate.flip) for index, gate in enumerate(gates)}
        if reached is not None:
            # The walk goes first through those of its places that lead to a reached amplitude.
            near = Span()
            for place in reached.basis():
                for term, flip in zip(terms, flips.values(), strict=True):
                    place ^= flip * parity(place & term.local)
                near.add(place)
            first = near.basis()
            rest = [vector for vector in basis if near.remainder(vector) and near.add(vector)]
            basis, flips["run_bits"] = first + rest, len(rest)
        self._add(kind, terms, self._selectors(gates[0].controls), basis, **flips)

    def _add_shears(self, gates: Sequence[Phase | Rotation]) -> None:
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
                **self._controlled_by(gates[0].controls),
                flip0=self._local_flip(sum(gates[0].flips)) | raised,
                raised=raised,
                is_imaginary=isinstance(gates[0], Phase),
            )

    def _add_matrix(self, gate: Dense, is_restored: bool) -> None:
        """By the product rule, each part of the state gets the matrix, and then each derivative of
        the matrix times a lower part. So the highest part goes first."""
        changes: dict[int, list[Angle]] = {}
        for index, angle in enumerate(gate.angles if self._tangents else ()):
            for operand, raised in self._tangents.get(angle.operand, ()):
                entries = changes.setdefault(raised, [Angle()] * len(gate.angles))
                entries[index] = angle._replace(offset=0.0, operand=operand)
        wires, lowest = self._selectors(reversed(gate.wires)), len(self._stretch.span)
        basis = null_space([wire.local for wire in wires], len(self._basis))
        fields = {f"flip{t}": self._local_flip(flip) for t, flip in enumerate(gate.flips[::-1])}
        fields |= {"wires": len(wires), "is_restored": is_restored}
        on_top = list(enumerate(self._pivots))[lowest:] if changes else []
        for part in reversed(range(0, 1 << lowest + len(on_top), 1 << lowest)):
            for raised, angles in ((0, gate.angles), *changes.items()):
                if raised & part == raised:
                    source = [Bit(mask, (part ^ raised) >> bit & 1) for bit, mask in on_top]
                    selectors = self._selectors([*gate.controls, *source])
                    terms = [self._term(0, angle) for angle in angles]
                    self._add(layout.DENSE, terms, selectors, basis, raised=raised, **fields)
                    self._terms += wires

    def _add_words(self) -> None:
        groups, outputs = dict[tuple[int, int], list[Term]](), self._program.word_outputs
        for index in self._stretch.words:
            (flip, sign, factor, _), output = self._program.words[index], outputs[index]
            term = Term(sign, self._local_sign(sign), output=output, scale=factor)
            groups.setdefault((self._local_flip(flip), parity(flip & sign)), []).append(term)
        # By the product rule, the derivative of ⟨ψ|O|ψ⟩ pairs each part of ψ with its complement.
        for (flip, is_odd), terms in groups.items():
            flip |= self._all_raised
            self._add_diagonal(layout.WORDS, terms, flip0=flip, is_imaginary=is_odd)

    def _add_marginals(self) -> None:
        output = len(set(self._program.word_outputs))
        for marginal in self._program.marginals:
            selectors = self._selectors(reversed(marginal))
            constant = null_space([term.local for term in selectors], len(self._basis))
            pivots = Span(constant).by_pivot
            varying = [1 << bit for bit in range(len(self._basis)) if 1 << bit not in pivots]
            fields = {"flip0": self._all_raised, "first_output": output, "run_bits": len(constant)}
            self._add(layout.MARGINAL, (), selectors, constant + varying, **fields)
            output += 1 << len(marginal)
