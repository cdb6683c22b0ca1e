"""A kernel for each kind of step, compiled when a circuit first has such a step."""

from functools import cache
from typing import Any

import numpy as np

from qdp.backends import plan
from qdp.backends.cpu import dense, measurements, reals
from qdp.backends.cpu.factored_phases import apply_double_phases
from qdp.backends.cpu.phases import apply_phases
from qdp.backends.cpu.rotations import apply_controlled, apply_rotations
from qdp.backends.cpu.shears import apply_shear
from qdp.backends.cpu.tile import angle_of, is_common, lay_out, part_of_stack, term_at
from qdp.backends.native import simd
from qdp.backends.native.jit import CompiledKernel, compile_kernel
from qdp.backends.native.language.routines import routine
from qdp.backends.plan import STEP

NOTICE = "qdp: compiling the circuit kernels for this CPU. This happens once for each kind of gate."


@routine
def check_angles(tile: Any, step: Any, backward: bool) -> None:
    for term in range(step.first, step.first + step.length):
        angle_of(tile, term_at(tile.job, term))


_TAKE_STACKS = plan.ROTATE, plan.PHASE, plan.DENSE, plan.CHECK
# By a step's kind and wires.
_ROUTINES = {
    (plan.ROTATE, 0): apply_rotations,
    (plan.CONTROLLED, 0): apply_controlled,
    (plan.PHASE, 0): apply_phases,
    (plan.SHEAR, 0): apply_shear,
    (plan.WORDS, 0): measurements.apply_words,
    (plan.MARGINAL, 0): measurements.apply_marginal,
    (plan.CHECK, 0): check_angles,
    (plan.DENSE, 1): dense.apply_dense_1,
    (plan.DENSE, 2): dense.apply_dense_2,
    (plan.DENSE, 3): dense.apply_dense_3,
    (plan.DENSE, 4): dense.apply_dense_4,
    (plan.SPARSE, 0): reals.apply_sparse,
    (plan.TWIST, 0): reals.apply_twist,
    (plan.PICK, 0): reals.apply_picks,
}


@cache
def step_kernel(kind: int, wires: int, real_name: str, width: int) -> CompiledKernel:
    """It takes the job of a pass, and applies `lanes.step` to the tile."""
    if (apply := _ROUTINES.get((kind, wires))) is None:
        raise RuntimeError("qdp's kernels met a step of a kind that they do not know.")
    if kind == plan.PHASE and real_name == "float64":
        apply = apply_double_phases
    real, takes_stacks = np.dtype(real_name).type(0), kind in _TAKE_STACKS
    integer = np.dtype(f"i{real.itemsize}").type(0)

    def run_step(address: int) -> None:
        tile = lay_out(address, simd.zeros(real, width), simd.zeros(integer, width))
        step, apart = simd.record(tile.lanes.step, STEP), tile.lanes.stack_bits
        if takes_stacks and apart and is_common(tile, step):
            apart = 0
        for group in range(1 << apart):
            part = part_of_stack(tile, group, tile.bits + tile.lanes.stack_bits - apart)
            apply(part, step, tile.job.backward != 0)

    unrolls = kind not in (plan.ROTATE, plan.PHASE, plan.WORDS, plan.CHECK)
    return compile_kernel(run_step, f"{kind}_{wires}_{real_name}_{width}", NOTICE, unrolls)
