"""An Outline made ready to run in one framework, on any values."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.exceptions import QiskitError

from qdp.circuits.circuit import Circuit
from qdp.circuits.pure.readings import PureReadings
from qdp.circuits.readings import Selection, is_wide
from qdp.circuits.settings import Settings
from qdp.circuits.sources import Arguments, Sources
from qdp.circuits.wide.circuit import answer_for
from qdp.engine.builder import require_wires
from qdp.engine.errors import BadRowError
from qdp.engine.evaluation import Evaluation
from qdp.engine.framework import Framework
from qdp.engine.operands import Operand
from qdp.engine.program import Angle, operands_in
from qdp.qiskit.translation.outline import Outline
from qdp.qiskit.translation.steps import BRANCH, MEASURE, Terms
from qdp.qiskit.translation.wiring import Wiring, needs_density_matrices

# Qiskit computes in double precision, and feature maps make angles that need it.
_DOUBLE = np.dtype(complex)
_BLOCK_BYTES = 1 << 27
_Run = Callable[[Sequence[Any]], Any]


class Simulation:
    """Call it with an array for each of the Outline's groups, and the number of rows. An array is
    (rows, values), or (values,) if the rows share it. The result is (rows, columns)."""

    def __init__(
        self,
        outline: Outline,
        xp: Framework,
        reads_records: bool = False,
        shots: int | None = None,
        seed: Any = None,
    ) -> None:
        def wired(is_mixed: bool) -> Wiring:
            settings = Settings(is_mixed, 0, lambda: np.random.default_rng(seed), error=QiskitError)
            counts = (shots,) if shots else ()
            return Wiring(outline, Sources((), xp, _DOUBLE, settings, counts, freezes=True))

        wiring = wired(needs_density_matrices(outline.steps, reads_records))
        if not (wiring.keeps_every_wire or wiring.sources.settings.is_mixed):
            # On state vectors each reset takes a new wire, and on density matrices none.
            wiring = min(wiring, wired(True), key=_state_bits)
        self.xp, self.wiring, self._groups = xp, wiring, outline.groups
        self._prepared = lru_cache(maxsize=16)(self._prepare)

    def _finish(self, ask: Callable[[Any], list[Any]]) -> None:
        """`ask` is given the core's Readings."""
        wiring, sources = self.wiring, self.wiring.sources
        if not sources.axes.wires:
            wiring.new_wire()
        loaded = operands_in(angle for each in wiring.features for angle in each.angles)
        for group, keys in enumerate(self._groups):
            if keys and group + 1 not in loaded:
                wiring.operand(group)  # If no gate reads it, its gradient is zeros.
        self._binding = wiring.draft.finish(ask(wiring.draft.readings()))
        self.answer = answer_for(self._binding)  # None if it runs whole.
        row_bytes = 32 << _state_bits(wiring)
        if self.answer is not None:
            row_bytes = 16 * (self.answer.numbers + sum(map(len, self._groups)))
        self.most_rows = max(1, _BLOCK_BYTES // (row_bytes + 16 * len(self._binding.readings)))

    def __call__(self, arrays: Sequence[Any], size: int) -> Any:
        return self._prepared(size, tuple([array.ndim == 2 for array in arrays]))(arrays)

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """For one group, in NumPy: the results of some of the rows at a time."""
        for part in parts_of(len(rows), self.most_rows):
            with numbered_from(part.start):
                found = self([rows[part]], part.stop - part.start)
            yield found

    def _prepare(self, size: int, is_per_sample: tuple[bool, ...]) -> _Run:
        groups, constants = list(self.wiring.operands), self.wiring.sources.arrays
        flags = [is_per_sample[group] for group in groups]
        circuit = self._binding._replace(batch_size=size, is_per_sample=flags).circuit()
        read = self._reader(circuit)
        loaders = {n: self._loader(a, size, is_per_sample) for n, a in self.wiring.features}

        def run(arrays: Sequence[Any]) -> Any:
            whole = [loaders[n](arrays) if n in loaders else a for n, a in enumerate(constants)]
            return read(Arguments([arrays[group] for group in groups], None, whole))

        return run

    def _reader(self, circuit: Circuit) -> Callable[[Arguments], Any]:
        return lambda arguments: circuit(arguments)[0]

    def _loader(self, angles: tuple[Angle, ...], size: int, flags: tuple[bool, ...]) -> _Run:
        """From the arrays to rows of amplitudes, or to one vector that the rows share."""
        shapes = [(size,) * f + (len(keys),) for f, keys in zip(flags, self._groups, strict=True)]
        for group, shape in enumerate(shapes):
            if angles == tuple(Angle(0.0, 1.0, slot, group + 1) for slot in range(shape[-1])):
                return lambda arrays, group=group: arrays[group]  # type: ignore[misc]
        layouts = [Operand.of(s, (size,), f) for s, f in zip(shapes, flags, strict=True)]
        evaluation = Evaluation(self.xp, _DOUBLE, angles, layouts)
        if any(flags[number - 1] for number in operands_in(angles)):
            return evaluation
        return lambda arrays: evaluation(arrays)[0]


class Means(Simulation):
    """A column for each sum."""

    def __init__(self, outline: Outline, xp: Framework, sums: Sequence[Terms]) -> None:
        super().__init__(outline, xp)
        terms = list(map(self.wiring.pauli_terms, sums))
        self._finish(lambda readings: list(map(readings.moment, terms)))

    def _reader(self, circuit: Circuit) -> Callable[[Arguments], Any]:
        columns = [each.start for each in circuit.readings if isinstance(each, Selection)]
        assert len(columns) == len(circuit.readings)
        if columns == list(range(circuit.values_shape[1])):
            return lambda arguments: circuit.evolve(arguments)[0]
        picks = self.xp.array(np.array(columns))
        return lambda arguments: self.xp.pick(circuit.evolve(arguments)[0], picks)


class Chances(Simulation):
    """A column for each outcome of the wires that hold these clbits. `places` says which bit of an
    outcome each clbit is, or None if it is surely 0.

    Unless `misreads`, the caller must apply the `misreadings` that are left.
    """

    def __init__(
        self,
        outline: Outline,
        xp: Framework,
        clbits: Sequence[int],
        misreads: bool,
        shots: int | None = None,
        seed: Any = None,
    ) -> None:
        super().__init__(outline, xp, misreads, shots, seed)
        wiring = self.wiring
        wiring.forget_qubits()
        for clbit in clbits if misreads else ():
            wiring.read(clbit)
        records = [wiring.records.get(clbit) for clbit in clbits]
        # In the order of their qubits, as StatevectorSampler draws them.
        in_order = sorted((r.qubit, r.wire) for r in records if r and r.wire is not None)
        wires = list(dict.fromkeys(wire for _, wire in in_order))
        self.places = [wires.index(r.wire) if r and r.wire is not None else None for r in records]
        self.misreadings = [record and record.misreading for record in records]
        wires = wires or [wiring.new_wire()]
        self.bits = len(wires)
        self._finish(lambda readings: [self._asked(readings, tuple(reversed(wires)))])

    def _asked(self, readings: Any, wires: tuple[int, ...]) -> Any:
        readings.require_outcomes(wires)
        return readings.probabilities(wires)


class AllZeros(Chances):
    """The chance that every clbit is read as 0."""

    def _asked(self, readings: Any, wires: tuple[int, ...]) -> Any:
        if is_wide(readings.sources):
            return readings.chance(wires, 0)
        chances = readings.probabilities(wires)
        return lambda *run: chances(*run)[:, 0]


class States(Simulation):
    """The amplitudes, in an order of their own. Final measurements are left out."""

    def __init__(self, outline: Outline, xp: Framework) -> None:
        super().__init__(outline, xp)
        require_wires(len(self.wiring.sources.axes.wires))
        self._finish(lambda readings: [PureReadings.states(readings)])


class Overlaps(Simulation):
    """The fidelity of the states from two sets of values, which it takes one after the other."""

    def __init__(self, outline: Outline, xp: Framework) -> None:
        outline = outline._replace(steps=tuple(s for s in outline.steps if s.kind != MEASURE))
        super().__init__(outline, xp)
        self.wiring.add_inverse(outline)
        self._groups += outline.groups
        wires = tuple(range(len(self.wiring.sources.axes.wires)))
        self._finish(lambda readings: [readings.chance(wires, 0)])


def pure_wires(outline: Outline, xp: Framework) -> int:
    """How many wires a feature map's states have. They must be pure, as the two above assume."""
    wiring = Simulation(outline, xp).wiring
    has_conditions = any(step.kind == BRANCH for step in outline.steps)
    if wiring.sources.settings.is_mixed or has_conditions or not wiring.keeps_every_wire:
        raise QiskitError(
            "a fidelity needs pure states, but the feature map has a channel, a reset or a "
            "measurement in the middle. Leave that out."
        )
    return len(wiring.sources.axes.wires)


def _state_bits(wiring: Wiring) -> int:
    return len(wiring.sources.axes.wires) * (1 + wiring.sources.settings.is_mixed)


def parts_of(count: int, most: int) -> Iterator[slice]:
    return (slice(start, min(start + most, count)) for start in range(0, count, most))


@contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """Within it, a bad row of a block is named by its place in the whole batch."""
    try:
        yield
    except BadRowError as error:
        assert isinstance(error.row, int)
        raise error.at(error.row + start) from None
