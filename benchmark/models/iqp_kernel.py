"""A support vector machine on the IQP kernel, k(x, x') = |⟨φ(x)|φ(x')⟩|²."""

from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch
from sklearn.svm import SVC

import qdp
from harness import simulators
from harness.mnist import Dataset
from models.data import breast_cancer
from models.task import DEFAULT, ENGINE, LIGHTNING, Step

WIRES, REPEATS = range(10), 2


def circuit(inputs: torch.Tensor) -> Any:
    qml.IQPEmbedding(inputs, WIRES, n_repeats=REPEATS)
    return qml.state()


def states_on(simulator: str) -> Callable[[torch.Tensor], torch.Tensor]:
    """One state a sample, never one circuit a pair: every simulator's fastest way to a kernel."""
    if simulator == ENGINE:
        return lambda x: qdp.encode(x, method="iqp", n_repeats=REPEATS)
    qnode = simulators.qnode(circuit, simulator, len(WIRES), diff_method=None)
    return lambda x: torch.as_tensor(qnode(x)).to(torch.complex64)


class KernelMachine:
    """Its step is one Gram matrix."""

    batch_size = lightning_samples = 256
    target = 5
    peers = (DEFAULT, LIGHTNING)

    def data(self) -> Dataset:
        return breast_cancer(len(WIRES))

    def step(self, simulator: str, x: torch.Tensor, y: torch.Tensor, seed: int) -> Step:
        encode = states_on(simulator)

        def step() -> list[torch.Tensor]:
            states = encode(x)
            if simulator == ENGINE:
                return [qdp.fidelity(states)]
            overlaps = states @ states.mH
            return [overlaps.real**2 + overlaps.imag**2]

        return step

    def train(self, data: Dataset, seed: int, steps: int | None) -> dict[str, Any]:
        train, test = map(states_on(ENGINE), (data.train_x, data.test_x))
        svm = SVC(kernel="precomputed").fit(qdp.fidelity(train), data.train_y)
        return {"test_accuracy": svm.score(qdp.fidelity(test, train), data.test_y)}


TASK = KernelMachine()
