"""Whole scripts, each in a new process, as they are and with one line changed to use qdp."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import agreement, flags, machine, results, script
from harness.flags import BenchmarkError

MEDIAN_TARGET, LEAST_TARGET = 20, 2
_PURE = "default.qubit", "lightning.qubit"
_JIT = "@qml.qnode(", "@qdp.jit\n@qml.qnode("
_LAYER = "qml.qnn.TorchLayer(", "qdp.nn.QuantumLayer("


class Job(NamedTuple):
    steps: int  # About a minute's worth for the faster peer, on two cores.
    change: tuple[str, str]
    simulators: Sequence[str]  # The likely winner first, since its time limits the others'.


JOBS = {
    "classifier": Job(150, _JIT, _PURE[::-1]),
    "kernel": Job(48, _JIT, _PURE),
    "natural_gradient": Job(18, ("qml.adjoint_metric_tensor(", "qdp.metric_tensor("), _PURE),
    "lstm": Job(140, _LAYER, _PURE),
    "reinforcement": Job(5300, _JIT, _PURE[::-1]),
    "jax_model": Job(4200, ('"default.qubit"', '"qdp.qubit"'), _PURE),
    "noisy": Job(190, _LAYER, ["default.mixed"]),
}


def sources_of(name: str) -> dict[str, str]:
    """The script for each simulator, and last for qdp."""
    job, text = JOBS[name], (Path(__file__).parent / "jobs" / f"{name}.py").read_text("utf-8")
    if text.count(job.change[0]) != 1:
        raise BenchmarkError(f"jobs/{name}.py must have {job.change[0]} exactly once.")
    sources = {each: text.replace('"default.qubit"', f'"{each}"') for each in job.simulators}
    return sources | {"qdp": f"import qdp\n{text.replace(*job.change)}"}


def _finished(name: str, *arguments: Any) -> dict[str, Any]:
    if "stopped" in (figures := script.run(*arguments)):
        raise BenchmarkError(f"{name} with qdp was stopped, since {figures['stopped']}")
    return figures


def measure(name: str, scale: float, timeout: float) -> dict[str, Any]:
    """qdp runs before, between and after the peers, and its median counts."""
    sources, steps = sources_of(name), max(1, round(scale * JOBS[name].steps))
    ours = name, sources.pop("qdp"), steps, timeout
    _finished(name, ours[1], 1, timeout)  # So that the kernels are in the cache.
    runs, peers, seconds = [_finished(*ours)], dict[str, Any](), dict[str, float]()
    for simulator, source in sources.items():
        figures = script.run(source, steps, min([timeout, *(2 + s for s in seconds.values())]))
        peers[simulator] = figures.get("stopped") or figures["seconds"]
        if "result" in figures:
            seconds[simulator] = figures["seconds"]
            if not (gap := agreement.relative_gap(runs[0]["result"], figures["result"])) <= 1e-5:
                raise BenchmarkError(f"in {name}, qdp and {simulator} differ by {gap:.1e}.")
        runs.append(_finished(*ours))
    if not seconds:
        raise BenchmarkError(f"no peer finished {name}: {peers}. Raise --timeout.")
    own = statistics.median(run["seconds"] for run in runs)
    row = {"steps": steps, "seconds": own, "peers": peers, "ratio": min(seconds.values()) / own}
    return row | {"shares": _finished(*ours, True)["shares"]}


def report(name: str, row: dict[str, Any]) -> None:
    peers = (
        f"{who} {took:.1f} s" if isinstance(took, float) else f"{who} was stopped, as {took}"
        for who, took in row["peers"].items()
    )
    shares = ", ".join(f"{stage} {share:.0%}" for stage, share in sorted(row["shares"].items()))
    print(
        f"{name}: {results.times(row['ratio'])} (qdp {row['seconds']:.2f} s; {'; '.join(peers)})\n"
        f"  within qdp: {sum(row['shares'].values()):.0%} ({shares})",
        flush=True,
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--scale", type=flags.positive, default=1.0, help="of each job's steps")
    parser.add_argument("--timeout", type=flags.positive, default=240.0, help="seconds for a run")
    parser.add_argument("--json", type=flags.output_file, metavar="FILE")
    args = parser.parse_args(argv)
    described, rows = machine.describe(), {}
    print(machine.one_line(described), flush=True)
    for name in args.jobs:
        rows[name] = measure(name, args.scale, args.timeout)
        report(name, rows[name])
    ratios = [row["ratio"] for row in rows.values()]
    median, least = statistics.median(ratios), min(ratios)
    print(f"median: {results.times(median)}; {results.verdict(median, MEDIAN_TARGET)}")
    print(f"least: {results.times(least)}; {results.verdict(least, LEAST_TARGET)}")
    results.write_run(args, described, jobs=rows, median=median)


if __name__ == "__main__":
    flags.run(main)
