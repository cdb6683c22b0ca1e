"""The circuit-centric classifier of Bowles, Ahmed and Schuld, "Better than classical?" (2024).

MNIST 3 against 5, reduced to 10 principal components.
"""

import argparse
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pennylane as qml
import torch

import qdp
from harness import flags, machine, results
from harness.flags import BenchmarkError
from harness.mnist import Dataset

FEATURES, WIRES, LAYERS = 10, range(4), 4
BATCH_SIZE, LEARNING_RATE, INITIAL_BIAS, WINDOW = 32, 0.01, 0.01, 200
PUBLISHED = {"mean": 0.8657, "std": 0.0067, "runs": 5}


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds mnist_3-5_10d_train.csv and mnist_3-5_10d_test.csv")
    add("--runs", type=flags.count, default=5)
    add("--max-steps", type=flags.count, default=10_000)
    add("--seed", type=flags.seed, default=0, help="of the first run; each next run adds 1")
    add("--json", type=flags.output_file, metavar="FILE")
    return parser.parse_args(argv)


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    path = folder / f"mnist_3-5_{FEATURES}d_{split}.csv"
    try:
        table = np.loadtxt(path, delimiter=",", dtype=np.float32, ndmin=2)
        if table.shape[1] != FEATURES + 1 or not np.isin(table[:, -1], (-1, 1)).all():
            raise ValueError(f"each row must be {FEATURES} features, then a label of 1 or -1")
        if not np.isfinite(table).all():
            raise ValueError("it holds NaN or infinity")
    except (OSError, ValueError) as error:
        raise BenchmarkError(
            f"folder: cannot use {path} ({error}). See docs/running-benchmarks.md."
        ) from None
    return torch.from_numpy(table[:, :-1]), torch.from_numpy(table[:, -1])


def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    qml.AmplitudeEmbedding(inputs, WIRES, pad_with=1 / 16, normalize=True)
    qml.StronglyEntanglingLayers(weights, WIRES)
    return qml.expval(qml.Z(0))


def has_converged(losses: np.ndarray) -> bool:
    """The paper's rule: the last two windows' means differ by at most half a standard error."""
    if len(losses) < 2 * WINDOW:
        return False
    before, last = losses[-2 * WINDOW : -WINDOW], losses[-WINDOW:]
    return bool(abs(before.mean() - last.mean()) <= last.std() / (2 * math.sqrt(WINDOW)))


def run(data: Dataset, seed: int, max_steps: int) -> dict[str, Any]:
    start = perf_counter()
    torch.manual_seed(seed)
    qnode = qml.QNode(circuit, qml.device("qdp.qubit", wires=WIRES))
    layer = qdp.nn.QuantumLayer(qnode, {"weights": (LAYERS, len(WIRES), 3)})
    bias = torch.tensor(INITIAL_BIAS, requires_grad=True)
    optimizer = torch.optim.Adam([*layer.parameters(), bias], LEARNING_RATE, fused=True)
    losses = np.empty(max_steps)
    for step in range(max_steps):
        rows = torch.randint(len(data.train_x), (BATCH_SIZE,))
        outputs = layer(data.train_x[rows]) + bias
        loss = torch.nn.functional.mse_loss(outputs, data.train_y[rows]) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses[step] = loss.item()
        if converged := has_converged(losses[: step + 1]):
            break
    with torch.no_grad():
        right = torch.sign(layer(data.test_x) + bias) == data.test_y
    return {
        "seed": seed,
        "steps": step + 1,
        "converged": converged,
        "test_accuracy": right.double().mean().item(),
        "seconds": perf_counter() - start,
    }


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    train, test = (read_split(args.folder, split) for split in ("train", "test"))
    data, host = Dataset(*train, *test, "MNIST 3 against 5, PCA"), machine.describe()
    print(f"{len(data.train_x):,} training and {len(data.test_x):,} test rows")
    print(machine.one_line(host))
    runs = []
    for seed in range(args.seed, args.seed + args.runs):
        runs.append(result := run(data, seed, args.max_steps))
        print(
            f"seed {seed}: {result['test_accuracy']:.2%} after {result['steps']:,} steps"
            f"{'' if result['converged'] else ' (not converged)'}, {result['seconds']:.2f} s",
            flush=True,
        )
    accuracies = [result["test_accuracy"] for result in runs]
    ours = {"mean": statistics.mean(accuracies), "std": statistics.pstdev(accuracies)}
    ours |= {"runs": len(runs), "seconds": sum(result["seconds"] for result in runs)}
    for name, row in (("published", PUBLISHED), ("qdp", ours)):
        time = f", {row['seconds']:.1f} s in all" if "seconds" in row else ""
        print(f"{name:10}{100 * row['mean']:.2f} ± {row['std']:.2%} over {row['runs']} runs{time}")
    if args.json:
        report = {"config": results.settings(args), "machine": host, "runs": runs}
        results.write_json(args.json, report | {"qdp": ours, "published": PUBLISHED})


if __name__ == "__main__":
    flags.run(main)
