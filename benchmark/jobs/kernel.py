"""A kernel that is trained for alignment, and then its matrix for an SVM, one pair at a time."""

import sys

import pennylane as qml
from pennylane import numpy as np
from sklearn.datasets import make_moons
from sklearn.svm import SVC

steps, qubits, layers = int(sys.argv[1]), 5, 4
dev = qml.device("default.qubit", wires=qubits)


def feature_map(x, weights):
    for layer in weights:
        for wire in range(qubits):
            qml.Hadamard(wires=wire)
            qml.RZ(x[wire % 2], wires=wire)
            qml.RY(layer[0, wire], wires=wire)
        for wire in range(qubits):
            qml.CRZ(layer[1, wire], wires=[wire, (wire + 1) % qubits])


@qml.qnode(dev)
def overlap(first, second, weights):
    feature_map(first, weights)
    qml.adjoint(feature_map)(second, weights)
    return qml.probs(wires=range(qubits))


def kernel_with(weights):
    return lambda first, second: overlap(first, second, weights)[0]


def misalignment(weights, rows):
    kernel = kernel_with(weights)
    return -qml.kernels.target_alignment(X[rows], Y[rows], kernel, assume_normalized_kernel=True)


X, Y = make_moons(10 + steps // 2, noise=0.1, random_state=0)
X, Y = np.array(X, requires_grad=False), np.array(2 * Y - 1, requires_grad=False)
np.random.seed(0)
weights = np.random.uniform(0, 2 * np.pi, (layers, 2, qubits), requires_grad=True)
optimizer = qml.GradientDescentOptimizer(0.2)
for _ in range(steps):
    rows = np.concatenate([np.random.choice(np.flatnonzero(y == Y), 2, False) for y in (-1, 1)])
    weights = optimizer.step(misalignment, weights, rows=rows)
matrix = qml.kernels.square_kernel_matrix(X, kernel_with(weights), assume_normalized_kernel=True)
result = SVC(kernel="precomputed", tol=1e-9).fit(matrix, Y).decision_function(matrix)
