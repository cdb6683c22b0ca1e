"""The DENSE step (see backends/plan.py), forward and backward.

An *item* is the amplitudes that one matrix product mixes. `flips` is a tuple, so that each number
of wires has code of its own. Each lane has its own matrix, even where the entries are shared: which
of an item's amplitudes a row stands for depends on the lane's base.
"""

from typing import Any

import numpy as np

from qdp.backends.cpu.butterflies import corners_of, loaded, places_of, put, with_product
from qdp.backends.cpu.tile import (
    TABLE_SIZE,
    add_gradient,
    amplitude_bytes,
    radians_of,
    selector_bits,
    term_at,
)
from qdp.backends.native import simd
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.simd import (
    multiply_add,
    negated,
    parity,
    pointer,
    shifted,
    splat,
    trailing_zeros,
    where,
)

# Enough sums at a time to hide a multiply-add's latency.
_ROWS_AT_ONCE = 4
_MOST_UNDONE_WIRES = 2  # By `_undo`. A larger product does not fit in the registers.


def _item(tile: Any, corners: Any) -> tuple[Any, ...]:
    """Its amplitudes, each a real and an imaginary part."""
    return tuple(zip(*(loaded(places_of(tile, corners, part)) for part in range(2)), strict=True))


def _row_groups(size: int) -> tuple[range, ...]:
    return tuple(range(size)[n : n + _ROWS_AT_ONCE] for n in range(0, size, _ROWS_AT_ONCE))


def _products(matrix: Any, item: Any, rows: range) -> dict[tuple[int, int], Any]:
    """Those rows of the matrix times the item, by row and part."""
    sums: dict[tuple[int, int], Any] = {}
    for column, (a, b) in enumerate(item):
        for row in rows:
            x, y = (matrix[2 * (row * len(item) + column) + part] for part in range(2))
            for part, left, right in ((0, x, a), (1, x, b), (0, -y, b), (1, y, a)):
                sums[row, part] = with_product(sums.get((row, part)), left, right)
    return sums


def _replace(tile: Any, corners: Any, products: Any) -> None:
    for (row, part), value in products.items():
        put(places_of(tile, [corners[row]], part), [value])


def _blend(tile: Any, corners: Any, products: Any, raised: Any, idle: Any) -> None:
    for (row, part), value in products.items():
        (place,) = places_of(tile, [corners[row] ^ raised], part)
        old = place[0]
        place[0] = where(idle, old, where(raised, old + value, value))


@inlined
def _multiply(
    tile: Any, matrix: Any, source: Any, raised: Any, flips: Any, idle: Any, is_plain: Any
) -> None:
    """Replace the item at `source` by its product, or add that to the one at source ^ raised.

    A lane is idle if a control fails there, and stays as it is. With `is_plain`, no lane is idle
    and `raised` is 0.
    """
    corners = corners_of(source, flips)
    item = _item(tile, corners)
    for rows in _row_groups(len(corners)):
        products = _products(matrix, item, rows)
        if is_plain:
            _replace(tile, corners, products)
        else:
            _blend(tile, corners, products, raised, idle)


def _copy(buffer: Any, tile: Any, source: Any, flips: Any, idle: Any) -> None:
    """An item into `buffer`, with zeros in the idle lanes."""
    corners = corners_of(source, flips)
    for part in range(2):
        for row, place in enumerate(places_of(tile, corners, part)):
            buffer[2 * row + part] = where(idle, 0, place[0])


def _fetch(tile: Any, source: Any, flips: Any) -> None:
    """A product is too long for the CPU to see the next item's loads by itself."""
    for part in range(2):
        for place in places_of(tile, corners_of(source, flips), part):
            simd.prefetch(place, 1)


def _undo(psi: Any, lam: Any, matrix: Any, corners: Any, kept: Any) -> None:
    """The usual backward case, with all that it needs of an item in registers."""
    for tile, buffer in zip((psi, lam), kept, strict=True):
        item = _item(tile, corners)
        products = _products(matrix, item, range(len(corners)))
        _replace(tile, corners, products)
        for (row, part), value in products.items():
            buffer[2 * row + part] = value if tile is psi else item[row][part]


@routine
def _stage(tile: Any, step: Any, is_adjoint: bool, sign: float) -> None:
    matrix, size = tile.matrix, 1 << step.wires
    for index in range(step.length):
        row, column, part = index >> step.wires + 1, index >> 1 & size - 1, index & 1
        value = radians_of(tile, term_at(tile.job, step.first + index))
        if is_adjoint:
            matrix[2 * (column * size + row) + part] = negated(value) if part else value
        else:
            matrix[index] = value * sign
    _renumber(tile, step, matrix)


@routine
def _renumber(tile: Any, step: Any, matrix: Any) -> None:
    """Reorder rows and columns from the wires' values to an item's order in the tile, or back."""
    for bit in range(step.wires):
        wire = term_at(tile.job, step.first + step.length + step.selectors + bit)
        is_set = parity(tile.bases[0] & wire.sign) ^ wire.inverted
        for index in range(0 if simd.all_set(is_set ^ 1) else step.length):
            if not index >> bit + 1 & 1:
                other = index ^ (2 << bit | 2 << bit + step.wires)
                a, b = matrix[index], matrix[other]
                matrix[index], matrix[other] = where(is_set, b, a), where(is_set, a, b)


@inlined
def _with_product(total: Any, lam: Any, psi: Any) -> Any:
    """`total` plus lam · conj(psi), each a real and an imaginary part."""
    return (
        multiply_add(lam[1], psi[1], multiply_add(lam[0], psi[0], total[0])),
        multiply_add(negated(lam[0]), psi[1], multiply_add(lam[1], psi[0], total[1])),
    )


@inlined
def _add_outer_products(sums: Any, lam: Any, psi: Any, count: int, size: int) -> None:
    """Of the `count` items in the two buffers, two rows and two columns at a time."""
    for row in range(0, size, 2):
        for column in range(0, size, 2):
            top = shifted(sums, 2 * (row * size + column))
            low = shifted(top, 2 * size)
            a, b, c, d = (top[0], top[1]), (top[2], top[3]), (low[0], low[1]), (low[2], low[3])
            for item in range(count):
                x = shifted(lam, 2 * (item * size + row))
                y = shifted(psi, 2 * (item * size + column))
                a, b = _with_product(a, x, y), _with_product(b, x, shifted(y, 2))
                x = shifted(x, 2)
                c, d = _with_product(c, x, y), _with_product(d, x, shifted(y, 2))
            (top[0], top[1]), (top[2], top[3]), (low[0], low[1]), (low[2], low[3]) = a, b, c, d


@routine
def _sweep(tile: Any, step: Any, flips: Any, on_state: bool, on_cotangent: bool) -> None:
    """Multiply the state, the cotangent or both. The matrix's gradient goes after it in memory."""
    size, scale, psi, lam = 1 << len(flips), amplitude_bytes(tile), tile.psi, tile.cotangent
    walk, raised = shifted(pointer(tile.job.walks, 0), step.walk), step.raised * scale
    matrix, sums, has_sinks = tile.matrix, shifted(tile.matrix, 2 * size * size), step.has_sinks
    # These buffers borrow the tile's four tables, two each.
    states, cotangents = pointer(simd.address_of(tile.angles), psi[0]), tile.sin
    at_origin, is_plain = selector_bits(tile, step), not (step.selectors or raised)
    visits, place, count = 1 << tile.bits - len(flips), 0, 0
    in_block = (1 << tile.job.block_bits - len(flips)) - 1
    for visited in range(1, 1 + visits):
        idle, offset = at_origin ^ (place >> 32), np.int32(place) * scale
        place = (
            place ^ walk[trailing_zeros(visited)] if visited & in_block else visited << len(flips)
        )
        is_skipped = not is_plain and simd.all_set(idle)
        if (
            len(flips) <= _MOST_UNDONE_WIRES
            and is_plain
            and on_state
            and on_cotangent
            and has_sinks
        ):
            _fetch(psi, np.int32(place) * scale, flips)
            _fetch(lam, np.int32(place) * scale, flips)
            kept = shifted(states, 2 * size * count), shifted(cotangents, 2 * size * count)
            _undo(psi, lam, matrix, corners_of(offset, flips), kept)
            count, is_skipped = count + 1, True
        for is_cotangent in range(1 - on_state, 0 if is_skipped else 1 + on_cotangent):
            values, source = (lam, offset ^ raised) if is_cotangent else (psi, offset)
            if is_cotangent and has_sinks:
                _copy(shifted(states, 2 * size * count), psi, offset, flips, idle)
                _copy(shifted(cotangents, 2 * size * count), lam, source, flips, idle)
                count += 1
            _multiply(values, matrix, source, raised, flips, idle, is_plain)
        if count == TABLE_SIZE // size or (count and visited == visits):
            _add_outer_products(sums, cotangents, states, count, size)
            count = 0


@inlined
def _apply(tile: Any, step: Any, backward: bool, flips: Any) -> None:
    undoes, sums = backward and not step.is_restored, shifted(tile.matrix, step.length)
    if not backward or (undoes and step.raised):
        _stage(tile, step, False, -1.0 if backward else 1.0)
        _sweep(tile, step, flips, True, False)
    if not backward:
        return
    _stage(tile, step, True, 1.0)
    for index in range(step.length):
        sums[index] = splat(0, sums[0])
    _sweep(tile, step, flips, undoes and not step.raised, True)
    if step.has_sinks:
        _renumber(tile, step, sums)
        for index in range(step.length):
            add_gradient(tile, term_at(tile.job, step.first + index), sums[index])


@routine
def apply_dense_1(tile: Any, step: Any, backward: bool) -> None:
    _apply(tile, step, backward, (step.flip0 * amplitude_bytes(tile),))


@routine
def apply_dense_2(tile: Any, step: Any, backward: bool) -> None:
    size = amplitude_bytes(tile)
    _apply(tile, step, backward, (step.flip0 * size, step.flip1 * size))


@routine
def apply_dense_3(tile: Any, step: Any, backward: bool) -> None:
    size = amplitude_bytes(tile)
    _apply(tile, step, backward, (step.flip0 * size, step.flip1 * size, step.flip2 * size))


@routine
def apply_dense_4(tile: Any, step: Any, backward: bool) -> None:
    size = amplitude_bytes(tile)
    flips = step.flip0 * size, step.flip1 * size, step.flip2 * size, step.flip3 * size
    _apply(tile, step, backward, flips)
