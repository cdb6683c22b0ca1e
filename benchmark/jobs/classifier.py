"""A variational classifier on Iris: a loop over samples, qml.grad and PennyLane's Adam."""

import sys

import pennylane as qml
from pennylane import numpy as np
from sklearn.datasets import load_iris

steps, qubits, layers, batch_size = int(sys.argv[1]), 4, 6, 16
dev = qml.device("default.qubit", wires=qubits)


@qml.qnode(dev)
def circuit(weights, x):
    for wire in range(qubits):
        qml.RY(x[wire], wires=wire)
    for layer in weights:
        for wire in range(qubits):
            qml.Rot(*layer[wire], wires=wire)
        for wire in range(qubits):
            qml.CNOT(wires=[wire, (wire + 1) % qubits])
    return qml.expval(qml.Z(0))


def cost(weights, bias, X, Y):
    predictions = [circuit(weights, x) + bias for x in X]
    return np.mean((Y - qml.math.stack(predictions)) ** 2)


iris = load_iris()
X = np.array(iris.data[50:] / 3, requires_grad=False)
Y = np.array(2.0 * iris.target[50:] - 3, requires_grad=False)
np.random.seed(0)
weights = 0.1 * np.random.randn(layers, qubits, 3, requires_grad=True)
bias = np.array(0.0, requires_grad=True)
optimizer = qml.AdamOptimizer(0.02)
result = []
for step in range(steps):
    batch = np.random.randint(0, len(X), batch_size)
    weights, bias, _, _ = optimizer.step(cost, weights, bias, X[batch], Y[batch])
    if step % 10 == 0:
        result.append(cost(weights, bias, X, Y))
