"""`qdp.qiskit.shallow_embedding`, the circuit for the angles of `qdp.synthesize`."""

from numbers import Integral

from qiskit.circuit import ParameterVector, QuantumCircuit

from qdp.circuits.loading import angle_count, circuit_gates


def shallow_embedding(num_qubits: int, layers: int) -> QuantumCircuit:
    """The loading circuit, of RY gates and CNOTs between neighbours.

    Its parameters, in order, are a row of `qdp.synthesize(...).angles`. It then loads the state
    that `raw_feature_vector` would, to the fidelity that was reached.

    Args:
        num_qubits: The number of qubits that the angles were fitted for.
        layers: The number of layers that they were fitted with.
    """
    for name, count in ("num_qubits", num_qubits), ("layers", layers):
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise ValueError(f"{name} must be a positive integer, not {count!r}.")
    angles = ParameterVector("x", angle_count(num_qubits, layers))
    circuit = QuantumCircuit(num_qubits, name="shallow_embedding")
    for wires, slot in circuit_gates(num_qubits, len(angles)):
        # qdp's first wire is the most significant, and Qiskit's last qubit is.
        qubits = [num_qubits - 1 - wire for wire in wires]
        if slot is None:
            circuit.cx(*qubits)
        else:
            circuit.ry(angles[slot], *qubits)
    return circuit
