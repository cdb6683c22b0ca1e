"""A re-uploading classifier of digits, written gate by gate, and trained under jax.jit."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml
from sklearn.datasets import load_digits

steps, qubits, layers, batch_size = int(sys.argv[1]), 8, 4, 64
jax.config.update("jax_enable_x64", True)
dev = qml.device("default.qubit", wires=qubits)


@qml.qnode(dev, interface="jax")
def circuit(weights, x):
    for layer in range(layers):
        for wire in range(qubits):
            qml.RY(x[layer * qubits + wire], wires=wire)
            qml.Rot(*weights[layer, wire], wires=wire)
        for wire in range(qubits):
            qml.CNOT(wires=[wire, (wire + 1) % qubits])
    return qml.expval(qml.Z(0))


def cost(weights, X, Y):
    return jnp.mean((jax.vmap(circuit, (None, 0))(weights, X) - Y) ** 2)


@jax.jit
def update(weights, state, X, Y):
    loss, gradient = jax.value_and_grad(cost)(weights, X, Y)
    changes, state = optimizer.update(gradient, state)
    return optax.apply_updates(weights, changes), state, loss


digits = load_digits()
X, Y = digits.data.reshape(-1, 32, 2).mean(-1) / 16, 2.0 * (digits.target % 2) - 1
rng = np.random.default_rng(0)
weights = jnp.array(rng.normal(0, 0.1, (layers, qubits, 3)))
optimizer = optax.adam(0.002)
state = optimizer.init(weights)
result = []
for step in range(steps):
    batch = rng.integers(len(X), size=batch_size)
    weights, state, loss = update(weights, state, X[batch], Y[batch])
    if step % 20 == 0 or step == steps - 1:
        result.append(float(loss))
