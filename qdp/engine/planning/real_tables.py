"""Writing one pass of a real Program out as tables (see backends/plan.py)."""

from bisect import bisect_left
from collections.abc import Sequence

from qdp.backends import plan as layout
from qdp.backends.plan import Pass, Term
from qdp.engine.planning.bits import combinations
from qdp.engine.planning.tables import PassWriter, Wanted
from qdp.engine.program import Angle, Gate, Pick, Program, Sparse, Twist


def has_sinks(program: Program, wanted: Wanted, gate: Gate) -> bool:
    """Whether a wanted gradient needs the state that `gate` meets."""
    operands = {angle.operand for angle in gate.angles if angle.operand}
    operands |= {tangent.operand for tangent in program.tangents if tangent.of in operands}
    return any(wanted.sinks[operand][0] for operand in operands)


class RealPassWriter(PassWriter):
    def write(self, checked: Sequence[Angle] = (), leg: int = 0, from_zero: bool = False) -> Pass:
        """A backward pass is reversed later, so the replays that begin it are written last."""
        gates, wanted = [g for layer in self._stretch.layers for g in layer.movers], self._wanted
        needing = [n for n, g in enumerate(gates) if wanted and has_sinks(self._program, wanted, g)]
        # The replays stop before the last gate that needs its state, which is then at hand.
        kept = {index: number for number, index in enumerate(needing[:-1], start=1)}
        end = max((n for n, gate in enumerate(gates, 1) if not isinstance(gate, Pick)), default=0)
        for index, gate in enumerate(gates[:end]):
            self._add_gate(gate, wanted is not None, kept=kept.get(index, 0))
        # After the last change, since a gate with an empty row would turn NaN into 0.
        self._add_diagonal(layout.CHECK, [self._term(0, angle) for angle in checked])
        for gate in gates[end:]:
            self._add_gate(gate, wanted is not None)
        for index in reversed(range(max(needing, default=0))):
            if not isinstance(gates[index], Pick):
                self._add_gate(gates[index], False, kept=kept.get(index, 0), is_replay=True)
        current = self._pass(bool(end or checked) and wanted is None, leg)
        current.reads_state = wanted is None or bool(needing)
        return current

    def _local_real(self, index: int) -> int:
        return self._local_flip(index >> 1) << 1 | index & 1

    def _add_gate(self, gate: Gate, is_backward: bool, **fields: int) -> None:
        if isinstance(gate, Twist):
            self._add(layout.TWIST, (), (), (), run_bits=gate.half, **fields)
        elif isinstance(gate, Sparse):
            self._add_sparse(gate, is_backward, **fields)
        elif isinstance(gate, Pick):
            self._add_pick(gate)
        else:
            raise TypeError(f"a real Program cannot have a {type(gate).__name__}.")

    def _add_sparse(self, gate: Sparse, is_backward: bool, **fields: int) -> None:
        bits, entries = self._with_derivatives(gate)
        if is_backward:
            entries = [(column, row, angle) for row, column, angle in entries]
        entries.sort(key=lambda entry: entry[:2])
        terms = [
            self._term(0, angle, is_backward)._replace(local=column) for _, column, angle in entries
        ]
        others = [1 << bit for bit in range(len(self._basis) + 1) if 1 << bit not in bits]
        self._add(layout.SPARSE, terms, (), others, run_bits=len(bits), **fields)
        corners, rows = combinations(bits), [row for row, *_ in entries]
        self._walks += corners + [bisect_left(rows, row) for row in range(len(corners) + 1)]

    def _with_derivatives(self, gate: Sparse) -> tuple[list[int], list[tuple[int, int, Angle]]]:
        """The bits within a block, lowest first, and the entries. By the product rule, each part of
        the state gets the matrix, and each derivative of the matrix times a lower part."""
        bits, program = [self._local_real(bit) for bit in reversed(gate.bits)], self._program
        plain = [(*place, angle) for place, angle in zip(gate.places, gate.angles, strict=True)]
        changes = [
            (raised, row, column, angle._replace(offset=0.0, operand=operand))
            for operand, of, raised in program.tangents
            for row, column, angle in plain
            if angle.operand == of
        ]
        if not changes:
            return bits, plain
        entries = [
            (row | part << len(bits), column | (part ^ raised) << len(bits), angle)
            for part in range(1 << program.order)
            for raised, row, column, angle in (*((0, *entry) for entry in plain), *changes)
            if raised & part == raised
        ]
        return bits + [2 << len(self._stretch.span) + n for n in range(program.order)], entries

    def _add_pick(self, gate: Pick) -> None:
        within = sum(self._pivots)
        terms = [
            Term(index >> 1 & ~within, self._local_real(index) | self._all_raised << 1, output=n)
            for n, index in enumerate(gate.reals, gate.first)
        ]
        self._add(layout.PICK, terms)
