"""One job done by qdp and by its peers: their results compared, and then their times."""

from collections.abc import Callable
from typing import Any

from harness import agreement, results, timing
from harness.flags import BenchmarkError

# Each does the job once, and gives its results. qdp's comes first.
Contenders = dict[str, Callable[[], Any]]


def measure(contenders: Contenders, tolerance: float, rounds: int, budget: float) -> dict[str, Any]:
    """Each one's seconds, and the ratio of the fastest peer's to qdp's."""
    found, first = list[Any](), dict[str, float]()
    for name, run in contenders.items():  # That also warms them up.
        first[name] = timing.time_calls(lambda: found.append(run()), 1)  # noqa: B023
    mine, *others = found
    for name, theirs in zip(list(contenders)[1:], others, strict=True):
        if not (gap := agreement.relative_gap(mine, theirs)) <= tolerance:
            raise BenchmarkError(f"qdp and {name} differ by {gap:.1e}.")
    # A peer that took over a minute, and twice as long as another, cannot be the fastest.
    limit = max(60.0, 2 * min(list(first.values())[1:]))
    timed = {name: run for name, run in contenders.items() if first[name] <= limit}
    seconds = first | timing.medians(timed, rounds, budget)
    own, *rest = seconds.values()
    return {"seconds": seconds, "ratio": min(rest) / own}


def report(name: str, row: dict[str, Any], target: float | None, at_most: bool = False) -> None:
    times = ", ".join(f"{who} {1000 * s:,.2f} ms" for who, s in row["seconds"].items())
    verdict = results.verdict(row["ratio"], target, at_most=at_most)
    print(f"{name}: {results.times(row['ratio'])} ({times}){verdict and '; '}{verdict}", flush=True)
