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


def _turned(values: Any, tangents: Any) -> tuple[Any, ...]:
    """The rotations without their cosines, which halves their multiply-adds."""
    values = list(values)
    for bit, tan in enumerate(tangents):
        for low, high in pairs(len(values), bit):
            a, b = values[low], values[high]
            values[low], values[high] = multiply_add(-b, tan, a), multiply_add(a, tan, b)
    return tuple(values)


def rotate(vectors: Any, corners: Any, tangents: Any, factor: Any) -> None:
    """One rotation for each bit of a corner's number; and then the factor, unless it is None.

    The rotations are real, so the real and imaginary parts take a call each.
    """
    places = places_of(vectors, corners, 0)
    values = _turned(loaded(places), tangents)
    put(places, values if factor is None else [value * factor for value in values])


def with_gradients(sums: Any, psi: Any, lam: Any) -> tuple[Any, ...]:
    """`sums` plus each rotation's λ₁ψ₀ − λ₀ψ₁, of the values `psi` and at the places `lam`.

    The rotations commute, so every gradient can be had before any is undone.
    """
    # Separate sums: adding each product to `sums` would make them all wait in turn.
    chains = [None] * len(sums)
    for corner, place in enumerate(lam):
        back = place[0]
        for bit, chain in enumerate(chains):
            signed = back if corner >> bit & 1 else -back
            chains[bit] = with_product(chain, signed, psi[corner ^ 1 << bit])
    return tuple(total + chain for total, chain in zip(sums, chains, strict=True))


def turn_pair(vectors: Any, corners: Any, cos: Any, sin: Any) -> None:
    """One rotation of two amplitudes, by any angle."""
    for part in range(2):
        a, b = loaded(places := places_of(vectors, corners, part))
        put(places, [multiply_add(-b, sin, a * cos), multiply_add(a, sin, b * cos)])


def unturn_pair(psi: Any, lam: Any, corners: Any, cos: Any, sin: Any) -> Any:
    """As `turn_pair`, on both tiles. Returns the angle's gradient."""
    total = None
    for part in range(2):
        states, backs = (loaded(places_of(tile, corners, part)) for tile in (psi, lam))
        total = with_product(with_product(total, backs[1], states[0]), -backs[0], states[1])
    turn_pair(psi, corners, cos, sin)
    turn_pair(lam, corners, cos, sin)
    return total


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
