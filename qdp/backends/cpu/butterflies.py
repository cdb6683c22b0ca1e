"""The engine's innermost loop bodies, unrolled here in Python so that values stay in registers.

A tile is [amplitude][re, im][lane]: vector 2j holds the real parts of amplitude j in every lane,
and vector 2j + 1 the imaginary parts. Places in a tile are given as byte offsets.
"""

from typing import Any

from qdp.backends.native.simd import multiply_add, shifted_by_bytes


def corners_of(offset: Any, flips: Any) -> tuple[Any, ...]:
    corners = [offset]
    for flip in flips:
        corners += [corner ^ flip for corner in corners]
    return tuple(corners)


def places_of(tile: Any, corners: Any, part: int) -> list[Any]:
    return [shifted_by_bytes(tile + part, corner) for corner in corners]


def loaded(places: Any) -> list[Any]:
    return [place[0] for place in places]


def put(places: Any, values: Any) -> None:
    for place, value in zip(places, values, strict=True):
        place[0] = value


def pairs(count: int, bit: int) -> list[tuple[int, int]]:
    return [(low, low | 1 << bit) for low in range(count) if not low >> bit & 1]


def _turn(values: list[Any], turns: Any) -> list[Any]:
    """All but the last rotation leave out their cosine, which halves their multiply-adds.

    So turns[t] is (unused, tan), and the last is its (cos, sin) times the others' cosines.
    """
    for bit, (cos, sin) in enumerate(turns):
        for low, high in pairs(len(values), bit):
            a, b = values[low], values[high]
            kept = (a * cos, b * cos) if bit == len(turns) - 1 else (a, b)
            values[low], values[high] = (
                multiply_add(-b, sin, kept[0]),
                multiply_add(a, sin, kept[1]),
            )
    return values


def rotate(tile: Any, offset: Any, flips: Any, turns: Any) -> None:
    """Apply one rotation for each flip, by `turns` as `_turn` takes them.

    The rotations are real, so the real and imaginary parts are done one after the other.
    """
    corners = corners_of(offset, flips)
    for part in range(2):
        places = places_of(tile, corners, part)
        put(places, _turn(loaded(places), turns))


def unrotate(tile: Any, cotangent: Any, offset: Any, flips: Any, turns: Any, sums: Any) -> Any:
    """As `rotate`, on both tiles. Returns `sums` plus each angle's gradient, Re(λ₁*ψ₀ − λ₀*ψ₁)."""
    corners, totals = corners_of(offset, flips), list(sums)
    for part in range(2):
        places = [places_of(base, corners, part) for base in (tile, cotangent)]
        psi, lam = map(loaded, places)
        # The rotations commute, so every gradient can be had before any is undone.
        for bit in range(len(flips)):
            # A separate sum: adding each product to `totals` would make them all wait in turn.
            chain = None
            for low, high in pairs(len(corners), bit):
                chain = with_product(chain, lam[high], psi[low])
                chain = with_product(chain, -lam[low], psi[high])
            totals[bit] += chain
        put(places[0] + places[1], _turn(psi, turns) + _turn(lam, turns))
    return tuple(totals)


def with_product(total: Any, left: Any, right: Any) -> Any:
    """`total` is None for a sum that has no term yet."""
    return left * right if total is None else multiply_add(left, right, total)


def walsh8(table: Any, first: Any, stride: Any) -> None:
    """The Walsh transform, in place, of the eight vectors table[first + stride · t]."""
    places = [table + first + stride * t for t in range(8)]
    values = loaded(places)
    for bit in range(3):
        for low, high in pairs(8, bit):
            values[low], values[high] = values[low] + values[high], values[low] - values[high]
    put(places, values)
