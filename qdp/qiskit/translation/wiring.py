"""Drafting the core's circuit from an Outline.

A qubit gets a wire when something first acts on it, so an idle one costs nothing. Measurements are
deferred: the measured wire becomes the clbit's *record*, and nothing but controls reads it again.
If the qubit is used later, it goes on as a copy on a new wire. A reset leaves its wire behind.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit.library import StatePreparation
from qiskit.exceptions import QiskitError

from qdp.circuits.gates import GATES, pauli_rotation
from qdp.circuits.kinds import new_draft
from qdp.circuits.matrices import GivenMatrix
from qdp.circuits.sources import Sources
from qdp.circuits.starts import Embedding
from qdp.circuits.structure import Angles, Node, Wires
from qdp.circuits.terms import PauliTerm
from qdp.engine.builder import Controls
from qdp.engine.program import Angle
from qdp.qiskit.translation import steps as kinds
from qdp.qiskit.translation.conditions import Case
from qdp.qiskit.translation.evolution import clusters_of
from qdp.qiskit.translation.expressions import Expression, angle_of
from qdp.qiskit.translation.outline import Outline, steps_of
from qdp.qiskit.translation.steps import Misreading, Step, Terms, misreading_channel, unpacked

_RESET = np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])


class Record(NamedTuple):
    """Where a clbit's value is."""

    wire: int | None = None  # None if it is surely 0.
    qubit: int = 0  # The one that was measured.
    misreading: Misreading | None = None  # Still to be applied.


class _Label(NamedTuple):
    """A wire, which errors call by its qubit."""

    wire: int
    qubit: int | None

    def __repr__(self) -> str:
        return "a clbit's" if self.qubit is None else str(self.qubit)


class Features(NamedTuple):
    """Amplitudes that are computed in each run, as Angles on the groups from 1 on."""

    array: int
    angles: tuple[Angle, ...]


def needs_density_matrices(steps: Sequence[Step], reads_records: bool) -> bool:
    """`reads_records` says that misreadings must be applied even if no condition needs them."""
    branches = [step.values[1] + step.values[2] for step in steps if step.kind == kinds.BRANCH]
    is_misread = any(step.kind == kinds.MEASURE and step.values[1] for step in steps)
    if any(step.kind == kinds.CHANNEL for step in steps):
        return True
    if is_misread and (reads_records or branches):
        return True
    return any(needs_density_matrices(branch, True) for branch in branches)


class Wiring:
    def __init__(self, outline: Outline, sources: Sources) -> None:
        self.sources, self.draft = sources, new_draft(sources)
        # The core's number for each group of values that a gate reads.
        self.operands: dict[int, int] = {}
        self.features: list[Features] = []
        self.records: dict[int, Record] = {}
        self._wires: dict[int, int] = {}
        self._measured: set[int] = set()  # The qubits whose wires are records.
        self._places = {
            key: (group, slot)
            for group, keys in enumerate(outline.groups)
            for slot, key in enumerate(keys)
        }
        self._add_all(outline.steps, ())

    @property
    def keeps_every_wire(self) -> bool:
        """Whether the state of the wires is that of the qubits."""
        return len(self._wires) == len(self.sources.axes.wires)

    def operand(self, group: int) -> int:
        if group not in self.operands:
            self.operands[group] = self.sources.reserve()
        return self.operands[group]

    def new_wire(self, qubit: int | None = None) -> int:
        return self.sources.wires([_Label(len(self.sources.axes.wires), qubit)])[0]

    def add_inverse(self, outline: Outline) -> None:
        """Undoes the steps, with the values of as many further groups."""
        count = len(outline.groups)
        self._places = {key: (group + count, slot) for key, (group, slot) in self._places.items()}
        self._add_all(kinds.inverted(outline.steps), ())

    def pauli_terms(self, terms: Terms) -> list[PauliTerm]:
        """An idle qubit is in |0⟩. It has no mean along X or Y, and nor has a measured one."""
        wires, measured = self._wires, self._measured
        return [
            PauliTerm(factor, None, tuple(sorted((wires[q], p) for q, p in word if q in wires)))
            for factor, word in terms
            if all(p == "Z" or (q in wires and q not in measured) for q, p in word)
        ]

    def read(self, clbit: int) -> int | None:
        """The wire that holds the clbit, misreading included, or None if it is surely 0."""
        wire, qubit, misreading = self.records.get(clbit, Record())
        if misreading:
            if wire is None:
                wire = self.new_wire()
            elif self._wires.get(qubit) == wire:
                self._targets([qubit])
            self._channel(misreading_channel(misreading), (wire,), ())
            self.records[clbit] = Record(wire, qubit)
        return wire

    def forget_qubits(self) -> None:
        """Call it if only clbits will be read. No qubit then needs a copy of its own."""
        self._wires.clear()

    def _add_all(self, steps: Iterable[Step], condition: Controls) -> None:
        for step in steps:
            if step.kind == kinds.BRANCH:
                self._branch(condition, *step.values)
            elif step.kind == kinds.MEASURE:
                self._measure(condition, step.qubits[0], *step.values)
            elif step.kind == kinds.RESET:
                self._reset(condition, *step.qubits)
            elif step.kind in (kinds.INITIALIZE, kinds.PREPARATION):
                self._prepare(condition, step)
            elif step.kind == kinds.CHANNEL:
                if not self._leaves_idle(step):
                    self._channel(unpacked(step), self._targets(step.qubits)[::-1], condition)
            elif step.qubits or step.controls:  # Nothing can show a global phase alone.
                self._gate(condition, step)

    def _targets(self, qubits: Iterable[int]) -> Wires:
        for qubit in qubits:
            if qubit in self._measured:
                self._measured.remove(qubit)
                self._wires[qubit] = self._copy(self._wires[qubit], self.new_wire(qubit), ())
        return tuple(map(self._wire, qubits))

    def _wire(self, qubit: int) -> int:
        if qubit not in self._wires:
            self._wires[qubit] = self.new_wire(qubit)
        return self._wires[qubit]

    def _copy(self, source: int, target: int, condition: Controls) -> int:
        self._flip(target, _merged(condition, ((source, 1),)))
        return target

    def _flip(self, wire: int, controls: Controls | None) -> None:
        if controls is not None:
            self.draft.add(Node(GATES["X"], (wire,), controls))

    def _gate(self, condition: Controls, step: Step) -> None:
        wires = self._targets(step.qubits)
        controls = _merged(condition, tuple((self._wire(q), on) for q, on in step.controls))
        if controls is None:
            return
        if step.kind == kinds.UNITARY:
            matrix = GivenMatrix(unpacked(step), wires[::-1], controls, is_adjoint=step.is_adjoint)
            self.draft.add(matrix)
        elif step.kind == kinds.EVOLUTION:
            self._evolve(step, wires, controls)
        else:
            angles = (Angles(None, tuple(map(self._angle, step.values))),) if step.values else ()
            self.draft.add(Node(GATES[step.kind], wires, controls, angles, (), step.is_adjoint))

    def _evolve(self, step: Step, wires: Wires, controls: Controls) -> None:
        time = (Angles(None, (self._angle(step.values[1]),)),)
        for terms, qubits, basis in clusters_of(step.values[0], len(wires)):
            on, nodes = tuple(wires[qubit] for qubit in reversed(qubits)), list[Any]()
            for factor, word in terms:
                settings = "".join(letter for _, letter in word), 2 * factor
                own = tuple(wires[qubit] for qubit, _ in word)
                nodes.append(Node(pauli_rotation, own, controls, time, settings, step.is_adjoint))
            if basis is not None:
                nodes = [GivenMatrix(basis.conj().T, on), *nodes, GivenMatrix(basis, on)]
            self.draft.add(*nodes)

    def _angle(self, value: Any, on_groups: bool = False) -> Angle:
        def read(key: Any) -> Angle:
            if key not in self._places:
                raise QiskitError(
                    f"a gate's definition has the parameter {key}, which the circuit lacks. Put it "
                    "among that gate's params, or decompose the gate."
                )
            group, slot = self._places[key]
            return Angle(0.0, 1.0, slot, group + 1 if on_groups else self.operand(group))

        if isinstance(value, complex):
            raise QiskitError(f"the parameter {value} is complex. Use a real one.")
        if isinstance(value, Expression):
            return angle_of(value, read)
        return Angle(value) if isinstance(value, float) else read(value)

    def _leaves_idle(self, step: Step) -> bool:
        """As relaxation does to the spare qubits of a scheduled circuit."""
        is_idle = self._wires.keys().isdisjoint(step.qubits)
        return is_idle and bool((abs(unpacked(step)[:, 1:, 0]) ** 2).sum() < 1e-15)

    def _channel(self, stack: np.ndarray, wires: Wires, condition: Controls) -> None:
        """A condition's wires are classical, so the channel may look at them."""
        for wire, value in condition:
            is_on = np.diag([1 - value, value])
            idle = np.kron(np.eye(2) - is_on, np.eye(stack.shape[-1]))
            stack, wires = np.array([*(np.kron(is_on, k) for k in stack), idle]), (wire, *wires)
        self.draft.add(GivenMatrix(stack.astype(complex), wires, form="Kraus"))

    def _reset(self, condition: Controls, qubit: int) -> None:
        if qubit not in self._wires:
            return
        if self.sources.settings.is_mixed and (condition or qubit not in self._measured):
            self._channel(_RESET, self._targets([qubit]), condition)
        elif condition:
            wires = *self._targets([qubit]), self.new_wire()
            self.draft.add(Node(GATES["SWAP"], wires, condition))
        else:
            self._abandon(qubit)

    def _abandon(self, qubit: int) -> None:
        self._wires.pop(qubit, None)
        self._measured.discard(qubit)

    def _measure(
        self, condition: Controls, qubit: int, clbit: int, misreading: Misreading | None
    ) -> None:
        if condition:
            old, (source,) = self.read(clbit), self._targets([qubit])
            wire = self._copy(source, self.new_wire(), condition)
            if misreading:
                self._channel(misreading_channel(misreading), (wire,), condition)
            if old is not None:  # Copied, and where the condition holds, taken out again.
                self._copy(old, self._copy(old, wire, ()), condition)
            self.records[clbit] = Record(wire, qubit)
            return
        if misreading and qubit in self._measured:
            self._targets([qubit])  # Each reading errs by itself.
        self.records[clbit] = Record(self._wires.get(qubit), qubit, misreading)
        if qubit in self._wires:
            self._measured.add(qubit)

    def _branch(self, outer: Controls, cases: Sequence[Case], then: Any, otherwise: Any) -> None:
        live = [controls for controls in map(self._controls, cases) if controls is not None]
        if not live or live == [()]:
            return self._add_all(then if live else otherwise, outer)
        if len(live) > 1 or (otherwise and len(live[0]) > 1):
            flag = self.new_wire()
            for controls in live:
                self._flip(flag, controls)
            live = [((flag, 1),)]
        opposite = ((live[0][0][0], 1 - live[0][0][1]),)
        for steps, controls in (then, live[0]), (otherwise, opposite):
            if (condition := _merged(outer, controls)) is not None:
                self._add_all(steps, condition)

    def _controls(self, case: Case) -> Controls | None:
        """None if the case cannot hold."""
        pairs = [(self.read(clbit), value) for clbit, value in case]
        known = tuple((wire, value) for wire, value in pairs if wire is not None)
        return None if (None, 1) in pairs else _merged(known, ())

    def _prepare(self, condition: Controls, step: Step) -> None:
        is_plain = not (condition or step.controls or step.is_adjoint)
        is_constant = all(isinstance(value, float | complex) for value in step.values)
        if step.kind == kinds.INITIALIZE and is_plain:
            for qubit in step.qubits:
                self._abandon(qubit)
        if is_plain and self._wires.keys().isdisjoint(step.qubits):
            return self._start(step, is_constant)
        if not is_constant:
            raise QiskitError(
                "qdp cannot load parameters as amplitudes under a condition. Move "
                "raw_feature_vector out of the if_test."
            )
        for qubit in step.qubits if step.kind == kinds.INITIALIZE else ():
            self._reset(condition, qubit)
        gate = StatePreparation(step.values, normalize=True).definition.to_instruction()
        steps = steps_of(gate, step.qubits)
        steps = kinds.inverted(steps) if step.is_adjoint else steps
        self._add_all((s._replace(controls=step.controls + s.controls) for s in steps), condition)

    def _start(self, step: Step, is_constant: bool) -> None:
        values, wires = list(step.values), self._targets(step.qubits[::-1])
        while len(values) > 1 and isinstance(values[-1], float) and not values[-1]:
            values.pop()  # The encoder pads.
        features = np.array(values) if is_constant else np.ones(len(values))
        if not is_constant:
            angles = tuple(self._angle(value, on_groups=True) for value in values)
            self.features.append(Features(len(self.sources.arrays), angles))
        self.draft.prepare(
            wires, features, Embedding.of(features.shape, len(wires), 0, True, False)
        )


def _merged(first: Controls, second: Controls) -> Controls | None:
    """Both together, or None if they contradict each other."""
    both = tuple(dict.fromkeys(first + second))
    return both if len(dict(both)) == len(both) else None
