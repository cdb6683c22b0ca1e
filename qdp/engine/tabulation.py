"""Compiling a Program's Formulas. One launch tabulates them before the passes, and one more takes
the gradients by those tables back to the operands.

A *column* is a list of Angles that read the same operands. To the passes, it is an operand.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qdp.backends.executable import Array, Chunk, real_of
from qdp.backends.formulas import NODE, PLAIN, PRODUCT, READ, FormulaTable
from qdp.backends.plan import NO_TABLE, PER_SAMPLE, SHARED
from qdp.backends.writer import BaseWriter as Writer
from qdp.engine.formulas import (
    ONE,
    ZERO,
    add,
    bare,
    formula,
    formulas_in,
    gradients,
    products_of,
    tangents,
)
from qdp.engine.planning.tables import Places, Wanted
from qdp.engine.program import Angle, Gate, Phase, Pick, Program, Rotation, Twist, operands_in

# Operands that stand for the kernel's third and fourth source: the gradients by the two tables.
_GRADIENTS = {SHARED: -2, PER_SAMPLE: -1}
_CHUNK_BYTES = 1 << 26

Column = list[Angle]
_Pair = Sequence[Array | None]  # The shared one, and the one with a row for each sample.


def table_of(angles: Sequence[Angle], sources: Places) -> FormulaTable:
    sources = (*sources, (3, 0), (4, 0))  # Those of _GRADIENTS.
    angles = [a if a[:2] == (0, 1) else formula(PLAIN, products_of(a)) for a in angles]
    items = formulas_in(angles)
    factors = (factor for item in items for _, *pair in item.products for factor in pair)
    reads = list(dict.fromkeys(a for a in (*angles, *factors) if isinstance(a.operand, int)))
    # The CPU then foresees the kernel's branches.
    items.sort(key=lambda item: (item.level, item.function, len(item.products)))
    in_order = ONE, *reads, *(Angle(0.0, 1.0, 0, item) for item in items)
    registers = {angle: number for number, angle in enumerate(in_order)}
    nodes, products, levels = [], list[Any](), [0]
    for read in reads:
        table, start = sources[read.operand]
        nodes.append((READ + table - 1, start + read.slot, 0, 0.0))
    for item in items:
        levels += [len(nodes)] * (item.level + 1 - len(levels))
        first = len(products)
        products += ((registers[a], registers[b], weight) for weight, a, b in item.products)
        nodes.append((item.function, first, len(products), item.exponent))
    return FormulaTable(
        np.array(nodes, NODE),
        np.array(products, PRODUCT),
        np.array([*levels, len(nodes)], np.int32),
        np.array([registers[angle] for angle in angles], np.int32),
    )


def _with_columns(program: Program) -> tuple[Program, list[Column]]:
    """The same on operands that are columns, with no derivative taken."""
    columns: dict[frozenset[int], tuple[int, dict[Angle, int]]] = {}

    def moved(angle: Angle) -> Angle:
        if not angle.operand:
            return angle
        number, slots = columns.setdefault(angle.operands, (len(columns) + 1, {}))
        return Angle(angle.offset, angle.scale, slots.setdefault(bare(angle), len(slots)), number)

    def gate(old: Gate) -> Gate:
        if isinstance(old, Phase | Rotation):
            return replace(old, angle=moved(old.angle))
        if isinstance(old, Twist | Pick):
            return old
        return replace(old, angles=tuple(map(moved, old.angles)))

    gates, checked = tuple(map(gate, program.gates)), tuple(map(moved, program.checked))
    plain = replace(program, gates=gates, checked=checked, order=0, tangents=(), cache={})
    return plain, [list(slots) for _, slots in columns.values()]


def _laid_out(columns: Sequence[Column], kinds: Iterable[int]) -> tuple[Places, dict[int, Column]]:
    """Each column's place as an operand, and the contents of the two tables."""
    places, tables = [(NO_TABLE, 0)], {SHARED: Column(), PER_SAMPLE: Column()}
    for column, kind in zip(columns, kinds, strict=True):
        places.append((kind, len(tables[kind]) if kind else 0))
        if kind:
            tables[kind] += column
    return tuple(places), tables


def tabulation(
    program: Program, sources: Places, wanted: Wanted | None = None, widths: Any = (0, 0)
) -> "Untabulated":
    """`widths` are those of the two tables of the operands' gradients."""
    if not program.has_formulas:
        return Untabulated(program, sources, wanted)
    key = sources, wanted, widths, program.order, program.tangents, program.preparation
    if key not in program.cache:
        program.cache[key] = _Tabulated(program, sources, wanted, widths)
    found: Untabulated = program.cache[key]
    return found


class Untabulated:
    """What the passes see of a Program that has no Formula: the Program as it is."""

    most_rows = sys.maxsize  # In one chunk.

    def __init__(self, program: Program, sources: Places, wanted: Wanted | None) -> None:
        self.program, self.sources, self.wanted = program, sources, wanted

    def tabulate(self, writer: Writer, chunk: Chunk, values: Array | None = None) -> Chunk:
        """The chunk as the passes take it. The per-sample table may be given a place."""
        return chunk

    def room(self, writer: Writer, chunk: Chunk, out: _Pair) -> _Pair:
        """Where the passes leave the gradients by their two tables."""
        return out

    def pull(self, writer: Writer, chunk: Chunk, given: _Pair, out: _Pair, is_last: bool) -> None:
        """From those gradients to the ones by the shared and the per-sample operands."""


class _Tabulated(Untabulated):
    def __init__(
        self, program: Program, sources: Places, wanted: Wanted | None, widths: tuple[int, int]
    ) -> None:
        if "columns" not in program.cache:
            program.cache["columns"] = _with_columns(program)
        plain, columns = program.cache["columns"]
        self.program = replace(plain, preparation=program.preparation)
        columns, computed = list(columns), list(program.computed)
        for directions in program.directions:
            changing = [n for n, c in enumerate(columns, 1) if operands_in(c) & directions.keys()]
            numbers = {old: new for new, old in enumerate(changing, len(columns) + 1)}
            columns += [tangents(columns[number - 1], directions) for number in changing]
            self.program = self.program.derivative(numbers, program.preparation)
            computed = tangents(computed, directions)
        columns += [computed] * bool(computed)
        reads = list(map(operands_in, columns))
        kinds = [max((sources[n][0] for n in each), default=SHARED) for each in reads]
        kinds[-1] = PER_SAMPLE if computed else kinds[-1]
        self.sources, tables = _laid_out(columns, kinds)
        self._tables = {kind: table_of(angles, sources) for kind, angles in tables.items()}
        self.wanted = wanted
        self.most_rows = 1 + _CHUNK_BYTES // (8 + 16 * len(tables[PER_SAMPLE]) + 8 * widths[0])
        if wanted is not None:
            sinks = [max((wanted.sinks[n][0] for n in each), default=NO_TABLE) for each in reads]
            kinds = [sink and max(sink, kind) for sink, kind in zip(sinks, kinds, strict=True)]
            kinds[-1] = PER_SAMPLE if computed else kinds[-1]
            places, tables = _laid_out(columns, kinds)
            self.wanted = wanted._replace(sinks=places)
            self._widths = {kind: len(angles) for kind, angles in tables.items()}
            self._pulls = _pulls(tables, sources, wanted.sinks, widths)

    def tabulate(self, writer: Writer, chunk: Chunk, values: Array | None = None) -> Chunk:
        real, given = real_of(chunk.dtype), (chunk.shared, chunk.per_sample, None, None)
        shared, own = self._tables[SHARED], self._tables[PER_SAMPLE]
        first = writer.work("shared formulas", real, (1, len(shared.results)))
        second = values or writer.work("own formulas", real, (chunk.size, len(own.results)))
        for table, out in (shared, first), (own, second):
            if len(table.results) and (table is own or not chunk.first_row):
                writer.evaluate(table, given, out, None)
        return chunk._replace(shared=first, per_sample=second)

    def room(self, writer: Writer, chunk: Chunk, out: _Pair) -> _Pair:
        shapes = (1, self._widths[SHARED]), (chunk.size, self._widths[PER_SAMPLE])
        return [
            writer.work(f"by formulas {n}", real_of(chunk.dtype), shape) if shape[1] else None
            for n, shape in enumerate(shapes)
        ]

    def pull(self, writer: Writer, chunk: Chunk, given: _Pair, out: _Pair, is_last: bool) -> None:
        (own, count, shared), real = self._pulls, real_of(chunk.dtype)
        sums = writer.work("formula sums", real, (1, count))
        if len(own.results):
            parts = writer.work("formula parts", float, (chunk.size, count))
            rows = out[1] or sums._replace(shape=(chunk.size, 0))
            writer.evaluate(own, (chunk.shared, chunk.per_sample, None, given[1]), rows, parts)
            if count:
                writer.add_up(parts, sums, chunk.first_row > 0)
        if is_last and out[0] and len(shared.results):
            writer.evaluate(shared, (chunk.shared, None, given[0], sums), out[0], None)


def _pulls(
    tables: dict[int, Column], sources: Places, sinks: Places, widths: tuple[int, int]
) -> tuple[FormulaTable, int, FormulaTable]:
    """The formulas of each sample's gradients, which end with `count` that are to be summed over
    the samples; that count; and the formulas of the shared gradients, which read those sums."""
    wanted, found = {n for n, (kind, _) in enumerate(sinks) if kind}, {}
    for kind, angles in tables.items():
        pairs = [(angle, Angle(0.0, 1.0, n, _GRADIENTS[kind])) for n, angle in enumerate(angles)]
        found[kind] = gradients(pairs, wanted)
    results = {SHARED: [ZERO] * widths[0], PER_SAMPLE: [ZERO] * widths[1]}
    to_sum = Column()
    for kind, by_parameter in found.items():
        for parameter, gradient in by_parameter.items():
            sink, start = sinks[parameter.operand]
            if sink != kind:
                to_sum.append(gradient)
                gradient = Angle(0.0, 1.0, len(to_sum) - 1, _GRADIENTS[PER_SAMPLE])
            place = start + parameter.slot
            results[sink][place] = add(results[sink][place], gradient)
    own = table_of(results[PER_SAMPLE] + to_sum, sources)
    return own, len(to_sum), table_of(results[SHARED], sources)
