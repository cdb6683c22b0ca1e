"""From a Program to its Plans: fused, scheduled, written out, and reversed for the gradients."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar, cast

import numpy as np

from qdp.backends.plan import MAX_DENSE_WIRES, MIN_QUBITS, Geometry, Pass, Plan
from qdp.engine.planning.fusion import Layer, dropped_angles, fuse
from qdp.engine.planning.real_tables import RealPassWriter, has_sinks
from qdp.engine.planning.schedule import Blocks, Legs, legs_at_matrices, legs_of_reals, schedule
from qdp.engine.planning.tables import PassWriter, Places, Wanted
from qdp.engine.program import Program

_Made = TypeVar("_Made")
# In smaller blocks, setting a step up takes longer than its work.
_FEWEST_SPREAD_BITS = 7


def plan_for(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None = None
) -> Plan:
    """The forward plan, or the backward plan for the `wanted` gradients."""
    key = (geometry, sources, wanted, program.order, program.tangents, program.preparation)
    return _cached(program, key, lambda: _make_plan(program, geometry, sources, wanted))


def _cached(program: Program, key: Hashable, make: Callable[[], _Made]) -> _Made:
    if key not in program.cache:
        program.cache[key] = make()
    return cast(_Made, program.cache[key])


def _blocks(program: Program, layers: list[Layer], geometry: Geometry) -> Blocks:
    # A real Program also needs spare tiles, so its blocks are never the largest.
    whole_bits = min(geometry.whole_bits, geometry.block_bits if program.is_real else 64)
    if program.state_qubits <= whole_bits:
        return Blocks(program.num_qubits, 0, 0)
    widest = max((len(gate.flips) for layer in layers for gate in layer.movers), default=1)
    spread = max(program.num_qubits - geometry.spread_bits, _FEWEST_SPREAD_BITS)
    # The qubits of the derivatives are in every block, and the gates get what is left.
    bits = min(geometry.block_bits - program.order, spread)
    bits = min(program.num_qubits, max(bits, MIN_QUBITS + min(widest, MAX_DENSE_WIRES), widest))
    return Blocks(bits, min(geometry.line_bits, bits - widest), geometry.lane_bits)


def _make_plan(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None
) -> Plan:
    layers = _cached(program, "fused", lambda: fuse(program))
    blocks = _blocks(program, layers, geometry)
    plan = partial(Plan, program.state_qubits, blocks.bits + program.order)
    writer = partial(RealPassWriter if program.is_real else PassWriter, program, sources, geometry)
    forward = partial(writer, None)
    uncut = partial(_cached, program, blocks, lambda: schedule(program, layers, blocks))
    if wanted is None:
        if program.is_real:
            passes = [forward(s).write(program.checked * s.has_marginals) for s in uncut()]
        else:
            first, *rest = map(forward, uncut())
            dropped = _cached(program, "dropped", lambda: dropped_angles(program, layers))
            from_zero = geometry.skips_zeros and not (program.preparation or program.order)
            passes = [first.write(dropped, from_zero=from_zero), *(each.write() for each in rest)]
        return plan(program.preparation, program.outputs, passes)
    if program.is_real:
        legs = legs_of_reals(uncut(), partial(has_sinks, program, wanted), geometry.spare_tiles)
    elif wanted.undoes_matrices:
        legs = Legs([], [uncut()])
    else:
        legs = legs_at_matrices(program, layers, blocks)
    to_checkpoints = tuple(
        plan(None if leg else program.preparation, 0, [forward(s).write() for s in stretches])
        for leg, stretches in enumerate(legs.forward)
    )
    backward = partial(writer, wanted)
    passes = [backward(s).write(leg=leg) for leg, each in enumerate(legs.backward) for s in each]
    return plan(program.preparation, program.outputs, _reversed(passes, wanted), to_checkpoints)


def _reversed(passes: list[Pass], wanted: Wanted) -> list[Pass]:
    """The passes in reverse, down to the first step that a wanted gradient depends on."""
    while not wanted.start:
        needed = np.flatnonzero(passes[0].steps["has_sinks"])
        if len(needed) or len(passes) == 1:
            passes[0].steps = passes[0].steps[needed.min(initial=len(passes[0].steps)) :]
            break
        del passes[0]
    for current in passes:
        current.steps = current.steps[::-1].copy()
    return passes[::-1]
