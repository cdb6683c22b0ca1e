"""One problem, several contenders: check that they agree, then time them in turns."""

from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from harness import results, timing
from harness.agreement import MOST_STANDARD_ERRORS, TOLERANCE, relative_gap, standard_errors
from harness.flags import BenchmarkError
from peers.contenders import CONTENDERS
from peers.problem import SAMPLED, Problem
from peers.worker import Stopped, Worker

_REDRAWS = 60


@dataclass(frozen=True)
class Limits:
    rounds: int
    budget_seconds: float
    timeout_seconds: float
    memory_gib: float


@dataclass(frozen=True)
class Heat:
    """The first name is qdp's. `targets[ours, peer]` is how many times faster ours should be.

    With `sooner`, each contender starts a new process, and their first calls are compared too.
    """

    problem: Problem
    names: tuple[str, ...]
    targets: dict[tuple[str, str], float] = field(default_factory=dict)
    sooner: dict[str, float] = field(default_factory=dict)


class Track:
    def __init__(self, limits: Limits, unavailable: dict[str, str]) -> None:
        self._limits, self._unavailable = limits, unavailable
        self._workers = {
            name: Worker(contender, limits.timeout_seconds, limits.memory_gib)
            for name, contender in CONTENDERS.items()
        }
        self._outgrown: list[tuple[str, Problem, str]] = []

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _excuse(self, name: str, problem: Problem) -> str | None:
        for other, smaller, reason in self._outgrown:
            if (other, smaller.circuit, smaller.task) == (name, problem.circuit, problem.task) and (
                smaller.qubits <= problem.qubits
                and smaller.layers <= problem.layers
                and smaller.batch << smaller.qubits <= problem.batch << problem.qubits
            ):
                return f"{reason} at {smaller}"
        return self._unavailable.get(name)

    def run(self, heat: Heat) -> dict[str, Any]:
        problem, ours = heat.problem, heat.names[0]
        cells: dict[str, dict[str, Any]] = {}
        for name in heat.names:
            excuse = self._excuse(name, problem)
            cells[name] = {"not_timed": excuse} if excuse else {}

        if ours in self._unavailable:
            return {
                **asdict(problem),
                "cells": {ours: cells[ours]},
                "ratios": [],
                "limits": asdict(self._limits),
            }

        def attempt(name: str, method: str, *arguments: Any) -> Any:
            """The worker's reply; or None, with the reason left in its cell."""
            try:
                if method == "load":
                    return self._workers[name].wait_until_loaded()
                return self._workers[name].call(method, *arguments)
            except Stopped as stop:
                if name == ours:
                    raise BenchmarkError(f"{name} failed at {problem}: {stop}") from None
                if stop.outgrown:
                    self._outgrown.append((name, problem, str(stop)))
                cells[name] = {"not_timed": str(stop)}
                return None

        def running() -> list[str]:
            return [name for name, cell in cells.items() if "not_timed" not in cell]

        if heat.sooner and ours in running():
            attempt(ours, "answer", problem)  # It fills the kernel cache.
            for name in running():
                self._workers[name].stop()
        # All import together, and finish before anything is timed.
        for name in running():
            self._workers[name].start()
        for name in running():
            attempt(name, "load")

        expected, first_seconds = {}, {}
        for name in running():
            part = CONTENDERS[name].part_of(problem)
            if (reply := attempt(name, "prepare", part)) is None:
                continue
            first_seconds[name], answer = reply
            if name == ours:
                expected[part] = answer
            elif part not in expected:
                expected[part] = attempt(ours, "answer", part)
            gap, most = max(map(relative_gap, expected[part], answer)), TOLERANCE
            if part.task == SAMPLED:
                again = [attempt(ours, "answer", part) for _ in range(_REDRAWS)]
                gap, most = standard_errors(again, answer), MOST_STANDARD_ERRORS
            if gap > most:
                raise BenchmarkError(
                    f"{name} and {ours} disagree at {problem}: loss or gradient differs by "
                    f"{gap:.2g} {'standard errors' if part.task == SAMPLED else 'of its size'}, "
                    f"more than {most:g}. Nothing was timed there."
                )
            cells[name] = {"samples": part.batch, "gap": gap}

        def timer(name: str, calls: int) -> float:
            # A stopped contender uses up its budget, and so sits out the other rounds.
            return attempt(name, "time", calls) or float("inf")

        turns = timing.take_turns(
            {name: partial(timer, name) for name in running()},
            self._limits.rounds,
            budget_seconds=self._limits.budget_seconds,
        )
        for name in running():
            cell = cells[name]
            cell |= timing.summary(turns[name], cell["samples"])
            cell["compile_seconds"] = max(0.0, first_seconds[name] - cell["seconds"])
            self._workers[name].release()
        for name in heat.sooner.keys() & running():
            cells[ours]["first_seconds"], cells[name]["first_seconds"] = (
                first_seconds[ours],
                first_seconds[name],
            )
            cells[name]["sooner_target"] = heat.sooner[name]

        elsewhere = {name for pair in heat.targets if ours not in pair for name in pair}
        pairs = [(ours, name) for name in heat.names[1:] if name not in elsewhere]
        ratios = [
            {
                "of": a,
                "over": b,
                "ratio": cells[a]["throughput"] / cells[b]["throughput"],
                "target": heat.targets.get((a, b)),
            }
            for a, b in dict.fromkeys([*pairs, *heat.targets])
            if {a, b} <= set(running())
        ]
        return {**asdict(problem), "cells": cells, "ratios": ratios, "limits": asdict(self._limits)}


def print_row(title: str, row: dict[str, Any]) -> None:
    ours = next(iter(row["cells"]))
    ratios = {(ratio["of"], ratio["over"]): ratio for ratio in row["ratios"]}
    print(f"{title}\n  {'':33}{'samples/s':>12}{'step ms':>12}{'compile s':>11}{'qdp is':>10}")
    for name, cell in row["cells"].items():
        if "not_timed" in cell:
            print(f"  {name:33}  not timed: {cell['not_timed']}")
            continue
        line = f"  {name:33}{cell['throughput']:12,.1f}{1e3 * cell['seconds']:12,.3f}"
        line += f"{cell['compile_seconds']:11.2f}"
        if ratio := ratios.get((ours, name)):
            line += f"{results.times(ratio['ratio']):>10}"
            line += f"  {results.verdict(ratio['ratio'], ratio['target'])}"
        if cell["samples"] != row["batch"]:
            line += f"  (timed on {cell['samples']} samples)"
        print(line.rstrip())
    for (a, b), ratio in ratios.items():
        if a != ours:
            verdict = results.verdict(ratio["ratio"], ratio["target"])
            print(f"  {a}: {results.times(ratio['ratio'])} {b}  {verdict}")
    for name, cell in row["cells"].items():
        if "sooner_target" in cell:
            first, theirs = row["cells"][ours]["first_seconds"], cell["first_seconds"]
            line = f"  first call in a new process: {first:.2f} s against {theirs:.2f} s for {name}"
            verdict = results.verdict(theirs / first, cell["sooner_target"])
            print(f"{line}, {results.times(theirs / first)} sooner  {verdict}")
    print(flush=True)
