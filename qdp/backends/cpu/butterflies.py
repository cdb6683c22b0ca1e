"""The engine's innermost loop bodies, unrolled here in Python so that values stay in registers.

A tile is [amplitude][re, im][lane]: vector 2j holds the real parts of amplitude j in every lane,
and vector 2j + 1 the imaginary parts. Places in a tile are given as byte offsets.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qdp.backends.native.simd import emit_multiply_add


def emit_corners(builder: Any, offset: Any, flips: list[Any]) -> list[Any]:
    corners = [offset]
    for flip in flips:
        corners += [builder.xor(corner, flip) for corner in corners]
    return corners


def emit_places(builder: Any, tile: Any, corners: list[Any], part: int) -> list[Any]:
    base = builder.bitcast(builder.gep(tile, [cgutils.intp_t(part)]), cgutils.voidptr_t)
    return [builder.bitcast(builder.gep(base, [corner]), tile.type) for corner in corners]


def pairs(count: int, bit: int) -> list[tuple[int, int]]:
    return [(low, low | 1 << bit) for low in range(count) if not low >> bit & 1]


def _turn(builder: Any, values: list[Any], turns: Any) -> None:
    """All but the last rotation leave out their cosine, which halves their multiply-adds.

    So turns[t] is (unused, tan), and the last is its (cos, sin) times the others' cosines.
    """
    factors = [cgutils.unpack_tuple(builder, turn) for turn in cgutils.unpack_tuple(builder, turns)]
    for bit, (cos, sin) in enumerate(factors):
        for low, high in pairs(len(values), bit):
            a, b = kept = values[low], values[high]
            if bit == len(factors) - 1:
                kept = builder.fmul(a, cos), builder.fmul(b, cos)
            values[low] = emit_multiply_add(builder, builder.fneg(b), sin, kept[0])
            values[high] = emit_multiply_add(builder, a, sin, kept[1])


@intrinsic
def rotate(_: Any, tile: Any, offset: Any, flips: Any, turns: Any) -> Any:
    """Apply one rotation for each flip, by `turns` as `_turn` takes them.

    The rotations are real, so the real and imaginary parts are done one after the other.
    """

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        corners = emit_corners(builder, args[1], cgutils.unpack_tuple(builder, args[2]))
        for part in range(2):
            places = emit_places(builder, args[0], corners, part)
            values = [builder.load(place) for place in places]
            _turn(builder, values, args[3])
            for value, place in zip(values, places, strict=True):
                builder.store(value, place)

    return types.void(tile, types.int64, flips, turns), emit


@intrinsic
def unrotate(
    _: Any, tile: Any, cotangent: Any, offset: Any, flips: Any, turns: Any, sums: Any
) -> Any:
    """As `rotate`, on both tiles. Returns `sums` plus each angle's gradient, Re(λ₁*ψ₀ − λ₀*ψ₁)."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        corners = emit_corners(builder, args[2], cgutils.unpack_tuple(builder, args[3]))
        totals = cgutils.unpack_tuple(builder, args[5])
        for part in range(2):
            places = [emit_places(builder, base, corners, part) for base in args[:2]]
            psi, lam = ([builder.load(place) for place in group] for group in places)
            # The rotations commute, so every gradient can be had before any is undone.
            for bit in range(len(flips)):
                # A separate sum: adding each product to `totals` would make them all wait in turn.
                chain = None
                for low, high in pairs(len(corners), bit):
                    if chain is None:
                        chain = builder.fmul(lam[high], psi[low])
                    else:
                        chain = emit_multiply_add(builder, lam[high], psi[low], chain)
                    chain = emit_multiply_add(builder, builder.fneg(lam[low]), psi[high], chain)
                totals[bit] = builder.fadd(totals[bit], chain)
            for values in (psi, lam):
                _turn(builder, values, args[4])
            for value, place in zip(psi + lam, places[0] + places[1], strict=True):
                builder.store(value, place)
        return context.make_tuple(builder, sums, totals)

    return sums(tile, cotangent, types.int64, flips, turns, sums), emit


@intrinsic
def walsh8(_: Any, table: Any, first: Any, stride: Any) -> Any:
    """The Walsh transform, in place, of the eight vectors table[first + stride · t]."""
    is_real = isinstance(table.dtype.element, types.Float)

    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        add, subtract = (builder.fadd, builder.fsub) if is_real else (builder.add, builder.sub)
        base = builder.gep(args[0], [args[1]])
        places = [builder.gep(base, [builder.mul(args[2], args[2].type(t))]) for t in range(8)]
        values = [builder.load(place) for place in places]
        for bit in range(3):
            for low, high in pairs(8, bit):
                a, b = values[low], values[high]
                values[low], values[high] = add(a, b), subtract(a, b)
        for value, place in zip(values, places, strict=True):
            builder.store(value, place)

    return types.void(table, types.int64, types.int64), emit
