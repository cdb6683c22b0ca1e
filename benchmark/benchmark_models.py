"""Check published kinds of model against default.qubit, time them, and train them."""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter
from typing import Any

import pennylane as qml

from harness import flags, machine, mnist, results, timing
from harness.agreement import TOLERANCE, relative_gap
from harness.flags import BenchmarkError
from models.task import DEFAULT, ENGINE, Task

MODELS: tuple[str, ...] = (
    "amplitude",
    "reuploading",
    "qcnn",
    "dressed",
    "ten_class",
    "quanvolution",
    "iqp_kernel",
)
MODELS += ("physics", "jax_reuploading")
LIGHTNING_TARGET = 100


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS, help="default: all")
    add("--batch-size", type=flags.count, help="of the timed step (default: each model's own)")
    add("--steps", type=flags.count, help="of training (default: each model's own)")
    add("--rounds", type=flags.count, default=7, help="turns that each simulator is timed for")
    add("--skip-lightning", action="store_true")
    add("--seed", type=flags.seed, default=0)
    add("--json", type=flags.output_file, metavar="FILE")
    return parser.parse_args(argv)


def benchmark(name: str, task: Task, args: argparse.Namespace) -> dict[str, Any]:
    data = task.data()
    batch = args.batch_size or task.batch_size
    (rows,) = mnist.batch_indices(len(data.train_x), batch, 1, args.seed)
    samples, targets = {ENGINE: batch, DEFAULT: batch}, {DEFAULT: task.target}
    for peer in task.peers:
        if peer != DEFAULT and not args.skip_lightning:
            samples[peer], targets[peer] = min(batch, task.lightning_samples), LIGHTNING_TARGET

    def step_on(simulator: str, count: int) -> Any:
        x, y = data.train_x[rows[:count]], data.train_y[rows[:count]]
        return task.step(simulator, x, y, args.seed)

    steps = {simulator: step_on(simulator, count) for simulator, count in samples.items()}
    steps[ENGINE]()
    gaps = {}
    for peer in targets:  # This is the peers' warm-up too.
        pairs = zip(step_on(ENGINE, samples[peer])(), steps[peer](), strict=True)
        gaps[peer] = max(relative_gap(*qml.math.unwrap(pair)) for pair in pairs)
        if gaps[peer] > TOLERANCE:
            raise BenchmarkError(
                f"{name}: {ENGINE} and {peer} disagree: an output or a gradient differs by "
                f"{gaps[peer]:.2g} of its size, more than {TOLERANCE:g}. It was not timed."
            )

    timers = {simulator: partial(timing.time_calls, step) for simulator, step in steps.items()}
    turns = timing.take_turns(timers, args.rounds, budget_seconds=4)
    cells = {simulator: timing.summary(turns[simulator], samples[simulator]) for simulator in turns}
    print(f">>> {name}: {data.source}; batch {batch}")
    print(f"  {'':28}{'samples/s':>12}{'step ms':>12}{'differs by':>12}{'qdp is':>10}")
    for simulator, cell in cells.items():
        line = f"  {simulator:28}{cell['throughput']:12,.1f}{1e3 * cell['seconds']:12,.3f}"
        if simulator in targets:
            ratio, target = cells[ENGINE]["throughput"] / cell["throughput"], targets[simulator]
            cell |= {"gap": gaps[simulator], "qdp_ratio": ratio, "target": target}
            line += f"{gaps[simulator]:12.0e}{results.times(ratio):>10}"
            line += f"  {results.verdict(ratio, target)}"
        print(line + f"  (timed on {samples[simulator]} samples)" * (samples[simulator] != batch))

    start = perf_counter()
    training = task.train(data, args.seed, args.steps) | {"seconds": perf_counter() - start}
    length = f" for {training['steps']:,} steps" if "steps" in training else ""
    if "test_error" in training:
        score = f"an error of at most {training['test_error']:.2g} on"
    else:
        score = f"{training['test_accuracy']:.1%} of"
    print(
        f"  trained{length} on {ENGINE} and tested in {training['seconds']:.2f} s: "
        f"{score} {len(data.test_x):,} held-out samples\n",
        flush=True,
    )
    return {"data": data.source, "batch": batch, "cells": cells, "training": training}


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    host = machine.describe()
    results.print_fields(
        "Configuration:",
        {"Device": "cpu", "Machine": machine.one_line(host), "Precision": "float32"},
    )
    report: dict[str, Any] = {"config": results.settings(args), "machine": host, "models": {}}
    for name in args.models:
        if name.startswith("jax") and not (find_spec("jax") and find_spec("optax")):
            print(f">>> {name}: not run, as it needs JAX and optax (pip install --group peers)\n")
            continue
        report["models"][name] = benchmark(name, import_module(f"models.{name}").TASK, args)
        if args.json:
            results.write_json(args.json, report)


if __name__ == "__main__":
    flags.run(main)
