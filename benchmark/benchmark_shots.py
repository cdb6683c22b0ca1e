"""Training steps with shots that ask much: every wire, a long Hamiltonian, and noise."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch

import qdp
from harness import agreement, contest, flags, machine, results, timing
from harness.flags import BenchmarkError
from peers.problem import Problem

SHOTS, _REDRAWS = 1000, 40

Step = Callable[[], tuple[Any, Any]]


def training_step(
    template: Any,
    shape: tuple[int, ...],
    batch: int,
    measure: Any,
    simulator: str = "qdp.qubit",
    shots: int | None = SHOTS,
) -> Step:
    """Where there are many outputs, the loss is the mean of the first."""
    wires, generator = range(shape[1]), torch.Generator().manual_seed(0)
    rows = torch.rand(batch, 1 << len(wires), generator=generator)
    start = {"weights": 6 * torch.rand(shape, generator=generator)}

    def circuit(inputs: Any, weights: Any) -> Any:
        qml.AmplitudeEmbedding(inputs, wires, normalize=True)
        template(weights, wires)
        return measure()

    qnode = qml.QNode(circuit, qml.device(simulator, seed=0), shots=shots)
    kind = qdp.nn.QuantumLayer if simulator.startswith("qdp") else qml.qnn.TorchLayer
    layer = kind(qnode, {"weights": shape}, start)

    def step() -> tuple[Any, Any]:
        loss = layer(rows).reshape(batch, -1)[:, 0].mean()
        return loss.item(), torch.autograd.grad(loss, layer.weights)[0].numpy()

    return step


def compared(steps: dict[str, Step], rounds: int) -> dict[str, Any]:
    """The ratio is the second's time over the first's. A slow second is timed on its one call."""
    (_, ours), (name, theirs) = steps.items()
    draws, found = [ours() for _ in range(_REDRAWS)], list[Any]()
    once = timing.time_calls(lambda: found.append(theirs()), 1)
    if not (gap := agreement.standard_errors(draws, found[0])) <= agreement.MOST_STANDARD_ERRORS:
        raise BenchmarkError(f"qdp and {name} differ by {gap:.1f} standard errors.")
    timed = {n: step for n, step in steps.items() if step is ours or once < 60}
    seconds = dict.fromkeys(steps, once) | timing.medians(timed, rounds)
    first, second = seconds.values()
    return {"seconds": seconds, "ratio": second / first}


def every_wire(args: argparse.Namespace) -> dict[str, Any]:
    step = partial(training_step, qml.StronglyEntanglingLayers, (2, 10, 3), 64)
    steps = {
        "one wire": step(lambda: qml.expval(qml.Z(0))),
        "every wire": step(lambda: [qml.expval(qml.Z(wire)) for wire in range(10)]),
    }
    return compared(steps, args.rounds)


def hamiltonian(args: argparse.Namespace) -> dict[str, Any]:
    rng, wires = np.random.default_rng(0), range(args.qubits)
    letters = rng.choice(list("IXYZ"), (args.terms, args.qubits)).tolist()
    words = [qml.pauli.PauliWord(dict(zip(wires, each, strict=True))) for each in letters]
    total = qml.Hamiltonian(rng.normal(size=args.terms), [word.operation(wires) for word in words])
    measure = partial(qml.expval, total)
    step = partial(training_step, qml.BasicEntanglerLayers, (1, args.qubits), 4, measure)
    return compared({"qdp": step(), "default.qubit": step("default.qubit")}, args.rounds)


def noisy_layers(weights: Any, wires: range) -> None:
    problem = Problem(len(wires), len(weights), 1)
    for layer in range(len(weights)):
        problem.noisy_layer(weights, layer)


def noise(args: argparse.Namespace) -> dict[str, Any]:
    """The ratio is the exact step's time over that with shots."""
    shape, measure = (2, args.noisy_qubits, 3), lambda: qml.expval(qml.Z(0))
    step = partial(training_step, noisy_layers, shape, 64, measure, "qdp.mixed")
    return compared({"with shots": step(), "exact": step(None)}, args.rounds)


# Each with its target, and whether that is an upper bound.
JOBS = {
    "every-wire": (every_wire, 3, True),
    "hamiltonian": (hamiltonian, 100, False),
    "noise": (noise, None, False),
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--qubits", type=flags.integer(2, 20), default=12, help="of the Hamiltonian"
    )
    parser.add_argument("--noisy-qubits", type=flags.integer(2, 12), default=10)
    parser.add_argument("--terms", type=flags.count, default=1000)
    parser.add_argument("--rounds", type=flags.count, default=15)
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    described, rows = machine.describe(), {}
    print(machine.one_line(described), flush=True)
    for name in args.jobs:
        job, target, at_most = JOBS[name]
        rows[name] = job(args)
        contest.report(name, rows[name], target, at_most)
    results.write_run(args, described, jobs=rows)


if __name__ == "__main__":
    flags.run(main)
