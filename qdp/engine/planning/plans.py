"""From a Program to its Plans: fused, scheduled, written out, and reversed for the gradients."""

from dataclasses import replace
from functools import partial

import numpy as np

from qdp.backends.plan import MIN_QUBITS, Geometry, Pass, Plan
from qdp.engine.planning.fusion import Layer, dropped_angles, fuse
from qdp.engine.planning.real_tables import RealPassWriter, has_sinks
from qdp.engine.planning.schedule import (
    Blocks,
    Stretch,
    schedule,
    schedule_legs,
    schedule_real_legs,
)
from qdp.engine.planning.tables import PassWriter, Places, Wanted
from qdp.engine.program import Angle, Program

# In smaller blocks, setting a step up takes longer than its work.
_FEWEST_SPREAD_BITS = 7


def plan_for(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None = None
) -> Plan:
    """The forward plan, or the backward plan for the `wanted` gradients."""
    key = (geometry, sources, wanted, program.order, program.tangents, program.preparation)
    if key not in program.cache:
        program.cache[key] = _make_plan(program, geometry, sources, wanted)
    plan: Plan = program.cache[key]
    return plan


def _fused(program: Program) -> tuple[list[Layer], list[Angle]]:
    if "fused" not in program.cache:
        layers = fuse(program)
        program.cache["fused"] = layers, dropped_angles(program, layers)
    fused: tuple[list[Layer], list[Angle]] = program.cache["fused"]
    return fused


def _scheduled(program: Program, layers: list[Layer], blocks: Blocks) -> list[Stretch]:
    if blocks not in program.cache:
        program.cache[blocks] = schedule(program, layers, blocks)
    stretches: list[Stretch] = program.cache[blocks]
    return stretches


def _blocks(program: Program, layers: list[Layer], geometry: Geometry) -> Blocks:
    # A real Program needs room for more than its two tiles.
    whole_bits = min(geometry.whole_bits, geometry.block_bits if program.is_real else 64)
    if program.state_qubits <= whole_bits:
        return Blocks(program.num_qubits, 0, 0)
    widest = max((len(gate.flips) for layer in layers for gate in layer.movers), default=1)
    spread = max(program.num_qubits - geometry.spread_bits, _FEWEST_SPREAD_BITS)
    # The qubits of the derivatives are in every block, and the gates get what is left.
    bits = min(geometry.block_bits - program.order, spread)
    bits = min(program.num_qubits, max(bits, MIN_QUBITS + widest))
    return Blocks(bits, min(geometry.line_bits, bits - widest), geometry.lane_bits)


def _make_plan(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None
) -> Plan:
    if program.is_real:
        return _real_plan(program, geometry, sources, wanted)
    layers, dropped = _fused(program)
    blocks = _blocks(program, layers, geometry)
    plan = partial(Plan, program.state_qubits, blocks.bits + program.order)
    forward = partial(PassWriter, program, sources, None, geometry.forward_group)
    backward = partial(PassWriter, program, sources, wanted, geometry.backward_group)
    if wanted is not None and not wanted.undoes_matrices:
        before, after = schedule_legs(program, layers, blocks)
        legs = tuple(
            plan(None if leg else program.preparation, 0, [forward(s).write() for s in stretches])
            for leg, stretches in enumerate(before)
        )
        passes = [backward(s).write(leg=leg) for leg, each in enumerate(after) for s in each]
        return plan(program.preparation, program.outputs, _reversed(passes, wanted), legs)
    first, *rest = _scheduled(program, layers, blocks)
    if wanted is None:
        passes = [forward(first).write(dropped), *(forward(stretch).write() for stretch in rest)]
    else:
        passes = _reversed([backward(stretch).write() for stretch in (first, *rest)], wanted)
    return plan(program.preparation, program.outputs, passes)


def _real_plan(
    program: Program, geometry: Geometry, sources: Places, wanted: Wanted | None
) -> Plan:
    layers, _ = _fused(program)
    blocks = _blocks(program, layers, geometry)
    plan = partial(Plan, program.state_qubits, blocks.bits + program.order)
    stretches = _scheduled(program, layers, blocks)
    forward = partial(RealPassWriter, program, sources, None)
    if wanted is None:
        passes = [forward(s).write(program.checked * s.has_marginals) for s in stretches]
        return plan(program.preparation, program.outputs, passes)
    needs_state = partial(has_sinks, program, wanted)
    stretches = schedule_real_legs(stretches, needs_state, geometry.spare_tiles)
    legs, passes = [list[Pass]()], []
    for stretch in stretches:
        current = RealPassWriter(program, sources, wanted, stretch).write()
        if current.reads_state:
            legs.append([])
        current.leg = max(len(legs) - 2, 0)
        passes.append(current)
        legs[-1].append(forward(replace(stretch, has_marginals=False)).write())
    # Something must bring the prepared state to its checkpoint.
    legs[0] = legs[0] or [forward(replace(stretches[0], layers=[], has_marginals=False)).write()]
    plans = [plan(program.preparation, 0, legs[0]), *(plan(None, 0, leg) for leg in legs[1:-1])]
    return plan(program.preparation, program.outputs, _reversed(passes, wanted), tuple(plans))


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
