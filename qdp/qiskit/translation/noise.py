"""Looking up the errors of Aer's NoiseModel, by Aer's own rules.

The model is read where it lies, so a change to it takes effect in the next call.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Choi

from qdp.qiskit.translation.steps import CHANNEL, Misreading, Step, packed

Qubits = tuple[int, ...]
_ROUNDING = 1e-15


def checked(model: Any) -> Any:
    if model is None:
        return None
    from qiskit_aer.noise import NoiseModel

    if not isinstance(model, NoiseModel):
        raise TypeError(
            f"noise_model must be Aer's NoiseModel, not {type(model).__name__}. For a backend, "
            "pass qiskit_aer.noise.NoiseModel.from_backend(backend)."
        )
    return model


class Noise:
    """It remembers what it has looked up, and so can tell whether that has changed."""

    def __init__(self, model: Any) -> None:
        self.model, self._seen = model, dict[tuple[Any, ...], Any]()
        self._passes = list(model._custom_noise_passes)
        self.has_gate_errors = self._has_gate_errors()
        for qubits in (key for key in model._local_readout_errors if len(key) > 1):
            raise QiskitError(
                f"the noise model has a joint readout error on the qubits {qubits}, but each qubit "
                "is measured alone. Give each a readout error of its own."
            )

    def is_current(self) -> bool:
        is_same = self._passes == self.model._custom_noise_passes
        is_same = is_same and self.has_gate_errors == self._has_gate_errors()
        return is_same and all(self._find(*site) is error for site, error in self._seen.items())

    def _has_gate_errors(self) -> bool:
        labels = {*self.model._default_quantum_errors, *self.model._local_quantum_errors}
        return bool(labels - {"measure", "reset", "delay"})

    def _find(self, label: str | None, qubits: Qubits) -> Any:
        """With no label, the readout error. One for these very qubits overrides one for all."""
        model = self.model
        if label is None:
            return model._local_readout_errors.get(qubits, model._default_readout_error)
        local = model._local_quantum_errors.get(label, {})
        return local.get(qubits, model._default_quantum_errors.get(label))

    def _error(self, label: str | None, qubits: Qubits) -> Any:
        error = self._seen[label, qubits] = self._find(label, qubits)
        return error

    def channels(self, label: str, qubits: Qubits) -> list[Step]:
        """What comes after an instruction, or before a measurement."""
        if (error := self._error(label, qubits)) is None:
            return []
        if error.num_qubits != len(qubits):
            raise QiskitError(
                f"the noise model gives {label} an error on {error.num_qubits} qubit(s), but it "
                f"acts on {len(qubits)}. Give it an error of that size."
            )
        return [Step(CHANNEL, qubits, _packed_kraus(_Identified(error)))]

    def misreading(self, qubit: int) -> Misreading | None:
        return misreading_of(self._error(None, (qubit,)))

    def relaxation(self, delay: Any, qubit: int) -> Iterator[Any]:
        """The instructions that a backend's model adds after a delay."""
        if not self._passes:
            return
        if delay.is_parameterized():
            raise QiskitError("with noise, a delay needs a fixed duration. Bind its parameter.")
        circuit = QuantumCircuit(qubit + 1)
        circuit.append(delay, [qubit])
        for each in self._passes:
            circuit = each(circuit)
        yield from (item for item in circuit.data if item.name != "delay")

    def sites(self) -> Iterator[tuple[str | None, Qubits | None, Any]]:
        """Each error, with its label or None for readout, and its qubits or None for all."""
        model = self.model
        yield from ((label, None, e) for label, e in model._default_quantum_errors.items())
        for label, errors in model._local_quantum_errors.items():
            yield from ((label, qubits, error) for qubits, error in errors.items())
        yield from ((None, qubits, error) for qubits, error in model._local_readout_errors.items())
        if model._default_readout_error is not None:
            yield None, None, model._default_readout_error


def label_of(item: Any) -> str:
    """The name under which Aer looks for an instruction's error."""
    return str(item.label if item.label and isinstance(item.operation, Gate) else item.name)


def misreading_of(error: Any) -> Misreading | None:
    return error and (float(error.probabilities[0, 1]), float(error.probabilities[1, 0]))


def kraus_of(error: Any) -> np.ndarray:
    """Qiskit's own conversion drops every part below 1e-8, and over many gates that would show."""
    side = 1 << error.num_qubits
    weights, vectors = np.linalg.eigh(Choi(error.to_quantumchannel()).data)
    is_kept = weights > _ROUNDING
    stack = (vectors[:, is_kept] * np.sqrt(weights[is_kept])).T.reshape(-1, side, side)
    stack = stack.swapaxes(1, 2)
    # Σ K†K = 1 + ε. Without ε, the core can tell that the channel keeps the trace.
    total = np.einsum("kab,kac->bc", stack.conj(), stack)
    found: np.ndarray = stack @ (1.5 * np.eye(side) - total / 2)
    return found


class _Identified:
    """An error as a key. Aer gives each new error an id, and never changes one in place."""

    def __init__(self, error: Any) -> None:
        self.error = error

    def __hash__(self) -> int:
        return hash(self.error.id)

    def __eq__(self, other: Any) -> bool:
        return bool(self.error.id == other.error.id)


@lru_cache(maxsize=2048)
def _packed_kraus(key: _Identified) -> tuple[bytes]:
    return packed(kraus_of(key.error))
