"""The circuit behind `qml.from_qiskit`, which is kept in compiled code, guarded by its contents."""

from collections.abc import Callable
from types import FrameType
from typing import Any

from qdp.tracing.refusals import UntraceableError

CONVERTER = "pennylane_qiskit.converter"
_BINDING = "_check_circuit_and_assign_parameters"


def is_converted_circuit(function: Any, name: str) -> bool:
    """Whether that variable of the function's closure is one. Only the converter can read it."""
    return name == "quantum_circuit" and function.__globals__.get("__name__") == CONVERTER


def contents_of(circuit: Any) -> list[Any]:
    """All that the converter reads of a circuit of standard gates."""
    steps = [(step.name, step.qubits, step.clbits, step.params) for step in circuit.data]
    return [list(circuit.qubits), *steps]


def fixed_contents_of(circuit: Any) -> list[Any]:
    for step in circuit.data:
        if not (step.is_standard_gate() or step.name in ("barrier", "measure")):
            raise UntraceableError(
                f"converts a Qiskit circuit with {step.name}, which is no standard gate and cannot "
                "be watched. Decompose or transpile the circuit first"
            )
    return contents_of(circuit)


def has_contents(circuit: Any, expected: list[Any]) -> bool:
    return contents_of(circuit) == expected


def keep_symbolic(frame: FrameType, is_recorded: Callable[[Any], bool]) -> None:
    """The converter hands Qiskit the numbers of each argument that needs no gradient. As it is
    about to, recorded arrays are added to those that it keeps as they are."""
    if frame.f_code.co_name == _BINDING:
        given, kept = frame.f_locals["params"], frame.f_locals["diff_params"]
        for parameter, value in (given or {}).items():
            is_vector = hasattr(parameter, "params")
            if is_recorded(value) and value.shape == ((len(parameter),) if is_vector else ()):
                kept.setdefault(parameter, value)
