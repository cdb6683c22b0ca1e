"""Train one quantum classifier on MNIST 0 against 1, three ways, and compare time and losses.

native: PennyLane's AmplitudeEmbedding.  qdp: qdp.encode, then StatePrep on the same simulator.
fused: QuantumLayer on qdp.qubit. With --noise, the simulators are default.mixed and qdp.mixed.
"""

import argparse
import copy
import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from tqdm import tqdm

import qdp
from harness import flags, machine, mnist, results, simulators
from harness.agreement import MOST_STANDARD_ERRORS
from harness.flags import BenchmarkError
from harness.timing import time_calls, wait_for_gpu
from harness.training_paths import INITIAL_SCALE, Classifier, Encoded, Fused, Native, Setup
from qdp.backends import backend_for
from qdp.backends.memory import format_bytes, require_memory
from qdp.circuits.readings import MAX_MIXED_WIRES

LOSS_TOLERANCE = 1e-3
# Rounding differences compound under Adam, so only the start of a long run is held to agree.
COMPARED_BATCHES = 50
LEAST_TURNS = MOST_BATCHES_A_TURN = 10
TRACED_BATCHES = 2
# Density matrices that default.mixed holds for each sample, from its peak memory.
_MIXED_WORKING_STATES, _MIXED_STATES_AN_OPERATION = 12, 2

Batch = tuple[torch.Tensor, torch.Tensor]


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--batch-size", type=flags.count, default=64)
    add("--n-qubits", type=flags.integer(1, 30), default=10, help="under 10 shrinks the images")
    add("--n-layers", type=flags.count, default=2)
    add("--limit-batches", type=flags.count, default=50, help="batches to train on")
    add(
        "--min-seconds",
        type=flags.positive,
        default=5.0,
        help="time each path for this long, repeating batches in steps that are then undone",
    )
    add("--device-id", type=flags.integer(0), default=0, help="which GPU, when one is used")
    add("--learning-rate", type=flags.positive, default=0.01)
    add("--skip-pennylane", action="store_true", help="leave out the native path")
    add("--skip-qdp", action="store_true", help="leave out the qdp.encode path")
    add("--skip-fused", action="store_true", help="leave out the QuantumLayer path")
    add("--simulate-data-on-cuda", action="store_true", help="batches start on the GPU")
    add(
        "--backend",
        choices=["auto", "lightning.gpu", "lightning.qubit", "default.qubit", "default.mixed"],
        default="auto",
        help="the simulator of the native and qdp paths",
    )
    add("--noise", type=flags.chance, metavar="P", help="depolarise both wires after each CNOT")
    add("--shots", type=flags.count, metavar="N", help="and gradients by parameter shift")
    add("--precision", choices=["float32", "float64"], default="float32")
    add("--seed", type=flags.seed, default=0)
    mnist.add_flags(parser)
    add("--json", type=flags.output_file, metavar="FILE")
    add("--plot", type=flags.plot_file, metavar="FILE", help="loss against time, time by stage")
    add("--trace", type=flags.output_file, metavar="FILE", help="a Chrome trace")
    args = parser.parse_args(argv)
    if args.skip_pennylane and args.skip_qdp and args.skip_fused:
        parser.error("every path is skipped; drop --skip-pennylane, --skip-qdp or --skip-fused")
    if args.noise is not None and args.backend not in ("auto", "default.mixed"):
        parser.error(f"{args.backend} has no noise; drop --backend, or pass default.mixed")
    if args.noise is not None and args.n_qubits > MAX_MIXED_WIRES:
        parser.error(f"--noise takes {MAX_MIXED_WIRES} qubits at most; lower --n-qubits")
    if args.simulate_data_on_cuda and not torch.cuda.is_available():
        parser.error("--simulate-data-on-cuda needs a GPU, and torch finds none; drop the flag")
    return args


class Run:
    """One path's training, which goes on in turns with the others'."""

    def __init__(self, model: Classifier, learning_rate: float, first_batch: Batch) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
        with self.rehearsal():
            self.warmup_seconds = time_calls(lambda: self.step(*first_batch), 1)
            self.step_seconds = time_calls(lambda: self.step(*first_batch), 1)
        self.profile = qdp.profile()
        self.losses: list[torch.Tensor] = []
        self.elapsed: list[float] = []
        # For each turn, the mean time of a pass over its batches.
        self.turn_seconds: list[float] = []
        self.timed_seconds = 0.0

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Steps taken within it are undone."""
        weights, moments = copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()))
        yield
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with qdp.stage("loop.forward_total"):
            logits = self.model(images)
        with qdp.stage("loop.loss"):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits))
        with qdp.stage("loop.backward"):
            loss.backward()
        with qdp.stage("loop.optimizer"):
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss.detach()

    def train(self, batches: list[Batch], seconds: float, progress: tqdm) -> None:
        """One turn. A fast path first rehearses it, until the turn will have taken `seconds`."""
        spent, passes, trained = 0.0, 1, self.profile.total_ms / 1e3
        # The stages are profiled here too, so that every pass costs the same.
        with self.rehearsal(), qdp.profile():
            while spent + self.step_seconds * len(batches) < seconds:
                spent += time_calls(lambda: [self.step(*batch) for batch in batches], 1)
                self.step_seconds, passes = spent / (passes * len(batches)), passes + 1
        wait_for_gpu()
        with self.profile:
            start = perf_counter() - trained
            for batch in batches:
                self.losses.append(self.step(*batch))
                self.elapsed.append(perf_counter() - start)
                progress.update()
            wait_for_gpu()
        spent += self.profile.total_ms / 1e3 - trained
        self.step_seconds = spent / (passes * len(batches))
        self.turn_seconds.append(spent / passes)
        self.timed_seconds += spent

    @torch.no_grad()
    def result(self, data: mnist.Dataset, batch_size: int) -> dict[str, Any]:
        logits = torch.cat([self.model(images).cpu() for images in data.test_x.split(batch_size)])
        samples, seconds = batch_size * len(self.losses), sum(self.turn_seconds)
        return {
            "backend": self.model.backend,
            "samples": samples,
            "seconds": seconds,
            "throughput": samples / seconds,
            "turn_seconds": self.turn_seconds,
            "timed_seconds": self.timed_seconds,
            "warmup_seconds": self.warmup_seconds,
            "losses": torch.stack(self.losses).tolist(),
            "elapsed": self.elapsed,
            "test_accuracy": ((logits > 0) == data.test_y).double().mean().item(),
            "stages": self.profile.to_dict(),
        }


def print_result(run: Run, result: dict[str, Any]) -> None:
    results.print_fields(
        f">>> {run.model.title} Results:",
        {
            "Backend": result["backend"],
            "Warm-up (not counted)": f"{result['warmup_seconds']:.3f} s",
            "Total Time": f"{result['seconds']:.4f} s",
            "Timed For": f"{result['timed_seconds']:.1f} s, with any repeats",
            "Total Samples": result["samples"],
            "Throughput": f"{result['throughput']:.2f} samples/second",
            "Time per Sample": f"{1e3 / result['throughput']:.4f} ms",
            "Final Loss": f"{result['losses'][-1]:.4f} (first {result['losses'][0]:.4f})",
            "Test Accuracy": f"{result['test_accuracy']:.1%}",
        },
    )
    print(run.profile, end="\n\n")


def compare(paths: dict[str, dict[str, Any]], shots: int | None = None) -> None:
    """Print each path's gain over the first. A path whose losses differ has none: raise.

    With shots each path draws its own gradients, so only the first batch has the same weights.
    """
    compared, limit = COMPARED_BATCHES, LOSS_TOLERANCE
    if shots:
        # A loss moves no further than a logit does, and a batch's mean than one sample's.
        batch_size = min(path["samples"] // len(path["losses"]) for path in paths.values())
        compared, limit = 1, MOST_STANDARD_ERRORS * INITIAL_SCALE * (2 / shots / batch_size) ** 0.5
    for name, path in paths.items():
        if not all(map(math.isfinite, path["losses"])):
            raise BenchmarkError(f"the {name} path's loss is not finite. Lower --learning-rate.")
    (base_name, base), *others = paths.items()
    for name, path in others:
        pairs = zip(path["losses"], base["losses"], strict=True)
        gaps = [abs(ours - theirs) for ours, theirs in pairs][:compared]
        for batch, gap in enumerate(gaps):
            if gap > limit:
                raise BenchmarkError(
                    f"the {name} and {base_name} paths' losses differ by {gap:.2g} at batch "
                    f"{batch}, more than {limit:.2g}. If --precision float64 agrees, "
                    "the cause is rounding, which a high --learning-rate magnifies."
                )
        results.print_fields(
            f">>> Comparison, {name} against {base_name}:",
            {
                "Throughput Speedup": f"{path['throughput'] / base['throughput']:.2f}x",
                "Time Speedup": f"{base['seconds'] / path['seconds']:.2f}x",
                "Spread": spread(base.get("turn_seconds", []), path.get("turn_seconds", [])),
                "Largest Loss Difference": f"{max(gaps):.1e} over {len(gaps)} batches "
                f"(limit {limit:.2g})",
            },
        )


def spread(base: list[float], ours: list[float]) -> str:
    ratios = [theirs / seconds for theirs, seconds in zip(base, ours, strict=True)]
    if len(ratios) < 2:
        return "unknown, with fewer than two turns"
    return (
        f"{min(ratios):.2f}x to {max(ratios):.2f}x over {len(ratios)} turns, "
        f"median {statistics.median(ratios):.2f}x"
    )


def write_trace(runs: dict[str, Run], batches: list[Batch], path: Path) -> None:
    """Tracing slows a step, so it gets steps of its own, after the timed ones."""
    with torch.profiler.profile() as trace:
        for name, run in runs.items():
            with qdp.stage(name):
                for batch in batches:
                    run.step(*batch)
    with results.replacing(path) as temporary:
        trace.export_chrome_trace(str(temporary))


def default_mixed_problem(args: argparse.Namespace, device: torch.device) -> str | None:
    """Why default.mixed cannot train this model here, or None if it can."""
    operations = (2 + 2 * (args.noise is not None)) * args.n_qubits * args.n_layers
    held = _MIXED_WORKING_STATES + (0 if args.shots else _MIXED_STATES_AN_OPERATION * operations)
    # It works in double precision, whatever it is given.
    needed, free = (
        16 * held * args.batch_size * 4**args.n_qubits,
        backend_for(device).available_bytes(device),
    )
    if needed <= free // 2:
        return None
    return (
        f"default.mixed would need about {format_bytes(needed)}, more than half of the "
        f"{format_bytes(free)} that is free. Lower --n-qubits or --batch-size to time it."
    )


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    # This selects the GPU for the process, so it comes before lightning.gpu is tried.
    qdp_device, device_line = machine.choose_device("auto", args.device_id)
    choice = args.backend
    if choice == "auto" and (args.shots or args.noise is not None):
        choice = "default.qubit" if args.noise is None else "default.mixed"
    simulator, simulator_line = simulators.choose_simulator(choice)
    if choice != args.backend:
        simulator_line += (
            " (auto: it keeps a batch whole)" if args.noise is None else " (auto: it has noise)"
        )
    dtype = getattr(torch, args.precision)
    has_peer = not (args.skip_pennylane and args.skip_qdp)
    if (
        has_peer
        and simulator == "default.mixed"
        and (problem := default_mixed_problem(args, qdp_device))
    ):
        if args.skip_fused:
            raise BenchmarkError(problem)
        print(f"The native and qdp paths are left out: {problem}\n")
        args.skip_pennylane = args.skip_qdp = True
    if not (args.skip_pennylane and args.skip_qdp):
        require_memory(
            # The padded batch, its states, and the simulator's copy.
            (3 * args.batch_size << args.n_qubits) * dtype.to_complex().itemsize,
            torch.device("cpu"),
            f"a batch of {args.batch_size} on {args.n_qubits} qubits",
            "Lower --batch-size or --n-qubits.",
        )
    data = mnist.load(args.data_dir, args.download).only(0, 1)
    data = data.with_inputs(
        *(mnist.fit(x, args.n_qubits, dtype) for x in (data.train_x, data.test_x))
    )
    data_device = torch.device("cuda" if args.simulate_data_on_cuda else "cpu")
    host = machine.describe(qdp_device)
    results.print_fields(
        "Configuration:",
        {
            "Data": f"{data.source}; {len(data.train_x):,} training and "
            f"{len(data.test_x):,} test images, starting on {data_device}",
            "Images": mnist.describe_fit(data.train_x, args.n_qubits),
            "Qubits": args.n_qubits,
            "Layers": args.n_layers,
            "Batch Size": args.batch_size,
            "Batches": args.limit_batches,
            "Learning Rate": args.learning_rate,
            "Noise": "none" if args.noise is None else f"{args.noise:g} after each CNOT",
            "Shots": args.shots or "none",
            "Precision": args.precision,
            "Seed": args.seed,
            "Backend": simulator_line,
            "Differentiation": "parameter-shift"
            if args.shots
            else simulators.diff_method(simulator),
            "QDP Device": device_line,
            "Machine": machine.one_line(host),
        },
    )

    order = mnist.batch_indices(len(data.train_x), args.batch_size, args.limit_batches, args.seed)

    def batches(indices: torch.Tensor) -> list[Batch]:
        return [
            (data.train_x[i].to(data_device), data.train_y[i].to(data_device, dtype))
            for i in indices
        ]

    setup = Setup(
        args.n_qubits,
        args.n_layers,
        dtype,
        args.seed,
        simulator,
        qdp_device,
        args.noise,
        args.shots,
    )
    runs = {
        name: Run(path(setup), args.learning_rate, batches(order[:1])[0])
        for name, path, skipped in (
            ("native", Native, args.skip_pennylane),
            ("qdp", Encoded, args.skip_qdp),
            ("fused", Fused, args.skip_fused),
        )
        if not skipped
    }
    # disable=None draws the bar only on a terminal.
    with tqdm(total=len(runs) * len(order), unit="batch", leave=False, disable=None) as progress:
        turns = max(min(LEAST_TURNS, len(order)), math.ceil(len(order) / MOST_BATCHES_A_TURN))
        for indices in order.tensor_split(turns):
            turn = batches(indices)
            for name, run in runs.items():
                progress.set_description(name)
                run.train(turn, args.min_seconds / turns, progress)

    paths = {name: run.result(data, args.batch_size) for name, run in runs.items()}
    for name, run in runs.items():
        print_result(run, paths[name])
    config = results.settings(args) | {"data": data.source, "qdp_device": str(qdp_device)}
    report = {"config": config, "machine": host, "paths": paths}
    if args.json:
        results.write_json(args.json, report)
    if args.plot:
        from harness.plots import plot_training

        plot_training(report, args.plot)
    if args.trace:
        write_trace(runs, batches(order[:TRACED_BATCHES]), args.trace)
    compare(paths, args.shots)


if __name__ == "__main__":
    flags.run(main)
