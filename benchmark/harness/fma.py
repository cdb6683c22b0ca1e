"""The CPU kernels' multiply-adds a second, against the most that this machine can do."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
import torch

from harness import timing
from harness.programs import Kernels
from qdp.backends.cpu import host, simd, threads
from qdp.backends.cpu.jit import compile_kernel

_CHAINS, _ROUNDS = 12, 1_000_000
# What a kernel that applies each Rot as a dense 2×2 matrix needs, forward and backward together.
DENSE_FMAS_A_GATE = 30


def _peak_kernel(width: int) -> Any:
    """Twelve independent chains in registers, enough to hide any multiply-add's latency."""

    def spin(address: int) -> None:
        data, zero = simd.pointer(address, np.float32(0)), simd.zeros(np.float32(0), width)
        x, fma = simd.load(data, 0, zero), simd.multiply_add
        a, b, c, d, e, f = x + 1, x + 2, x + 3, x + 4, x + 5, x + 6
        g, h, i, j, k, m = x + 7, x + 8, x + 9, x + 10, x + 11, x + 12
        for _ in range(_ROUNDS):
            a, b, c, d = fma(x, x, a), fma(x, x, b), fma(x, x, c), fma(x, x, d)
            e, f, g, h = fma(x, x, e), fma(x, x, f), fma(x, x, g), fma(x, x, h)
            i, j, k, m = fma(x, x, i), fma(x, x, j), fma(x, x, k), fma(x, x, m)
        simd.store(data, width, a + b + c + d + e + f + g + h + i + j + k + m)

    return compile_kernel(spin, str(width))


def measure_fma_share(qubits: int, layers: int, batch: int) -> dict[str, float]:
    kernels, width = Kernels(qubits, layers, batch, torch.device("cpu")), host.vector_unit()[1]
    job: Any = (ctypes.c_float * (2 * width))(*[0.5] * width)
    steps: dict[str, Any] = {
        "kernels": kernels.step,
        "peak": partial(threads.run, _peak_kernel(width), job, torch.get_num_threads()),
    }
    for step in steps.values():
        step()
    turns = timing.take_turns(
        {n: partial(timing.time_calls, step) for n, step in steps.items()}, 15
    )
    seconds = {name: float(np.median(times)) for name, times in turns.items()}
    peak = torch.get_num_threads() * _ROUNDS * _CHAINS * width / seconds["peak"]
    ours = kernels.multiply_adds() / seconds["kernels"]
    return {
        "peak_gfma": peak / 1e9,
        "kernel_gfma": ours / 1e9,
        "share": ours / peak,
        "kernel_throughput": batch / seconds["kernels"],
        "dense_limit_throughput": peak / (DENSE_FMAS_A_GATE * qubits * layers << qubits),
    }
