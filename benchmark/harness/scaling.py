"""What one rotation costs one amplitude in the CPU kernels, forward and backward, by size."""

from functools import partial

import numpy as np
import torch

from harness import timing
from harness.programs import Kernels

Shape = tuple[int, int, int]


def measure_cost(shape: Shape, base: Shape, rounds: int) -> dict[str, float]:
    """Every wire is measured, so that no rotation is dropped."""
    sizes = {"this": shape, "base": base}
    kernels = {name: Kernels(*size, torch.device("cpu"), size[0]) for name, size in sizes.items()}
    for each in kernels.values():
        each.step()
    timers = {name: partial(timing.time_calls, each.step) for name, each in kernels.items()}
    turns = timing.take_turns(timers, rounds)
    cost, base_cost = (
        1e12 * float(np.median(turns[name])) / (qubits * layers * batch << qubits)
        for name, (qubits, layers, batch) in sizes.items()
    )
    return {
        "picoseconds": cost,
        "base_picoseconds": base_cost,
        "ratio": cost / base_cost,
        "passes": len(kernels["this"].forward_plan.passes),
    }
