"""One operation of a Qiskit circuit as plain data, on the circuit's own qubit numbers."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from qiskit.exceptions import QiskitError

from qdp.circuits.structure import PauliSum
from qdp.engine.builder import Controls

# Each kind of Step, with its `values`. Any other kind is a name in circuits/gates.py, with angles.
UNITARY = "unitary"  # A matrix, as `packed` gives it.
CHANNEL = "channel"  # The same, of a stack of Kraus matrices.
EVOLUTION = "evolution"  # A Hamiltonian's Terms, and the time.
PREPARATION = "state_preparation"  # The amplitudes of a unitary's first column.
INITIALIZE = "initialize"  # The amplitudes, of any norm. It resets the qubits first.
RESET = "reset"
MEASURE = "measure"  # The clbit's number, and its Misreading or None.
BRANCH = "if_test"  # Cases (see conditions.py), the Steps if one holds, and those if none does.
NOT_UNITARY = {CHANNEL, INITIALIZE, RESET, MEASURE, BRANCH}

Terms = PauliSum  # On qubits, where the core's is on wires.
# The chance that 0 is read as 1, and that 1 is read as 0.
Misreading = tuple[float, float]


class Step(NamedTuple):
    """An angle is a float, a Parameter, an Expression, or an int, which stands for the number in
    that place of a list."""

    kind: str
    qubits: tuple[int, ...]
    values: tuple[Any, ...] = ()
    controls: Controls = ()
    is_adjoint: bool = False


def packed(matrices: Any) -> tuple[bytes]:
    """In Qiskit's order, where the first qubit is the least significant."""
    return (np.asarray(matrices, complex).tobytes(),)


def unpacked(step: Step) -> np.ndarray:
    side = 1 << len(step.qubits)
    stack = np.frombuffer(step.values[0], complex).reshape(-1, side, side)
    return stack if step.kind == CHANNEL else stack[0]


def controlled(steps: Iterable[Step], qubits: Iterable[int], state: int) -> list[Step]:
    controls = tuple((qubit, state >> place & 1) for place, qubit in enumerate(qubits))
    return [step._replace(controls=controls + step.controls) for step in _unitary(steps)]


def inverted(steps: Iterable[Step]) -> list[Step]:
    return [step._replace(is_adjoint=not step.is_adjoint) for step in _unitary(steps)][::-1]


def _unitary(steps: Iterable[Step]) -> list[Step]:
    steps = list(steps)
    for step in steps:
        if step.kind in NOT_UNITARY:
            raise QiskitError(
                f"{step.kind} is not unitary, so it cannot be controlled or inverted. Move it out "
                "of that gate."
            )
    return steps


def misreading_channel(misreading: Misreading) -> np.ndarray:
    """Kraus matrices that flip a measured bit."""
    (up, down), stack = misreading, np.zeros((4, 2, 2))
    for number, chance in enumerate((1 - up, down, up, 1 - down)):
        stack[number, number // 2, number % 2] = math.sqrt(chance)
    return stack
