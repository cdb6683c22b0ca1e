"""`qdp.qiskit.pennylane_noise`: Aer's noise model for PennyLane's circuits."""

from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ClassicalShadowMP, SampleMeasurement, ShadowExpvalMP
from pennylane.ops import Conditional, MidMeasure

from qdp.circuits.readings import TURNS
from qdp.qiskit.translation.noise import Noise, checked, kraus_of, misreading_of
from qdp.qiskit.translation.steps import misreading_channel

# Qiskit's names for each of PennyLane's gates. The first that has an error counts.
_NAMES = {
    **{name: name.lower() for name in "S T SX RX RY RZ U2 CY CZ CH CCZ CRX CRY CRZ".split()},
    **{name: name.lower() for name in "SWAP ISWAP CSWAP ECR".split()},
    **{f"Pauli{letter}": letter.lower() for letter in "XYZ"},
    **{f"Ising{letter * 2}": f"r{letter.lower() * 2}" for letter in "XYZ"},
    **{f"Adjoint({name})": f"{name.lower()}dg" for name in ("S", "T", "SX")},
    "Identity": "id",
    "Hadamard": "h",
    "CNOT": "cx",
    "Toffoli": "ccx",
    "PhaseShift": "p u1",
    "U1": "u1 p",
    "U3": "u3 u",
    "ControlledPhaseShift": "cp cu1",
    "QubitUnitary": "unitary",
    "DiagonalQubitUnitary": "diagonal",
}
_READOUT = "readout-error"
# Kraus matrices in Qiskit's order, by an instruction's name and then its qubits, or None for all.
_Errors = dict[str, dict[tuple[int, ...] | None, Any]]


def pennylane_noise(noise_model: Any) -> qml.NoiseModel:
    """Aer's noise model as a `qml.NoiseModel`, to pass to `qml.add_noise`.

    Wire n is qubit n. Each gate gets the error of the same gate in Qiskit, and each measured wire
    its readout error. The model is copied, so later changes to it have no effect.

    Args:
        noise_model: Aer's `NoiseModel`, such as `NoiseModel.from_backend(backend)`.
    """
    if checked(noise_model) is None:
        raise TypeError("noise_model must be Aer's NoiseModel, not None.")
    errors: _Errors = {}
    for label, qubits, error in Noise(noise_model).sites():
        misreading = None if label else misreading_of(error)
        stack = misreading_channel(misreading) if misreading else kraus_of(error)
        errors.setdefault(label or _READOUT, {})[qubits] = stack
    always = qml.BooleanFn(_always, "Always")
    reads = {always: _before_measurement} if errors.keys() & {_READOUT, "measure"} else None
    return qml.NoiseModel({always: _around_gate}, reads, errors=errors)


def _always(_: Any) -> bool:
    return True


def _error(errors: _Errors, names: str, wires: Any) -> Any:
    for name in names.split():
        own = errors.get(name, {})
        if own.keys() - {None} and not all(isinstance(w, int | np.integer) for w in wires):
            raise ValueError(
                f"the noise model has errors on numbered qubits, but the wires are {list(wires)}. "
                "Label each wire with its qubit's number."
            )
        if (stack := own.get(tuple(wires), own.get(None))) is not None:
            return stack
    return None


def _apply(stack: Any, wires: Any) -> None:
    if stack is not None:
        qml.QubitChannel(list(stack), wires=list(wires)[::-1])


def _around_gate(op: Any, errors: _Errors, **_: Any) -> None:
    if isinstance(op, MidMeasure):
        misreading = _error(errors, _READOUT, op.wires)
        if misreading is not None and not op.reset:
            raise ValueError(
                "PennyLane cannot misread a measurement in mid-circuit and leave its wire as it "
                "was. Pass reset=True, or use qdp.qiskit.Sampler."
            )
        _apply(_error(errors, "measure", op.wires), op.wires)
        _apply(misreading, op.wires)
        qml.apply(op)
        _apply(_error(errors, "reset", op.wires) if op.reset else None, op.wires)
        return
    gate = op.base if isinstance(op, Conditional) else op
    parts = [[wire] for wire in gate.wires] if gate.name == "Identity" else [gate.wires]
    for wires in parts if gate.name in _NAMES else ():
        stack = _error(errors, _NAMES[gate.name], wires)
        if stack is not None and gate is not op:
            raise ValueError(
                f"PennyLane cannot put the noise of {gate.name} under qml.cond. Write the gate "
                "with a control, or use qdp.qiskit.Sampler."
            )
        _apply(stack, wires)


def _before_measurement(process: Any, errors: _Errors, **_: Any) -> None:
    """A bit is misread after the change to its own basis."""
    is_shadow = isinstance(process, ClassicalShadowMP | ShadowExpvalMP)
    if process.mv is not None or not (is_shadow or isinstance(process, SampleMeasurement)):
        return
    if not process.wires:
        raise ValueError(f"readout error needs the wires of {process}. Pass wires=.")
    for wire in process.wires:
        stacks = [_error(errors, name, [wire]) for name in ("measure", _READOUT)]
        letters = set("XYZ") if is_shadow else _letters(process.obs, wire)
        if letters is not None and len(letters) < 2:
            turn = TURNS.get(max(letters, default="Z"), np.eye(2))
            for stack in stacks:
                _apply(None if stack is None else turn.conj().T @ stack @ turn, [wire])
            continue
        measure, readout = stacks
        up, down = (0, 0) if readout is None else (readout[2, 1, 0] ** 2, readout[1, 0, 1] ** 2)
        is_even = letters is not None and up == down and up <= 2 / 3
        if measure is not None or (readout is not None and not is_even):
            raise ValueError(
                f"{process} reads wire {wire} along no one axis, so its readout error is not one "
                "channel. Measure Pauli words, and apply qml.transforms.split_non_commuting before "
                "qml.add_noise."
            )
        if readout is not None:
            qml.DepolarizingChannel(1.5 * float(up), wire)  # It shrinks X, Y and Z by 1 − 2·up.


def _letters(observable: Any, wire: Any) -> set[str] | None:
    """The axes along which the wire is read, or None if they are not X, Y or Z."""
    if observable is None or isinstance(observable, qml.ops.qubit.observables.BasisStateProjector):
        return {"Z"}
    words = observable.pauli_rep
    return None if words is None else {word[wire] for word in words} - {"I"}
