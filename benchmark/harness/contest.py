"""One job done by qdp and by its peers: their results compared, and then their times."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

from harness import agreement, results, timing
from harness.flags import BenchmarkError

# Each does the job once, and gives its results. qdp's comes first.
Contenders = dict[str, Callable[[], Any]]


def measure(contenders: Contenders, tolerance: float, rounds: int, budget: float) -> dict[str, Any]:
    """Each one's seconds, and the ratio of the fastest peer's to qdp's."""
    mine, *others = (run() for run in contenders.values())  # That also warms them up.
    for name, theirs in zip(list(contenders)[1:], others, strict=True):
        if not (gap := agreement.relative_gap(mine, theirs)) <= tolerance:
            raise BenchmarkError(f"qdp and {name} differ by {gap:.1e}.")
    timers = {name: partial(timing.time_calls, run) for name, run in contenders.items()}
    turns = timing.take_turns(timers, rounds, budget_seconds=budget)
    seconds = {name: statistics.median(each) for name, each in turns.items()}
    own, *rest = seconds.values()
    return {"seconds": seconds, "ratio": min(rest) / own}


def report(name: str, row: dict[str, Any], target: float) -> None:
    times = ", ".join(f"{who} {1000 * s:,.2f} ms" for who, s in row["seconds"].items())
    verdict = results.verdict(row["ratio"], target)
    print(f"{name}: {results.times(row['ratio'])} ({times}); {verdict}", flush=True)
