"""Data re-uploading in JAX: written gate by gate for one sample, mapped, and trained with optax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
import pennylane as qml
import torch

from harness import mnist, simulators
from harness.mnist import Dataset
from models.data import breast_cancer
from models.task import DEFAULT, ENGINE, Step

WIRES, LAYERS = range(6), 3


def circuit(parameters: dict[str, Any], x: Any) -> Any:
    for layer in range(LAYERS):
        for wire in WIRES:
            qml.RY(x[wire] * parameters["scales"][layer, wire], wire)
            qml.Rot(*parameters["weights"][layer, wire], wire)
        for wire in WIRES:
            qml.CZ([wire, (wire + 1) % len(WIRES)])
    return qml.expval(qml.Z(0))


def model_on(simulator: str) -> Callable[..., Any]:
    """Gives the logit of class 1 for each row."""
    mapped = jax.vmap(simulators.qnode(circuit, simulator, len(WIRES), interface="jax"), (None, 0))
    return lambda parameters, x: parameters["gain"] * mapped(parameters, x) + parameters["bias"]


def loss_of(model: Callable[..., Any]) -> Callable[..., Any]:
    return lambda parameters, x, y: optax.sigmoid_binary_cross_entropy(
        model(parameters, x), y
    ).mean()


def first_parameters(seed: int) -> dict[str, Any]:
    weights = jax.random.uniform(jax.random.key(seed), (LAYERS, len(WIRES), 3), maxval=2 * jnp.pi)
    return {
        "scales": jnp.ones(weights.shape[:2]),
        "weights": weights,
        "gain": jnp.ones(()),
        "bias": jnp.zeros(()),
    }


@dataclass(frozen=True)
class JaxClassifier:
    batch_size: int = 64
    lightning_samples: int = 0
    peers: tuple[str, ...] = (DEFAULT,)
    target: float = 6

    @staticmethod
    def data() -> Dataset:
        return breast_cancer(len(WIRES))

    def step(self, simulator: str, x: torch.Tensor, y: torch.Tensor, seed: int) -> Step:
        step = jax.jit(jax.value_and_grad(loss_of(model_on(simulator))))
        arguments = first_parameters(seed), jnp.array(x.numpy()), jnp.array(y.float().numpy())
        return lambda: jax.tree.leaves(jax.block_until_ready(step(*arguments)))

    def train(self, data: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        model, optimizer = model_on(ENGINE), optax.adam(0.02)
        x, y = jnp.array(data.train_x.numpy()), jnp.array(data.train_y.float().numpy())
        batches = mnist.batch_indices(len(x), self.batch_size, steps or 500, seed).numpy()

        def update(carry: Any, rows: Any) -> Any:
            parameters, state = carry
            loss, gradients = jax.value_and_grad(loss_of(model))(parameters, x[rows], y[rows])
            updates, state = optimizer.update(gradients, state)
            return (optax.apply_updates(parameters, updates), state), loss

        start = first_parameters(seed)
        (parameters, _), losses = jax.lax.scan(update, (start, optimizer.init(start)), batches)
        guesses = jax.jit(model)(parameters, data.test_x.numpy()) > 0
        return {
            "steps": len(losses),
            "first_loss": float(losses[0]),
            "last_loss": float(losses[-1]),
            "test_accuracy": float((guesses == data.test_y.numpy()).mean()),
        }


TASK = JaxClassifier()
