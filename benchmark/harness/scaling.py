"""What one rotation costs one amplitude in the CPU kernels, forward and backward, by size."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from harness import timing
from harness.programs import Kernels

Shape = tuple[int, int, int]


def _costs(shapes: Sequence[Shape], rounds: int) -> Iterator[tuple[float, Kernels]]:
    """In picoseconds. Every wire is measured, so that no rotation is dropped."""
    kernels = [Kernels(*shape, torch.device("cpu"), shape[0]) for shape in shapes]
    for each in kernels:
        each.step()
    timers = {str(n): partial(timing.time_calls, each.step) for n, each in enumerate(kernels)}
    turns = timing.take_turns(timers, rounds).values()
    for (qubits, layers, batch), times, each in zip(shapes, turns, kernels, strict=True):
        yield 1e12 * float(np.median(times)) / (qubits * layers * batch << qubits), each


def measure_cost(shape: Shape, base: Shape, rounds: int) -> dict[str, float]:
    (cost, kernels), (base_cost, _) = _costs([shape, base], rounds)
    return {
        "picoseconds": cost,
        "base_picoseconds": base_cost,
        "ratio": cost / base_cost,
        "passes": len(kernels.forward_plan.passes),
    }


def measure_sizes(shapes: Sequence[Shape], rounds: int) -> list[dict[str, float]]:
    """Each against the cheapest."""
    costs = [cost for cost, _ in _costs(shapes, rounds)]
    return [{"picoseconds": cost, "ratio": cost / min(costs)} for cost in costs]
