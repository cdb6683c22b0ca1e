"""The ground state of an Ising chain, by natural gradient with the full metric tensor."""

import sys

import pennylane as qml
from pennylane import numpy as np

steps, qubits, layers = int(sys.argv[1]), 6, 3
dev = qml.device("default.qubit", wires=qubits)
couplings = [qml.Z(wire) @ qml.Z(wire + 1) for wire in range(qubits - 1)]
hamiltonian = -1.0 * qml.sum(*couplings, *(qml.X(wire) for wire in range(qubits)))


@qml.qnode(dev)
def energy(weights):
    for layer in weights:
        for wire in range(qubits):
            qml.RY(layer[wire, 0], wires=wire)
            qml.RZ(layer[wire, 1], wires=wire)
        for wire in range(qubits - 1):
            qml.CNOT(wires=[wire, wire + 1])
    return qml.expval(hamiltonian)


metric = qml.adjoint_metric_tensor(energy)
np.random.seed(0)
weights = np.random.uniform(0, np.pi, (layers, qubits, 2), requires_grad=True)
optimizer = qml.QNGOptimizer(0.02, lam=0.01)
result = []
for _ in range(steps):
    weights, value = optimizer.step_and_cost(energy, weights, metric_tensor_fn=metric)
    result.append(value)
