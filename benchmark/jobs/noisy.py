"""A short run of a classifier of wines, with depolarising noise after each layer."""

import sys

import pennylane as qml
import torch
from sklearn.datasets import load_wine

steps, qubits, layers, batch_size = int(sys.argv[1]), 6, 3, 32
torch.set_default_dtype(torch.float64)
dev = qml.device("default.mixed", wires=qubits)


@qml.qnode(dev, interface="torch")
def circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(qubits), rotation="Y")
    for layer in weights:
        qml.StronglyEntanglingLayers(layer[None], wires=range(qubits))
        for wire in range(qubits):
            qml.DepolarizingChannel(0.01, wires=wire)
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


torch.manual_seed(0)
wine = load_wine()
X, Y = torch.tensor(wine.data), torch.tensor(wine.target)
X = (X - X.mean(0)) / X.std(0)
quantum = qml.qnn.TorchLayer(circuit, {"weights": (layers, qubits, 3)})
model = torch.nn.Sequential(torch.nn.Linear(13, qubits), quantum)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
result = []
for _ in range(steps):
    batch = torch.randint(len(X), (batch_size,))
    loss = torch.nn.functional.cross_entropy(4 * model(X[batch]), Y[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
