"""Estimates from shots, and their derivatives by parameter shift.

Each shifted circuit is one more row of a batch, with draws of its own. So a gradient has the mean
and the spread that hardware would give it, and its own derivatives come in the same way.

The rows are (variants, samples). Most shifts make more samples. One makes a *variant* of the whole
batch where that saves work: if the batch shares an observable that the shift changes, or if the
shift changes nothing.

A shifted state or matrix changes the norm, and so does postselection. Shots are then drawn from the
normalised state, and their estimates are multiplied by the norm's square.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from qdp.backends.executable import Result, real_of
from qdp.circuits.circuit import Circuit
from qdp.circuits.settings import Settings
from qdp.circuits.shots.shift_rules import MATRIX, Uses
from qdp.circuits.sources import Arguments
from qdp.engine.draws import Draws, draw_of
from qdp.engine.framework import Arrays
from qdp.engine.identity import Identity

# What the shifted copies of a batch that run at once may hold.
_CHUNK_BYTES = 1 << 25
# What a shift adds: samples, variants, or variants whose probabilities are those of the batch.
_SAMPLES, _VARIANTS, _REPEATS = range(3)


class Model(NamedTuple):
    """What an Estimator runs. Its arrays are, in order:

    - a table of shape (1 or batch, uses) for each of `uses`. First come the angles; then the real
      and imaginary parts of the `matrices`; and last the states of the starts.
    - the circuit's own arrays, with None for each that a table holds.
    - the key for the draws.
    """

    uses: list[Uses]
    matrices: dict[int, tuple[int, ...]]  # Each one's shape, by its place among the arrays.
    starts: list[bool]  # For each, whether its states have imaginary parts.
    draws: Draws
    numbers: Any  # For its tallies of VALUES, or None.
    settings: Settings
    # From a batch size, which tables differ by sample, and whether to check them.
    circuit: Callable[..., Circuit]


class Estimator(Identity):
    def __init__(
        self,
        model: Model,
        size: int,
        is_per_sample: tuple[bool, ...],
        validate: bool = False,
        variants: int = 1,
        varied: frozenset[int] = frozenset(),
    ) -> None:
        """`is_per_sample` is for every array but the key. The `varied` tables have a row for each
        variant."""
        self._model, self._size, self._is_per_sample = model, size, is_per_sample
        self._variants, self._varied, self._rows = variants, varied, variants * size
        self._circuit = model.circuit(size, is_per_sample, validate)
        if varied:
            self._circuit = self._circuit.in_variants(variants, frozenset(n + 1 for n in varied))
        self.xp, self._width = self._circuit.xp, model.draws.width
        self.has_amplitudes, self._validate = self._circuit.has_amplitudes, validate
        self._shifts: dict[tuple[int, ...], _Shifts] = {}

    def probabilities(self, arrays: Arrays) -> Any:
        """The exact probabilities, cut off from any derivative."""
        xp, model, count = self.xp, self._model, len(self._model.uses)
        arrays = [xp.detach(array) if xp.owns(array) else array for array in arrays[:-1]]
        tables, whole = arrays[:count], arrays[count:]
        for place, is_complex in enumerate(model.starts, first := count - len(model.starts)):
            rows = xp.as_complex(tables[place]) if is_complex else tables[place]
            whole.append(rows if self._is_per_sample[place] else rows[0])
        del tables[first:]
        for place, shape in reversed(model.matrices.items()):
            rows = xp.as_complex(tables.pop())
            batch = (len(rows),) if self._is_per_sample[len(tables)] else ()
            whole[place] = rows.reshape((*batch, *shape))
        arguments = Arguments(tables, None, whole)
        values, states = self._circuit.evolve(arguments)
        parts = [reading(values, states, arguments) for reading in self._circuit.readings]
        found = parts[0] if len(parts) == 1 else xp.concatenate(parts, -1)
        return found if self._varied else xp.repeated(found, self._variants)

    def drawn(self, probabilities: Any, key: Any, draws: Draws) -> Any:
        draw = draw_of(draws, (self._rows,), self.results[0].dtype, self._validate)
        return self.xp.apply(draw, (probabilities, key, self._model.numbers))[0]

    def __call__(self, arrays: Arrays) -> Any:
        """The estimates (rows, the draws' columns), with their derivatives."""
        values = self.drawn(self.probabilities(arrays), arrays[-1], self._model.draws)
        return self.xp.apply(self, (values, *arrays))[0]

    @property
    def results(self) -> tuple[Result]:
        return (Result((self._rows, self._width), real_of(self.xp.widest_dtype())),)

    def pull(self, arrays: Arrays, cotangent: Any, needs: Sequence[bool]) -> Arrays:
        xp, gradients = self.xp, list[Any]([None] * len(arrays))
        for members, jacobian in self._jacobians(arrays, needs):
            table = (jacobian * cotangent.reshape(jacobian.shape[1:])).sum(-1)
            if self._is_per_sample[members[0]]:
                table = table.sum(1)
            else:
                table = table.sum(2) if members[0] in self._varied else table.sum((1, 2))[:, None]
            table = xp.swapaxes(table, 0, 1)
            table = xp.cast(table, xp.dtype_of(arrays[members[0]]))
            parts = xp.split(table, [arrays[member].shape[-1] for member in members])
            for member, part in zip(members, parts, strict=True):
                gradients[member] = part
        return gradients

    def push(self, arrays: Arrays, tangents: Arrays) -> Any:
        xp, parts = self.xp, []
        for members, jacobian in self._jacobians(arrays, [t is not None for t in tangents]):
            table = xp.concatenate([tangents[member] for member in members], -1)
            table = xp.swapaxes(table, 0, 1)[..., None]
            table = table[:, :, None] if members[0] in self._varied else table[:, None]
            parts.append((jacobian * table).sum(0))
        return sum(parts[1:], parts[0]).reshape((self._rows, self._width))

    def _jacobians(self, arrays: Arrays, needs: Sequence[bool]) -> list[tuple[Any, Any]]:
        """Each set of tables that is shifted together, and its Jacobian: an array (uses, variants,
        samples, columns)."""
        uses, sets = self._model.uses, dict[Any, list[int]]()
        for index in np.flatnonzero(needs).tolist():
            if obstacle := uses[index].obstacle if index < len(uses) else MATRIX:
                raise self._model.settings.error(
                    f"{obstacle} has no parameter-shift rule, so with shots it has no gradient. "
                    'Detach its values, leave out the shots, or use diff_method="finite-diff" '
                    'with a large step, such as gradient_kwargs={"h": 0.05}.'
                )
            kind = self._is_per_sample[index], index in self._varied, self._way(index)
            sets.setdefault(kind, []).append(index)
        groups = {tuple(members): way for (*_, way), members in sets.items()}
        for members, way in groups.items():
            if members not in self._shifts:
                self._shifts[members] = self._plan(members, way)
        return [(members, self._jacobian(self._shifts[members], arrays)) for members in groups]

    def _way(self, table: int) -> int:
        uses = self._model.uses[table]
        if uses.is_idle:
            return _REPEATS
        is_shared = self._circuit.shares_work and not self._is_per_sample[table]
        return _VARIANTS if uses.is_noisy and is_shared else _SAMPLES

    def _of_copies(self, members: tuple[int, ...], way: int, copies: int) -> "Estimator":
        """The Estimator of that many shifted copies."""
        size, flags = self._size, self._is_per_sample
        model = self._model._replace(draws=self._model.draws._replace(tolerance=None))
        if way == _SAMPLES:
            flags = tuple(f or (copies > 1 and n in members) for n, f in enumerate(flags))
            return Estimator(model, copies * size, flags, False, self._variants, self._varied)
        varied = self._varied.union(members if way == _VARIANTS else ())
        return Estimator(model, size, flags, False, copies * self._variants, varied)

    def _most_copies(self, way: int) -> int:
        model, circuit = self._model, self._circuit
        pairs = zip(model.uses, self._is_per_sample, strict=False)
        is_fragile = any(uses.is_noisy and flag for uses, flag in pairs)
        if way == _SAMPLES and circuit.shares_work and is_fragile:
            # The gates before the noise would join the maps, and each sample need a density matrix.
            return 1
        numbers = self._width + 2 * sum(1 << bits for bits in model.draws.group_bits)
        numbers += sum(len(uses.rules) for uses in model.uses) * (way == _SAMPLES)
        held = self._rows * numbers * self._circuit.dtype.itemsize // 2
        if way == _SAMPLES:
            held += self._size * circuit.row_bytes
        elif way == _VARIANTS or self._varied:
            held += self._variants * circuit.variant_bytes
        return max(1, _CHUNK_BYTES // max(held, 1))

    def _plan(self, members: tuple[int, ...], way: int) -> "_Shifts":
        xp, model, real = self.xp, self._model, np.finfo(self._circuit.dtype).dtype
        rules: list[Any] = [rule for member in members for rule in model.uses[member].rules]
        terms = [(use, *term) for use, rule in enumerate(rules) for term in rule] or [(0, 0, 1, 0)]
        chunks = math.ceil(len(terms) / self._most_copies(way))
        copies = math.ceil(len(terms) / chunks)
        columns = np.resize(np.array(terms), (chunks, copies, 4))
        picks = np.zeros((max(map(len, rules), default=0) or 1, len(rules)), int)
        weights = np.zeros((*picks.shape, 1, 1, 1), real)
        for use, start in zip(range(len(rules)), accumulate([0, *map(len, rules)]), strict=False):
            for number, (weight, _, _) in enumerate(rules[use]):
                picks[number, use], weights[number, use] = start + number, weight
        uses, _, factors, shifts = columns.transpose(2, 0, 1)
        items = np.arange(chunks), uses.astype(int), factors.astype(real), shifts.astype(real)
        tables = map(xp.array, (np.arange(len(rules)), picks, weights))
        estimator = self._of_copies(members, way, copies)
        return _Shifts(members, way, estimator, copies, list(map(xp.array, items)), *tables)

    def _jacobian(self, shifts: "_Shifts", arrays: Arrays) -> Any:
        estimates_of = self._of_samples if shifts.way == _SAMPLES else self._of_variants
        xp, estimates = self.xp, estimates_of(shifts, arrays)

        def chunk(number: Any, *terms: Any) -> Any:
            own = xp.stack([number + 1, number * 0 + shifts.members[0] + 1])
            key = xp.concatenate([arrays[-1], xp.cast(own, xp.dtype_of(arrays[-1]))])
            return estimates(terms, key)

        found = xp.each(chunk, shifts.items)
        found = found.reshape((len(found) * shifts.copies, *found.shape[2:]))
        return (found[shifts.picks] * shifts.weights).sum(0)

    def _of_samples(self, shifts: "_Shifts", arrays: Arrays) -> Callable[[Arrays, Any], Any]:
        """From a chunk's terms and key to its estimates (copies, variants, samples, columns)."""
        xp, copies = self.xp, shifts.copies
        growing = {index for index, flag in enumerate(self._is_per_sample) if flag}
        copied = shifts.copier(arrays, growing, self._size if copies > 1 else None)

        def estimates(terms: Arrays, key: Any) -> Any:
            found = shifts.estimator([*copied(*terms), key])
            found = found.reshape((self._variants, copies, self._size, self._width))
            return xp.swapaxes(found, 0, 1)

        return estimates

    def _of_variants(self, shifts: "_Shifts", arrays: Arrays) -> Callable[[Arrays, Any], Any]:
        """As `_of_samples`."""
        copied = shifts.copier(arrays, self._varied, self._variants)
        shape = shifts.copies, self._variants, self._size, self._width
        return lambda terms, key: shifts.estimator([*copied(*terms), key]).reshape(shape)


class _Shifts(NamedTuple):
    members: tuple[int, ...]  # The tables that are shifted together.
    way: int
    estimator: Estimator  # Of `copies` batches.
    copies: int
    items: list[Any]  # For each chunk: its number; and each copy's use, factor and shift.
    uses: Any
    # For each term of each use's rule.
    picks: Any
    weights: Any

    def copier(
        self, arrays: Arrays, growing: Collection[int], rows: int | None
    ) -> Callable[..., Arrays]:
        """From a chunk's terms to the arrays of its copies, less the key. The `growing` arrays are
        repeated for each copy. A shifted table has `rows` for each, or with None keeps its own."""
        xp, members = self.estimator.xp, () if self.way == _REPEATS else self.members
        kept = [
            xp.repeated(array, self.copies) if index in growing and index not in members else array
            for index, array in enumerate(arrays[:-1])
        ]
        if not members:
            return lambda *_: kept
        table = xp.concatenate([arrays[member] for member in members], -1)
        widths = [arrays[member].shape[-1] for member in members]

        def copied(uses: Any, factors: Any, offsets: Any) -> Arrays:
            is_shifted = (uses[:, None] == self.uses)[:, None]
            # Not a choice between two tables: autograd's `where` mistakes a broadcast.
            factors = xp.where(is_shifted, factors[:, None, None], 1)
            moved = table * factors + xp.where(is_shifted, offsets[:, None, None], 0)
            if rows is not None:
                moved = xp.broadcast_to(moved, (self.copies, rows, sum(widths)))
            parts = xp.split(moved.reshape((-1, sum(widths))), widths)
            shifted = dict(zip(members, parts, strict=True))
            return [shifted.get(index, array) for index, array in enumerate(kept)]

        return copied
