"""Reading a QuantumCircuit into an Outline: all that its results depend on, as one hashable value.

As in Qiskit's `Statevector`, a gate is its matrix if it has one, and else its definition. With
noise on gates, one that Aer does not know is its definition, whose gates then get their errors.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import (
    CASE_DEFAULT,
    AnnotatedOperation,
    CircuitInstruction,
    ControlledGate,
    ControlModifier,
    InverseModifier,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.circuit.classical import expr
from qiskit.circuit.library import (
    HamiltonianGate,
    Initialize,
    PauliEvolutionGate,
    PermutationGate,
    StatePreparation,
    UnitaryGate,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp

from qdp.backends.plan import MAX_DENSE_WIRES
from qdp.circuits.gates import GATES
from qdp.qiskit.translation.conditions import cases_of
from qdp.qiskit.translation.expressions import Expression
from qdp.qiskit.translation.noise import Noise, Qubits, label_of
from qdp.qiskit.translation.observables import terms_of_evolution
from qdp.qiskit.translation.steps import (
    BRANCH,
    CHANNEL,
    EVOLUTION,
    INITIALIZE,
    MEASURE,
    PREPARATION,
    RESET,
    UNITARY,
    Step,
    controlled,
    inverted,
    packed,
)

# For each standard gate that has a rule in the core: its name there, and its number of controls.
# The others are read by their definitions.
_RULES = {
    **{name.lower(): (name, 0) for name in "X Y Z S T SX RX RY RZ U1 U2 U3 SWAP ISWAP".split()},
    **{f"c{name.lower()}": (name, 1) for name in "X Y Z S SX RX RY RZ U1 U3 SWAP".split()},
    **{f"r{letter * 2}": (f"Ising{letter.upper() * 2}", 0) for letter in "xyz"},
    "h": ("Hadamard", 0),
    "p": ("U1", 0),
    "u": ("U3", 0),
    "ch": ("Hadamard", 1),
    "cp": ("U1", 1),
    "ccx": ("X", 2),
    "ccz": ("Z", 2),
    "c3sx": ("SX", 3),
    "sdg": ("S", 0),
    "tdg": ("T", 0),
    "sxdg": ("SX", 0),
    "csdg": ("S", 1),
    "global_phase": ("GlobalPhase", 0),
}
_ADJOINTS = {"sdg", "tdg", "sxdg", "csdg", "global_phase"}
# With noise these have no parts, like the standard gates.
_RUN_WHOLE = set(
    "unitary diagonal pauli initialize ParameterizedInitialize reset barrier kraus".split()
)


class Outline(NamedTuple):
    steps: tuple[Step, ...]
    # The values that a run is given, in groups that are one array each.
    groups: tuple[tuple[Any, ...], ...]


def outline_of(circuit: QuantumCircuit, noise: Noise | None = None) -> Outline:
    """Its one group is the circuit's parameters."""
    steps = _Reader(noise).circuit(circuit, range(circuit.num_qubits), range(circuit.num_clbits))
    return Outline(tuple(steps), (tuple(circuit.parameters),))


def without_numbers(outline: Outline) -> tuple[Outline, list[float]]:
    """For a circuit with no parameters: one that is given its gates' angles, and those angles.
    So circuits that differ only in them are translated once, and run as one batch."""
    numbers, steps = list[float](), []
    for step in outline.steps:
        if step.values and step.kind in GATES and all(type(v) is float for v in step.values):
            places = tuple(range(len(numbers), len(numbers) + len(step.values)))
            numbers += step.values
            step = step._replace(values=places)
        steps.append(step)
    return Outline(tuple(steps), (tuple(range(len(numbers))),)), numbers


def steps_of(operation: Any, qubits: Qubits) -> list[Step]:
    """With no noise."""
    return _Reader(None).whole(CircuitInstruction(operation), qubits, ())


def _value(value: Any) -> Any:
    if type(value) is float or isinstance(value, Parameter):
        return value
    if isinstance(value, ParameterExpression):
        if value.parameters:
            return Expression(value)
        value = value.numeric()
    return complex(value) if value.imag else float(value.real)


class _Reader:
    def __init__(self, noise: Noise | None) -> None:
        self._noise = noise

    def circuit(self, circuit: Any, qubits: Iterable[int], clbits: Iterable[int]) -> list[Step]:
        numbers = dict(zip([*circuit.qubits, *circuit.clbits], [*qubits, *clbits], strict=True))
        number_of, noise, steps = numbers.__getitem__, self._noise, list[Step]()
        if (phase := _value(circuit.global_phase)) != 0.0:
            steps.append(Step("GlobalPhase", (), (phase,), (), True))
        for item in circuit.data:
            on = tuple(map(number_of, item.qubits))
            if noise is None and item.is_standard_gate():
                steps += self._standard(item, on)
            elif item.is_control_flow():
                steps += self._control_flow(item, on, numbers)
            elif noise is None:
                steps += self.whole(item, on, tuple(map(number_of, item.clbits)))
            else:
                steps += self._noisy(noise, item, on, tuple(map(number_of, item.clbits)))
        return steps

    def _noisy(self, noise: Noise, item: Any, qubits: Qubits, clbits: Qubits) -> list[Step]:
        errors, name = noise.channels(label_of(item), qubits), item.name
        if name == "measure":
            return [*errors, Step(MEASURE, qubits, (*clbits, noise.misreading(*qubits)))]
        if name == "delay":
            added = noise.relaxation(item.operation, *qubits)
            return errors + [step for each in added for step in steps_of(each.operation, qubits)]
        if errors or item.is_standard_gate() or name in _RUN_WHOLE:
            return _Reader(None).whole(item, qubits, clbits) + errors
        if noise.has_gate_errors:
            return self._defined(item.operation, qubits, clbits)
        return self.whole(item, qubits, clbits)

    def _standard(self, item: Any, qubits: Qubits) -> list[Step]:
        if (name := item.name) == "id":
            return []
        if name not in _RULES:
            # A new gate, since binding parameters may have left an old definition behind.
            return self._defined(item.operation.base_class(*item.params), qubits, ())
        (kind, count), values = _RULES[name], tuple(map(_value, item.params))
        controls = tuple([(qubit, 1) for qubit in qubits[:count]]) if count else ()
        return [Step(kind, qubits[count:], values, controls, name in _ADJOINTS)]

    def whole(self, item: Any, qubits: Qubits, clbits: Qubits) -> list[Step]:
        if item.is_standard_gate():
            return self._standard(item, qubits)
        op, name = item.operation, item.name
        if name in ("barrier", "delay"):
            return []
        if name in (MEASURE, RESET):
            return [Step(name, qubits, (*clbits, None) if clbits else ())]
        if name == "kraus":
            return [Step(CHANNEL, qubits, packed(op.params))]
        is_state = isinstance(op, Initialize | StatePreparation) and name != f"{PREPARATION}_dg"
        if name == "ParameterizedInitialize" or (is_state and len(op.params) == 1 << len(qubits)):
            kind = PREPARATION if isinstance(op, StatePreparation) else INITIALIZE
            return [Step(kind, qubits, tuple(map(_value, op.params)))]
        if isinstance(op, PauliEvolutionGate):
            return [Step(EVOLUTION, qubits, (terms_of_evolution(op.operator), _value(op.time)))]
        if isinstance(op, HamiltonianGate) and op.is_parameterized():
            operator = SparsePauliOp.from_operator(op.params[0], 0, 0)
            return [Step(EVOLUTION, qubits, (terms_of_evolution(operator), _value(op.params[1])))]
        if isinstance(op, PermutationGate):
            return _swaps(list(op.pattern), qubits)
        if isinstance(op, AnnotatedOperation):
            return _annotated(op, qubits)
        if isinstance(op, ControlledGate) and _is_only_its_base(op):
            count = op.num_ctrl_qubits
            return controlled(steps_of(op.base_gate, qubits[count:]), qubits[:count], op.ctrl_state)
        if _goes_by_matrix(op):
            return [Step(UNITARY, qubits, packed(op.to_matrix()))]
        return self._defined(op, qubits, clbits)

    def _defined(self, op: Any, qubits: Qubits, clbits: Qubits) -> list[Step]:
        try:
            definition = (
                op.to_circuit() if op.name == "clifford" else getattr(op, "definition", None)
            )
        except (TypeError, QiskitError) as error:
            raise QiskitError(
                f"the gate {op.name} fails to give its definition: {error} If it needs numbers, "
                "bind its parameters, or write it with standard gates."
            ) from error
        if definition is None:
            remedy = "Give it a definition, or leave it out."
            if self._noise is not None and hasattr(op, "to_matrix"):
                remedy = "With noise, transpile the circuit to the noise model's basis gates."
            raise QiskitError(f"qdp cannot run the instruction {op.name}. {remedy}")
        return self.circuit(definition, qubits, clbits)

    def _control_flow(self, item: Any, qubits: Qubits, numbers: Mapping[Any, int]) -> list[Step]:
        op, clbits = item.operation, [numbers[bit] for bit in item.clbits]

        def body(block: QuantumCircuit) -> tuple[Step, ...]:
            return tuple(self.circuit(block, qubits, clbits))

        if op.name == "if_else":
            is_expression = isinstance(op.condition, expr.Expr)
            target, value = (op.condition, 1) if is_expression else op.condition
            then, otherwise = (*map(body, op.blocks), ())[:2]
            return [Step(BRANCH, qubits, (cases_of(target, [value], numbers), then, otherwise))]
        if op.name == "switch_case":
            rest: tuple[Step, ...] = ()
            for values, block in reversed(list(op.cases_specifier())):
                if CASE_DEFAULT in values:
                    rest = body(block)
                else:
                    cases = cases_of(op.target, values, numbers)
                    rest = (Step(BRANCH, qubits, (cases, body(block), rest)),)
            return list(rest)
        if op.name == "for_loop" and isinstance(op.params[0], Iterable):
            indices, variable, block = op.params
            is_read = variable in block.parameters
            blocks = (block.assign_parameters({variable: n}) if is_read else block for n in indices)
            return [step for each in blocks for step in body(each)]
        if op.name == "box":
            return list(body(*op.blocks))
        raise QiskitError(f"qdp cannot run {op.name}. Unroll it into a fixed number of if_tests.")


def _is_only_its_base(op: ControlledGate) -> bool:
    """A controlled CU has a phase that its base lacks. Binding parameters does not reach the
    definition of a base, so it must need none."""
    base = op.base_gate
    if base is None or base.name == "u" or op.num_qubits != op.num_ctrl_qubits + base.num_qubits:
        return False
    return isinstance(base, UnitaryGate) or bool(CircuitInstruction(base).is_standard_gate())


def _goes_by_matrix(op: Any) -> bool:
    if not (hasattr(op, "__array__") and hasattr(op, "params")) or op.is_parameterized():
        return False
    is_small = op.num_qubits <= MAX_DENSE_WIRES
    return isinstance(op, UnitaryGate) or is_small or op.definition is None


def _annotated(op: AnnotatedOperation, qubits: Qubits) -> list[Step]:
    """Each modifier's controls come before the qubits that it is applied to."""
    start = len(qubits) - op.base_op.num_qubits
    steps = steps_of(op.base_op, qubits[start:])
    for done, modifier in enumerate(op.modifiers, 1):
        if isinstance(modifier, ControlModifier):
            start, end = start - modifier.num_ctrl_qubits, start
            steps = controlled(steps, qubits[start:end], modifier.ctrl_state)
        elif isinstance(modifier, InverseModifier):
            steps = inverted(steps)
        elif modifier.power == (whole := int(modifier.power)):
            steps = (steps if whole > 0 else inverted(steps)) * abs(whole)
        elif any(isinstance(p, ParameterExpression) and p.parameters for p in op.params):
            raise QiskitError(
                f"{op.base_op.name} has parameters, and a power that is not whole. Bind them, or "
                "multiply its angle instead."
            )
        else:
            matrix = AnnotatedOperation(op.base_op, op.modifiers[:done]).to_matrix()
            steps = [Step(UNITARY, qubits[start:], packed(np.asarray(matrix)))]
    return steps


def _swaps(pattern: list[int], qubits: Sequence[int]) -> list[Step]:
    """Afterwards place n has what place pattern[n] had."""
    holds, steps = list(range(len(pattern))), []
    for place, wanted in enumerate(pattern):
        if (other := holds.index(wanted)) != place:
            holds[place], holds[other] = wanted, holds[place]
            steps.append(Step("SWAP", (qubits[place], qubits[other])))
    return steps
