"""The CPU kernels' multiply-adds a second, against the most that this machine can do."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
import torch

from harness import timing
from qdp.backends import cpu
from qdp.backends import plan as layout
from qdp.backends.cpu import host, simd, threads
from qdp.backends.cpu.jit import compile_kernel
from qdp.backends.plan import Batch, Plan, Preparation, Wanted
from qdp.engine.builder import Builder
from qdp.engine.program import Angle, Program
from qdp.engine.tables import plan_for

_CHAINS, _ROUNDS = 12, 1_000_000
# What a kernel that applies each Rot as a dense 2×2 matrix needs, forward and backward together.
DENSE_FMAS_A_GATE = 30


def stock_program(qubits: int, layers: int) -> Program:
    """AmplitudeEmbedding, StronglyEntanglingLayers and ⟨Z₀⟩."""
    builder = Builder(qubits, range(qubits))
    for layer in range(layers):
        for slot in range(3 * qubits):
            angle = Angle(0, 1, 3 * qubits * layer + slot, layout.SHARED)
            builder.pauli_rotation(angle, {slot // 3: "ZYZ"[slot % 3]})
        for wire in range(qubits if qubits > 1 else 0):
            builder.x((wire + layer % (qubits - 1) + 1) % qubits, ((wire, 1),))
    return builder.program(Preparation(qubits, 0j, True), [{0: "Z"}])


def multiply_adds(plan: Plan, is_backward: bool) -> int:
    """Those that the gates of `plan` do for one sample; a lone multiplication counts as one."""
    rotation, diagonal = (10, 10) if is_backward else (4, 4)
    count = 0
    for current in plan.passes:
        kinds = current.steps["kind"]
        count += rotation * int(current.steps["count"][kinds == layout.ROTATE].sum())
        count += diagonal * int((kinds == layout.PHASE).sum())
    return count << plan.num_qubits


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
    program, device, width = (
        stock_program(qubits, layers),
        torch.device("cpu"),
        host.vector_unit()[1],
    )
    geometry, wanted = cpu.geometry(torch.complex64, device), Wanted(False, True, False)
    forward, backward = plan_for(program, geometry), plan_for(program, geometry, wanted)
    rows, weights = torch.rand(batch, 1 << qubits), 6 * torch.rand(3 * qubits * layers)
    inputs = Batch(batch, torch.complex64, device, rows, weights, None)
    states = inputs.new_states(program.num_qubits)
    values, seeds = torch.ones(2, batch, 1)

    def kernels() -> None:
        cpu.run_forward(forward, inputs, values, states, True)
        cpu.run_backward(backward, inputs, states, seeds, None, wanted)

    job: Any = (ctypes.c_float * (2 * width))(*[0.5] * width)
    steps = {
        "kernels": kernels,
        "peak": partial(threads.run, _peak_kernel(width), job, torch.get_num_threads()),
    }
    for step in steps.values():
        step()
    turns = timing.take_turns(
        {n: partial(timing.time_calls, step) for n, step in steps.items()}, 15
    )
    seconds = {name: float(np.median(times)) for name, times in turns.items()}
    peak = torch.get_num_threads() * _ROUNDS * _CHAINS * width / seconds["peak"]
    ours = (
        batch * (multiply_adds(forward, False) + multiply_adds(backward, True)) / seconds["kernels"]
    )
    return {
        "peak_gfma": peak / 1e9,
        "kernel_gfma": ours / 1e9,
        "share": ours / peak,
        "kernel_throughput": batch / seconds["kernels"],
        "dense_limit_throughput": peak / (DENSE_FMAS_A_GATE * qubits * layers << qubits),
    }
