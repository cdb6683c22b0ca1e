"""The steps over real states: SPARSE, TWIST and PICK (see backends/plan.py).

Vector r of a tile is real number r of every lane's block. SPARSE works on a *bundle* of items at a
time, one in each of several registers. It gathers them side by side first: in the tile they lie
powers of two apart, and would evict each other from the cache.
"""

from typing import Any

from qdp.backends.cpu.butterflies import put
from qdp.backends.cpu.tile import (
    add_gradient,
    add_to_units,
    fetch_ahead,
    of_each_row,
    radians_of,
    term_at,
)
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import (
    multiply_add,
    pointer,
    scalars,
    shifted,
    splat,
    trailing_zeros,
    where,
)
from qdp.backends.plan import SPARSE, Pass

_LARGEST_BUNDLE = 8


def room_for(current: Pass, block_bits: int, vector_bytes: int) -> tuple[int, int, int]:
    """The bytes of the work area and of a spare tile, and how many spare tiles the pass uses."""
    steps = current.steps[current.steps["kind"] == SPARSE]
    if not len(steps):
        return 0, 0, 0
    bundle = _LARGEST_BUNDLE << int(steps["run_bits"].max())
    staging = 3 * bundle + 3 * int(steps["length"].max())
    spare = max(bundle, 2 << block_bits)
    return staging * vector_bytes, spare * vector_bytes, int(steps["kept"].max())


def _bundle_size(vector: Any) -> int:
    """Two bundles must fit in the registers, of which only AVX-512 surely has 32."""
    return _LARGEST_BUNDLE if simd.width_of(vector) * simd.bits_of(vector) == 512 else 4


def _load(table: Any, like: Any) -> Any:
    """As many entries of `table` as a bundle of vectors like this has items."""
    return tuple(table[index] for index in range(_bundle_size(like)))


def _gather(bundle: Any, tile: Any, spread: Any) -> None:
    put([bundle + index for index in range(len(spread))], [tile[place] for place in spread])


def _scatter(values: Any, tile: Any, spread: Any) -> None:
    put([tile + place for place in spread], values)


def _zeros(like: Any) -> Any:
    return (splat(0, like),) * _bundle_size(like)


def _add_multiple(sums: Any, factor: Any, values: Any) -> Any:
    return tuple(multiply_add(factor, *pair) for pair in zip(values, sums, strict=True))


def _add_dot(total: Any, left: Any, right: Any) -> Any:
    for a, b in zip(left, right, strict=True):
        total = multiply_add(a, b, total)
    return total


@routine
def _stage(tile: Any, step: Any, starts: Any, entries: Any, columns: Any, ends: Any) -> None:
    """Adds up each entry's terms. ends[row] is the number of entries up to the end of that row."""
    count = 0
    for row in range(1 << step.run_bits):
        column = -1
        for index in range(step.first + starts[row], step.first + starts[row + 1]):
            term = term_at(tile.job, index)
            value = radians_of(tile, term)
            if term.local == column:
                entries[count - 1] = entries[count - 1] + value
            else:
                column = columns[count] = term.local
                entries[count], count = value, count + 1
        ends[row] = count


@routine
def _add_gradients(tile: Any, step: Any, starts: Any, sums: Any, share: float) -> None:
    entry = -1
    for row in range(1 << step.run_bits):
        column = -1
        for index in range(step.first + starts[row], step.first + starts[row + 1]):
            term = term_at(tile.job, index)
            entry, column = entry + (term.local != column), term.local
            if term.sink:
                add_gradient(tile, term, sums[entry] * share)


@inlined
def _gather_items(buffer: Any, values: Any, corners: Any, size: int, spread: Any) -> None:
    for corner in range(size):
        _gather(shifted(buffer, corner * len(spread)), shifted(values, corners[corner]), spread)


@routine
def apply_sparse(tile: Any, step: Any, backward: bool) -> None:
    job, lanes, size = tile.job, tile.lanes, 1 << step.run_bits
    is_back, item_bits = backward and not step.is_replay, job.block_bits + 1 - step.run_bits
    values = tile.cotangent if is_back else tile.psi
    walk = shifted(pointer(job.walks, 0), step.walk)
    corners, buffer = shifted(walk, item_bits + 1), tile.staging
    states = shifted(buffer, _LARGEST_BUNDLE * size)
    entries = shifted(states, _LARGEST_BUNDLE * size)
    sums = shifted(entries, step.length)
    columns = pointer(simd.address_of(shifted(sums, step.length)), 0)
    ends = shifted(columns, step.length + _LARGEST_BUNDLE)
    _stage(tile, step, shifted(corners, size), entries, columns, ends)
    like = splat(0, sums[0])
    for index in range(step.length):
        sums[index] = like

    # Where there are fewer items than a bundle holds, they repeat.
    table, items, place = shifted(columns, step.length), 1 << item_bits, 0
    for item in range(_LARGEST_BUNDLE):
        table[item] = place if item < items else table[item - items]
        place ^= walk[trailing_zeros(item + 1)] if item + 1 < items else 0
    spread = _load(table, like)
    width, bits = len(spread), trailing_zeros(len(spread))
    spare = simd.address_of(buffer) + job.staging_bytes + (step.kept - 1) * job.spare_tile_bytes
    kept, place, fetched = pointer(spare, sums[0]), 0, lanes.fetched
    for bundle in range(1, 1 + max(1, items >> bits)):
        here, entry = shifted(values, place), 0
        inputs = kept if step.kept and not is_back else buffer
        _gather_items(inputs, here, corners, size, spread)
        if step.has_sinks and not step.kept:
            _gather_items(states, shifted(tile.psi, place), corners, size, spread)
        for row in range(size):
            totals, end = _zeros(like), ends[row]
            if step.has_sinks:
                met = _load(shifted(kept if step.kept else states, row * width), like)
                for index in range(entry, end):
                    column = _load(shifted(inputs, columns[index] * width), like)
                    totals = _add_multiple(totals, entries[index], column)
                    sums[index] = _add_dot(sums[index], column, met)
            else:
                for index in range(entry, end):
                    column = _load(shifted(inputs, columns[index] * width), like)
                    totals = _add_multiple(totals, entries[index], column)
            _scatter(totals, shifted(here, corners[row]), spread)
            entry, fetched = end, fetch_ahead(tile, fetched, lanes.wanted, 1)
        kept = shifted(kept, size * width)
        if bundle < items >> bits:
            place ^= walk[bits + trailing_zeros(bundle)] ^ walk[bits - 1]
    lanes.fetched = fetched
    if step.has_sinks:
        _add_gradients(tile, step, shifted(corners, size), sums, min(1.0, items / width))


@routine
def apply_twist(tile: Any, step: Any, backward: bool) -> None:
    values = tile.cotangent if backward and not step.is_replay else tile.psi
    walk, half, place = pointer(tile.job.walks, 0), step.run_bits, 0
    origins, low, to_sign = tile.bases[0] << 1, (1 << half) - 1, simd.bits_of(values[0]) - 2
    for j in range(1 << tile.job.block_bits):
        for part in range(2):
            index = origins ^ (2 * place + part)
            count = simd.count_modulo_4((index >> half) & (index ^ low) & low)
            values[2 * j + part] = simd.flipped(values[2 * j + part], count << to_sign)
        place ^= walk[trailing_zeros(j + 1)]


@routine
def apply_picks(tile: Any, step: Any, backward: bool) -> None:
    job, zeros = tile.job, splat(0, tile.psi[0])
    gradients = pointer(job.grad_values, scalars(tile.psi)[0])
    for index in range(step.first, step.first + step.length):
        term = term_at(job, index)
        elsewhere = tile.bases[0] ^ term.sign
        if simd.all_set(elsewhere):
            continue
        if not backward:
            add_to_units(tile, term.output, where(elsewhere, zeros, tile.psi[term.local]), 1.0)
            continue
        seed = of_each_row(tile, gradients, job.outputs, term.output)
        tile.cotangent[term.local] = tile.cotangent[term.local] + where(elsewhere, zeros, seed)
