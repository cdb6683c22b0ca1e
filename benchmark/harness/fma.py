"""The kernels' multiply-adds a second, against the most that this machine can do."""

import ctypes
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness import timing
from harness.programs import Kernels
from qdp.backends.cuda import runtime
from qdp.backends.cuda.kernel import Kernel

_CHAINS, _ROUNDS = 12, 1_000_000
_GPU_SPIN = Kernel(str(Path(__file__).with_suffix(".cu")), "spin")
_GPU_ROUNDS, _GPU_BLOCK = 8192, 256
# What a kernel that applies each Rot as a dense 2×2 matrix needs, forward and backward together.
DENSE_FMAS_A_GATE = 30


def _peak_kernel(width: int) -> Any:
    """Twelve independent chains in registers, enough to hide any multiply-add's latency."""
    from qdp.backends.native import simd
    from qdp.backends.native.jit import compile_kernel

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


def _gpu_peak(device: torch.device) -> tuple[Callable[[], torch.Tensor], int]:
    limits = runtime.limits(device)
    totals = torch.empty(limits.multiprocessors * limits.resident_threads, device=device)
    blocks, arguments = len(totals) // _GPU_BLOCK, (totals, _GPU_ROUNDS, 0.5)

    def spin() -> torch.Tensor:
        runtime.launch(_GPU_SPIN, device, blocks, _GPU_BLOCK, arguments)
        return totals

    return spin, len(totals) * _GPU_ROUNDS * _CHAINS


def peak_for(device: torch.device) -> tuple[Callable[[], Any], int]:
    """A call that does nothing but float32 multiply-adds on all the cores, and how many it does."""
    if device.type == "cuda":
        return _gpu_peak(device)
    from qdp.backends.native import host, threads  # A GPU's benchmark needs no LLVM.

    width, count = host.vector_unit()[1], torch.get_num_threads()
    job: Any = (ctypes.c_float * (2 * width))(*[0.5] * width)
    return partial(threads.run, _peak_kernel(width), job, count), count * _ROUNDS * _CHAINS * width


def measure_fma_share(qubits: int, layers: int, batch: int) -> dict[str, float]:
    kernels = Kernels(qubits, layers, batch, torch.device("cpu"))
    spin, multiply_adds = peak_for(torch.device("cpu"))
    steps = {"kernels": kernels.step, "peak": spin}
    for step in steps.values():
        step()
    seconds = timing.medians(steps, 15)
    peak = multiply_adds / seconds["peak"]
    ours = kernels.multiply_adds() / seconds["kernels"]
    return {
        "peak_gfma": peak / 1e9,
        "kernel_gfma": ours / 1e9,
        "share": ours / peak,
        "kernel_throughput": batch / seconds["kernels"],
        "dense_limit_throughput": peak / (DENSE_FMAS_A_GATE * qubits * layers << qubits),
    }
