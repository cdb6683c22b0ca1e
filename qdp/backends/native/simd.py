"""Vectors and pointers, as the kernels use them (see language/).

A loop vectoriser gives up on indexed access, so the kernels state their vectors outright. LLVM
splits or widens any width to suit the host. Kernels pass an example value, `like`, where C would
name a type.
"""

from typing import Any

from llvmlite import ir

from qdp.backends.native.host import has_feature
from qdp.backends.native.language.values import (
    ADDRESS,
    BYTE,
    INT32,
    INT64,
    Number,
    Pointer,
    Record,
    Value,
    cast,
    emitting,
    external,
    intrinsic,
    select,
    shuffled,
    value_of,
)

# By the lanes and the bits of each.
_PERMUTES = {
    (16, 32): ("avx512f", "avx512.permvar.sf.512"),
    (8, 64): ("avx512f", "avx512.permvar.df.512"),
    (8, 32): ("avx2", "avx2.permps"),
}
_TWO_TO_52_BITS = 1023 + 52 << 52  # Added to these, a whole number is the mantissa of that double.


def zeros(scalar: Any, width: int) -> Any:
    """A vector of `width` zeros of `scalar`'s type."""
    kind = value_of(scalar).layout._replace(width=width)
    return Value(kind.llvm(None), kind)


def width_of(vector: Any) -> Any:
    return vector.layout.width


def bits_of(vector: Any) -> Any:
    """The size of one element."""
    return 8 * vector.layout.dtype.itemsize


def splat(scalar: Any, like: Any) -> Any:
    """`scalar` in every lane. A vector is passed through."""
    return cast(scalar, like.layout)


def _at(address: Any) -> Any:
    return emitting.get().inttoptr(cast(address, INT64).llvm, ADDRESS)


def pointer(address: Any, like: Any) -> Any:
    """`address` as a pointer to values of `like`'s type. Vectors must be aligned to their size."""
    return Pointer(_at(address), value_of(like).layout)


def record(address: Any, layout: Any) -> Any:
    """The struct at `address`, given its structured NumPy dtype."""
    return Record(_at(address), layout)


def address_of(base: Any) -> Any:
    return Value(emitting.get().ptrtoint(base.llvm, INT64.llvm), INT64)


def shifted(base: Any, count: Any) -> Any:
    return base + count


def shifted_by_bytes(base: Any, count: Any) -> Any:
    return Pointer((Pointer(base.llvm, BYTE) + count).llvm, base.layout)


def scalars(vectors: Any) -> Any:
    """A pointer to vectors as a pointer to their elements."""
    return Pointer(vectors.llvm, Number(vectors.layout.dtype))


def load(base: Any, index: Any, like: Any) -> Any:
    """base[index : index + width], unaligned, converted to `like`'s element type."""
    stored = base.layout._replace(width=width_of(like))
    found = emitting.get().load((base + index).llvm, align=1, typ=stored.llvm)
    return cast(Value(found, stored), like.layout)


def store(base: Any, index: Any, vector: Any, alignment: int = 1) -> Any:
    value = cast(vector, base.layout._replace(width=width_of(vector)))
    return emitting.get().store(value.llvm, (base + index).llvm, alignment)


def stream(base: Any, index: Any, vector: Any) -> None:
    """Bypasses the cache. The address must be aligned to the vector's size, or to 64 bytes."""
    hint = emitting.get().module.add_metadata([INT32.llvm(1)])
    size = min(64, width_of(vector) * base.layout.dtype.itemsize)
    store(base, index, vector, size).set_metadata("nontemporal", hint)


def prefetch(base: Any, level: int = 2) -> None:
    flags = 0, 4 - level, 1  # To be read, into that level of cache, data.
    external("llvm.prefetch.p0", None, base, *(Value(INT32.llvm(n), INT32) for n in flags))


def convert(vector: Any, scalar: Any) -> Any:
    """`vector` with elements of the type of `scalar`."""
    return cast(vector, value_of(scalar).layout._replace(width=width_of(vector)))


def interleaved(even: Any, odd: Any) -> Any:
    width = width_of(even)
    return shuffled(even, odd, [index for lane in range(width) for index in (lane, width + lane)])


def as_complex(real: Any) -> Any:
    """[a, b, …] as [a, 0, b, 0, …]."""
    return interleaved(real, splat(0, real))


def lane_numbers(width: int) -> Any:
    kind = INT64._replace(width=width)
    return Value(kind.llvm(list(range(width))), kind)


def permuted(vector: Any, order: Any) -> Any:
    """Lane t is vector[order[t]]. LLVM has no portable instruction for that."""
    feature, name = _PERMUTES.get((width_of(vector), bits_of(vector)), ("", ""))
    if feature and has_feature(feature):
        return external(f"llvm.x86.{name}", vector.layout, vector, order)
    result = vector
    for lane in range(width_of(vector)):
        result = with_lane(result, lane, lane_of(vector, lane_of(order, lane)))
    return result


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, where b and c may be scalars."""
    return intrinsic("fmuladd", a, splat(b, a), splat(c, a))


def total(vector: Any) -> Any:
    """The sum of the lanes, as a balanced tree."""
    while half := width_of(vector) // 2:
        low, high = (shuffled(vector, vector, range(n, n + half)) for n in (0, half))
        vector = low + high
    return lane_of(vector, 0)


def lane_of(vector: Any, lane: Any) -> Any:
    found = emitting.get().extract_element(vector.llvm, cast(lane, INT64).llvm)
    return Value(found, Number(vector.layout.dtype))


def with_lane(vector: Any, lane: Any, scalar: Any) -> Any:
    value, place = cast(scalar, Number(vector.layout.dtype)), cast(lane, INT64)
    return Value(emitting.get().insert_element(vector.llvm, value.llvm, place.llvm), vector.layout)


# Lane by lane, the second where the integer first is not zero, and else the third.
where = select


def negated(vector: Any) -> Any:
    return -vector


def square_root(vector: Any) -> Any:
    return intrinsic("sqrt", vector)


def _as_bits(vector: Any, like: Any) -> Any:
    return Value(emitting.get().bitcast(vector.llvm, like.layout.llvm), like.layout)


def flipped(vector: Any, signs: Any) -> Any:
    """Reals, negated where the integers `signs` are negative."""
    return _as_bits(_as_bits(vector, signs) ^ signs & -1 << bits_of(signs) - 1, vector)


def small_as_real(whole: Any) -> Any:
    """float(whole), from 0 to 2**52. Before AVX-512, no vector instruction converts an int64."""
    return _as_bits(whole + _TWO_TO_52_BITS, zeros(0.0, width_of(whole))) - 2.0**52


def small_as_whole(real: Any) -> Any:
    """int(real), likewise."""
    return _as_bits(intrinsic("floor", real) + 2.0**52, zeros(0, width_of(real))) - _TWO_TO_52_BITS


def negative_lanes(vector: Any) -> Any:
    """Bit t says whether lane t is negative."""
    return _bits_of_flags(vector < 0)


def _bits_of_flags(flags: Any) -> Any:
    builder = emitting.get()
    bits = builder.bitcast(flags.llvm, ir.IntType(width_of(flags)))
    return Value(builder.zext(bits, INT64.llvm), INT64)


def _any(flags: Any) -> Any:
    return _bits_of_flags(flags) != 0


def count_up_to(vector: Any, limit: Any) -> Any:
    return set_bits(_bits_of_flags(vector <= limit))


def any_below(vector: Any, limit: Any) -> Any:
    return _any(vector < limit)


def all_finite(vector: Any) -> Any:
    return _any(vector - vector != 0) ^ True


def all_set(vector: Any) -> Any:
    """Whether no lane of an integer vector is zero."""
    return _any(vector == 0) ^ True


def set_bits(bits: Any) -> Any:
    """How many; of an integer, or lane by lane."""
    return intrinsic("ctpop", bits if value_of(bits).layout.width else cast(bits, INT64))


def parity(bits: Any) -> Any:
    """How many bits are set, modulo 2; of an integer, or lane by lane."""
    return set_bits(bits) & 1


def count_modulo_4(bits: Any) -> Any:
    return set_bits(bits) & 3


def trailing_zeros(bits: Any) -> Any:
    """`bits` must not be 0."""
    if isinstance(bits, int):
        return (bits & -bits).bit_length() - 1
    return intrinsic("cttz", cast(bits, INT64), True)
