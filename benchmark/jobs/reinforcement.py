"""REINFORCE on a pole that is balanced on a cart, with one observation in each call."""

import math
import sys

import numpy as np
import pennylane as qml
import torch

steps, qubits, layers = int(sys.argv[1]), 4, 3
dev = qml.device("default.qubit", wires=qubits)


@qml.qnode(dev, interface="torch")
def policy(observation, scales, weights):
    for layer in range(layers):
        for wire in range(qubits):
            qml.RX(scales[layer, wire] * observation[wire], wires=wire)
            qml.RY(weights[layer, wire, 0], wires=wire)
            qml.RZ(weights[layer, wire, 1], wires=wire)
        for wire in range(qubits):
            qml.CZ(wires=[wire, (wire + 1) % qubits])
    return qml.expval(qml.Z(0) @ qml.Z(1) @ qml.Z(2) @ qml.Z(3))


def moved(state, action):
    _, speed, angle, spin = state
    push = ((20 * action - 10) + 0.05 * spin**2 * math.sin(angle)) / 1.1
    turn = (9.8 * math.sin(angle) - math.cos(angle) * push) / (2 / 3 - math.cos(angle) ** 2 / 22)
    return state + 0.02 * np.array([speed, push - turn * math.cos(angle) / 22, spin, turn])


torch.manual_seed(0)
rng = np.random.default_rng(0)
scales = torch.ones(layers, qubits, dtype=torch.float64, requires_grad=True)
weights = torch.rand(layers, qubits, 2, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.Adam([scales, weights], lr=0.01)
result = []
while sum(result) < steps:
    state, chances = rng.uniform(-0.05, 0.05, 4), []
    while abs(state[0]) < 2.4 and abs(state[2]) < 0.21 and len(chances) < 200:
        right = torch.sigmoid(4 * policy(torch.tensor(state), scales, weights))
        action = int(rng.random() < right.item())
        chances.append(right if action else 1 - right)
        state = moved(state, action)
    returns = torch.tensor(np.cumsum(0.99 ** np.arange(len(chances)))[::-1].copy())
    loss = -(torch.stack(chances).log() * (returns - returns.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(len(chances))
result += weights.flatten().tolist()
