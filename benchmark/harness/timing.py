"""Timing rivals in turns, so that a change in the machine's load falls on all of them."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from time import perf_counter

import torch

_BUDGET_SECONDS = 6.0


def wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def time_calls(step: Callable[[], object], calls: int) -> float:
    """Seconds a call, over `calls` calls in a row."""
    wait_for_gpu()
    start = perf_counter()
    for _ in range(calls):
        step()
    wait_for_gpu()
    return (perf_counter() - start) / calls


def take_turns(
    timers: Mapping[str, Callable[[int], float]],
    rounds: int = 7,
    turn_seconds: float = 0.1,
    budget_seconds: float = _BUDGET_SECONDS,
) -> dict[str, list[float]]:
    """Each rival's seconds a call, one figure a round. All must have been warmed up.

    A timer takes a number of calls and returns the seconds a call. A rival sits out once it has
    used `budget_seconds`, but has at least one turn.
    """
    turns: dict[str, list[float]] = {name: [] for name in timers}
    spent = dict.fromkeys(timers, 0.0)
    for _ in range(rounds):
        for name, timer in timers.items():
            if spent[name] >= budget_seconds:
                continue
            # One call sizes the turn and refills the caches. For a slow rival it is the turn.
            seconds = timer(1)
            spent[name] += seconds
            if (calls := int(turn_seconds / seconds)) > 1:
                seconds = timer(calls)
                spent[name] += seconds * calls
            turns[name].append(seconds)
    return turns


def medians(
    steps: Mapping[str, Callable[[], object]], rounds: int, budget_seconds: float = _BUDGET_SECONDS
) -> dict[str, float]:
    """Each step's seconds a call, from turns as in `take_turns`."""
    timers = {name: partial(time_calls, step) for name, step in steps.items()}
    turns = take_turns(timers, rounds, budget_seconds=budget_seconds)
    return {name: statistics.median(each) for name, each in turns.items()}


def summary(turns: list[float], samples: int) -> dict[str, float]:
    seconds = statistics.median(turns)
    return {
        "samples": samples,
        "seconds": seconds,
        "fastest_seconds": min(turns),
        "slowest_seconds": max(turns),
        "rounds": len(turns),
        "throughput": samples / seconds,
    }
