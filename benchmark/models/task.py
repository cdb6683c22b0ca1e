"""What the benchmark needs from a model, and how a torch classifier provides it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import pennylane as qml
import torch

import qdp
from harness import mnist, simulators
from harness.mnist import Dataset

ENGINE, DEFAULT, LIGHTNING = "qdp.qubit", "default.qubit", "lightning.qubit"
# One adjoint pass for all outputs, in place of one for each. Which is faster depends on the model.
LIGHTNING_VJP = "lightning.qubit, device_vjp"

# layer(circuit, number of wires, weight shapes) makes the quantum layer on some simulator.
Layer = Callable[..., torch.nn.Module]
# A step returns the arrays that the simulators must agree on.
Step = Callable[[], list[Any]]


class Task(Protocol):
    @property
    def data(self) -> Callable[[], Dataset]: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def lightning_samples(self) -> int:
        """Lightning runs one sample at a time, so this many give its throughput."""

    @property
    def peers(self) -> tuple[str, ...]: ...
    @property
    def target(self) -> float:
        """How many times faster than default.qubit a step should be."""

    def step(self, simulator: str, x: torch.Tensor, y: torch.Tensor, seed: int) -> Step: ...

    def train(self, data: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        """Fit on the engine; the result has `test_accuracy`, or the largest `test_error`."""


def layer_on(simulator: str, circuit: Any, wires: int, **shapes: Any) -> torch.nn.Module:
    name, vjp = (LIGHTNING, True) if simulator == LIGHTNING_VJP else (simulator, False)
    qnode = simulators.qnode(circuit, name, wires, torch.float32, device_vjp=vjp)
    layer_type = qdp.nn.QuantumLayer if simulator == ENGINE else qml.qnn.TorchLayer
    return layer_type(qnode, shapes)


@dataclass(frozen=True)
class Classifier:
    """A torch model that gives one logit a class, trained by Adam on cross-entropy."""

    data: Callable[[], Dataset]
    build: Callable[[Layer], torch.nn.Module]
    steps: int = 500
    learning_rate: float = 0.02
    batch_size: int = 64
    lightning_samples: int = 32
    target: float = 20
    peers: tuple[str, ...] = (DEFAULT, LIGHTNING, LIGHTNING_VJP)

    def _model(self, simulator: str, seed: int) -> torch.nn.Module:
        torch.manual_seed(seed)
        return self.build(partial(layer_on, simulator))

    def step(self, simulator: str, x: torch.Tensor, y: torch.Tensor, seed: int) -> Step:
        model = self._model(simulator, seed)
        model.load_state_dict(self._model(DEFAULT, seed).state_dict())
        parameters = list(model.parameters())

        def step() -> list[torch.Tensor]:
            logits = model(x)
            loss = torch.nn.functional.cross_entropy(logits, y)
            return [logits, *torch.autograd.grad(loss, parameters)]

        def step_with_whole_keys() -> list[torch.Tensor]:
            # Lightning files final states under their inputs' repr, which NumPy abridges above
            # 1,000 values. Images with blank corners would share a state, and get wrong gradients.
            with np.printoptions(override_repr=lambda array: array.tobytes().hex()):
                return step()

        return step_with_whole_keys if simulator == LIGHTNING_VJP else step

    def train(self, data: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        model = self._model(ENGINE, seed)
        optimizer = torch.optim.Adam(model.parameters(), self.learning_rate, fused=True)
        losses = []
        for i in mnist.batch_indices(len(data.train_x), self.batch_size, steps or self.steps, seed):
            loss = torch.nn.functional.cross_entropy(model(data.train_x[i]), data.train_y[i])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            guesses = torch.cat([model(x).argmax(1) for x in data.test_x.split(256)])
        return {
            "steps": len(losses),
            "first_loss": losses[0],
            "last_loss": losses[-1],
            "test_accuracy": (guesses == data.test_y).double().mean().item(),
        }


def readout() -> torch.nn.Module:
    """From one expectation value a sample to two classes' logits."""
    return torch.nn.Sequential(torch.nn.Unflatten(0, (-1, 1)), torch.nn.Linear(1, 2))
