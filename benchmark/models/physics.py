"""A physics-informed model: a circuit learns to solve u′ = −λu(κ + tan λx), with u(0) = 1.

The loss holds the circuit's derivative by its input, so training takes second derivatives. The
problem is that of Kyriienko, Paine and Elfving, "Solving nonlinear differential equations with
differentiable quantum circuits" (2021). Its solution is exp(−κλx) cos λx.
"""

from dataclasses import dataclass
from typing import Any

import pennylane as qml
import torch

from harness import mnist
from harness.mnist import Dataset
from models.task import DEFAULT, ENGINE, Step, layer_on

WIRES, LAYERS, LAMBDA, KAPPA = range(6), 3, 8.0, 0.1
# Each wire's ⟨Z⟩ starts as a Chebyshev polynomial of this degree.
DEGREES = torch.arange(1.0, len(WIRES) + 1)


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    qml.AngleEmbedding(torch.arccos(inputs) * DEGREES, WIRES, rotation="Y")
    qml.StronglyEntanglingLayers(weights, WIRES)
    return qml.expval(qml.sum(*(qml.Z(wire) for wire in WIRES)))


def points() -> Dataset:
    x = torch.linspace(0, 0.9, 80)[:, None]
    solution = torch.exp(-KAPPA * LAMBDA * x[:, 0]) * torch.cos(LAMBDA * x[:, 0])
    return mnist.split(x, solution, "points of a damped oscillation")


def solve(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Shifted so that u(0) = 1 whatever the weights."""
    values = layer(torch.cat([x.new_zeros(1, 1), x]))
    return values[1:] - values[0] + 1


def residual(layer: torch.nn.Module, x: torch.Tensor) -> torch.Tensor:
    """Of the equation times cos(λx) / λ, which has no poles."""
    x = x.clone().requires_grad_()
    u, turn = solve(layer, x), LAMBDA * x.detach()[:, 0]
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    return (slope[:, 0] / LAMBDA + KAPPA * u) * turn.cos() + u * turn.sin()


@dataclass(frozen=True)
class Oscillator:
    batch_size: int = 64
    lightning_samples: int = 0
    peers: tuple[str, ...] = (DEFAULT,)  # Lightning's adjoint method has no second derivatives.
    target: float = 20

    data = staticmethod(points)

    def _layer(self, simulator: str, seed: int) -> torch.nn.Module:
        torch.manual_seed(seed)
        return layer_on(simulator, circuit, len(WIRES), weights=(LAYERS, len(WIRES), 3))

    def step(self, simulator: str, x: torch.Tensor, y: torch.Tensor, seed: int) -> Step:
        layer = self._layer(simulator, seed)

        def step() -> list[torch.Tensor]:
            errors = residual(layer, x)
            return [errors, *torch.autograd.grad(errors.square().mean(), list(layer.parameters()))]

        return step

    def train(self, data: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        layer, losses = self._layer(ENGINE, seed), []
        optimizer = torch.optim.Adam(layer.parameters(), 0.03)
        for _ in range(steps or 1000):
            loss = residual(layer, data.train_x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            error = (solve(layer, data.test_x) - data.test_y).abs().max().item()
        report = {"steps": len(losses), "first_loss": losses[0], "last_loss": losses[-1]}
        return report | {"test_error": error}


TASK = Oscillator()
