"""Time a training step (forward, loss, backward) through QuantumLayer and in other libraries."""

import argparse
import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from harness import flags, machine, results, simulators
from harness.flags import BenchmarkError
from peers import footprint, plan
from peers.contenders import CONTENDERS, LIGHTNING_GPU, QDP
from peers.problem import ANGLES, EVERY_WIRE, NOISY, Problem
from peers.race import Heat, Limits, Track, print_row

SECTIONS = {
    "targets": "Stock templates on the CPU",
    "circuits": "Gate by gate, and re-uploading",
    "device": "Changing only the device's name",
    "jax": "A jitted step in JAX",
    "second-order": "A loss on the inputs' gradient",
    "per-sample": "Per-sample gradients",
    "single": "One sample a call",
    "forward": "Forward only, on large states",
    "matrices": "Trainable matrices",
    "noise": "Noisy circuits",
    "shots": "Finite shots and parameter shift",
    "gpu": "Stock templates on the GPU",
    "qubits": "Throughput against qubits",
    "batch": "Throughput against batch size",
    "fma": "The CPU kernels' share of the FMA peak",
    "scaling": "What a rotation costs an amplitude",
    "sizes": "The same for states that fit in the caches",
    "memory": "Peak memory",
    "startup": "Start-up",
}
MEMORY_SHAPES = [(16, 2, 64), (16, 50, 64), (16, 2, 2048)]
LARGEST_SHAPE = (26, 2, 1)

Row = dict[str, Any]


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    peers = list({c.flag: None for name, c in CONTENDERS.items() if not name.startswith(QDP)})
    half_the_memory = round(min(8, psutil.virtual_memory().available / 2**31), 1)
    add("--sections", nargs="+", choices=SECTIONS, help="default: all that can run here")
    add(
        "--shapes",
        nargs="+",
        type=flags.shape,
        default=[],
        metavar="Q,L,B",
        help="in place of its own",
    )
    add("--qubits", nargs="+", type=flags.integer(1, 30), default=[4, 8, 12, 16, 20])
    add("--batch-sizes", nargs="+", type=flags.count, default=[1, 8, 64, 512, 4096])
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto")
    add("--device-id", type=flags.integer(0), default=0, help="which GPU, when one is used")
    add("--rounds", type=flags.count, default=7, help="turns that each contender is timed for")
    add("--budget", type=flags.positive, default=3, help="seconds of turns for one cell")
    add("--timeout", type=flags.positive, default=60, help="seconds for one step, or compiling")
    add("--memory-gib", type=flags.positive, default=half_the_memory, help="for one contender")
    add("--json", type=flags.output_file, metavar="FILE", help="merge the results into this file")
    add("--plot", type=flags.plot_file, metavar="FILE", help="draw the sweeps")
    add("--plot-from", type=Path, metavar="FILE", help="time nothing; draw this result file")
    args = parser.parse_args(argv)
    if args.plot_from and not args.plot:
        parser.error("--plot-from needs --plot, the picture to write")
    return args


def read_report(path: Path, flag: str) -> dict[str, Any]:
    try:
        report = json.loads(path.read_text())
        if report["format"] == 1 and {"machine", "sections"} <= report.keys():
            return report
        problem = "its contents are another kind"
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"{type(error).__name__}: {error}"
    raise BenchmarkError(f"{flag}: {path} is not this script's result ({problem}). Name another.")


def open_report(path: Path | None, host: dict[str, Any]) -> dict[str, Any]:
    if path is None or not path.exists():
        return {"machine": host, "sections": {}}
    report = read_report(path, "--json")
    if different := [key for key in host if report["machine"].get(key) != host[key]]:
        raise BenchmarkError(
            f"--json: {path} was measured with other {' and '.join(different)}, so these "
            "results cannot join it. Name another file, or delete it."
        )
    return report


def unavailable_peers(with_gpu: bool) -> dict[str, str]:
    missing = {
        name: f"{module} is not installed (pip install --group peers)"
        for name, contender in CONTENDERS.items()
        for module in contender.imports
        if not module.startswith("qdp") and find_spec(module) is None
    }
    if with_gpu and (problem := simulators.lightning_gpu_problem()):
        missing[LIGHTNING_GPU] = problem
    return missing


def heats_for(section: str, args: argparse.Namespace, with_gpu: bool) -> list[Heat]:
    heats = {
        "targets": plan.cpu_targets(args.shapes),
        "circuits": plan.circuits(args.shapes),
        "device": plan.device_only(args.shapes),
        "jax": plan.jax(args.shapes),
        "second-order": plan.second_order(args.shapes),
        "per-sample": plan.per_sample(args.shapes),
        "single": plan.single(args.shapes),
        "forward": plan.forward(args.shapes),
        "matrices": plan.matrices(args.shapes),
        "noise": plan.noise(args.shapes),
        "shots": plan.shots(args.shapes),
        "gpu": plan.gpu_targets(args.shapes),
        "qubits": plan.sweep(args.shapes or plan.qubit_shapes(args.qubits), with_gpu),
        "batch": plan.sweep(args.shapes or plan.batch_shapes(args.batch_sizes), with_gpu),
    }[section]
    chosen = {n for n, c in CONTENDERS.items() if n.startswith(QDP) or c.flag in args.peers}
    return [replace(h, names=tuple(n for n in h.names if n in chosen)) for h in heats]


def print_fma_share(problem: Problem, figures: dict[str, float], target: float | None) -> None:
    print(
        f"{problem}: {figures['kernel_gfma']:,.1f} of {figures['peak_gfma']:,.1f} GFMA/s, "
        f"{figures['share']:.0%}  {results.verdict(figures['share'], target, '%')}\n"
    )


def measure(
    section: str, args: argparse.Namespace, track: Track, with_gpu: bool
) -> Iterator[tuple[Problem, Row]]:
    """Print and yield the section's rows, one by one."""
    if section == "fma":
        from harness.fma import measure_fma_share

        for size in args.shapes or plan.FMA_TARGETS:
            figures, target = measure_fma_share(*size), plan.FMA_TARGETS.get(size)
            print_fma_share(Problem(*size), figures, target)
            yield Problem(*size), {**figures, "target": target}
    elif section == "scaling":
        from harness.scaling import measure_cost

        for size in args.shapes or plan.SCALING_TARGETS:
            problem, target = (
                Problem(size[0], size[1], size[2], EVERY_WIRE),
                plan.SCALING_TARGETS.get(size),
            )
            row = measure_cost(size, plan.SCALING_BASE, args.rounds)
            print(
                f"{problem}: {row['picoseconds']:.0f} ps in {row['passes']} passes, "
                f"{row['ratio']:.2f}x the cost at {Problem(*plan.SCALING_BASE)}  "
                f"{results.verdict(row['ratio'], target, at_most=True)}",
                flush=True,
            )
            yield problem, row | {"target": target}
    elif section == "sizes":
        from harness.scaling import measure_sizes

        sizes = args.shapes or list(plan.SIZE_TARGETS)
        for size, row in zip(sizes, measure_sizes(sizes, args.rounds), strict=True):
            problem, target = (
                Problem(size[0], size[1], size[2], EVERY_WIRE),
                plan.SIZE_TARGETS.get(size),
            )
            verdict = results.verdict(row["ratio"], target, at_most=True)
            cost = f"{row['picoseconds']:.0f} ps, {row['ratio']:.2f}x the cheapest"
            print(f"{problem}: {cost}  {verdict}")
            yield problem, row | {"target": target}
    elif section == "memory":
        for qubits, layers, batch in args.shapes or MEMORY_SHAPES:
            problem = Problem(qubits, layers, batch, ANGLES)
            yield problem, footprint.memory(problem)
        if not args.shapes:
            problem = Problem(*LARGEST_SHAPE, EVERY_WIRE)
            yield problem, footprint.memory_in_states(problem)
            for size, target in plan.NOISY_MEMORY_TARGET_MIB.items():
                yield Problem(*size, NOISY), footprint.memory(Problem(*size, NOISY), target)
    elif section == "startup":
        for size in args.shapes or [plan.MAIN_SHAPE]:
            yield Problem(*size), footprint.startup(Problem(*size))
    else:
        for heat in heats_for(section, args, with_gpu):
            row = track.run(heat)
            print_row(str(heat.problem), row)
            yield heat.problem, row


def draw(report: dict[str, Any], path: Path) -> None:
    from harness.plots import plot_sweeps

    plot_sweeps(report, path)


def require_sweep(sections: Sequence[str]) -> None:
    if not {"qubits", "batch"} & set(sections):
        raise BenchmarkError("--plot has no sweep to draw. Run --sections qubits batch.")


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    if args.plot_from:
        report = read_report(args.plot_from, "--plot-from")
        require_sweep(report["sections"])
        return draw(report, args.plot)

    device, device_line = machine.choose_device(args.device, args.device_id)
    with_gpu = device.type == "cuda"
    sections = args.sections or [name for name in SECTIONS if with_gpu or name != "gpu"]
    if "gpu" in sections and not with_gpu:
        raise BenchmarkError(f"--sections gpu needs a GPU, but the device is {device_line}.")
    host = machine.describe(device)
    report = open_report(args.json, host)
    if args.plot:
        require_sweep([*sections, *report["sections"]])
    results.print_fields(
        "Configuration:",
        {
            "Device": device_line,
            "Machine": machine.one_line(host),
            "Precision": "float32",
            "Limits": f"{args.timeout:g} s a step and {args.memory_gib:g} GiB a contender",
        },
    )

    limits = Limits(args.rounds, args.budget, args.timeout, args.memory_gib)
    with closing(Track(limits, unavailable_peers(with_gpu))) as track:
        for section in sections:
            print(f">>> {SECTIONS[section]}\n", flush=True)
            measured = []
            for problem, row in measure(section, args, track, with_gpu):
                measured.append(row)
                report["sections"].setdefault(section, {})[str(problem)] = row
                if args.json:  # After every row, so that an interrupted run loses only one.
                    results.write_json(args.json, report)
            if with_gpu and section in ("qubits", "batch"):
                size = plan.crossover(measured, section)
                where = f"from {section} = {size}" if size else "at none of these sizes"
                print(f"The GPU overtakes the CPU {where}.\n")
    if args.plot:
        draw(report, args.plot)


if __name__ == "__main__":
    flags.run(main)
