"""A vector type for Numba, with the few operations that the kernels need.

Numba's loop vectoriser gives up on indexed access, so the kernels state their vectors outright.
LLVM splits or widens any width to suit the host. Kernels pass an example value, `like`, where C
would name a type; inside Numba these values have no Python type, hence `Any`.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from qdp.backends.native.host import has_feature

_I32 = ir.IntType(32)
_PERMUTES = {
    "<16 x float>": ("avx512f", "avx512.permvar.sf.512"),
    "<8 x double>": ("avx512f", "avx512.permvar.df.512"),
    "<8 x float>": ("avx2", "avx2.permps"),
}


class Vector(types.Type):
    def __init__(self, element: Any, width: int) -> None:
        self.element = element
        self.width = width
        super().__init__(name=f"Vector({element}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _emit_llvm(builder: Any, name: str, args: Sequence[Any], result: Any = None) -> Any:
    """Call one of LLVM's intrinsics. By default its result has the first argument's type."""
    kind = ir.FunctionType(result or args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), args)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    cast = builder.inttoptr if isinstance(args[0].type, ir.IntType) else builder.bitcast
    return cast(args[0], context.get_value_type(signature.return_type))


def _emit_any(builder: Any, lanes: Any) -> Any:
    return cgutils.is_not_null(builder, builder.bitcast(lanes, ir.IntType(lanes.type.count)))


def emit_shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
    return builder.shuffle_vector(left, right, mask)


def emit_permute(builder: Any, vector: Any, order: Any) -> Any:
    """Lane t is vector[order[t]]. LLVM has no portable instruction for that."""
    feature, name = _PERMUTES.get(str(vector.type), ("", ""))
    if feature and has_feature(feature):
        return _emit_llvm(builder, f"x86.{name}", [vector, order])
    result = vector
    for lane in map(_I32, range(vector.type.count)):
        value = builder.extract_element(vector, builder.extract_element(order, lane))
        result = builder.insert_element(result, value, lane)
    return result


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    bits = 32 if isinstance(a.type.element, ir.FloatType) else 64
    return _emit_llvm(builder, f"fmuladd.v{a.type.count}f{bits}", [a, b, c])


def _emit_splat(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    one = builder.insert_element(
        empty, context.cast(builder, value, source, vector.element), _I32(0)
    )
    return emit_shuffle(builder, one, empty, [0] * vector.width)


def _emit_convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    result = ir.VectorType(context.get_value_type(target), value.type.count)
    if source == target:
        return value
    if isinstance(source, types.Integer):
        return (builder.sitofp if source.signed else builder.uitofp)(value, result)
    return (builder.fpext if source.bitwidth < target.bitwidth else builder.fptrunc)(value, result)


@intrinsic(prefer_literal=True)
def zeros(_: Any, scalar: Any, width: Any) -> Any:
    """A vector of `width` zeros of `scalar`'s type."""
    vector = Vector(types.unliteral(scalar), width.literal_value)
    return vector(scalar, width), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def width_of(_: Any, vector: Any) -> Any:
    return types.int64(vector), lambda context, *_: context.get_constant(types.int64, vector.width)


@intrinsic
def bits_of(_: Any, vector: Any) -> Any:
    """The size of one element."""
    bits = vector.element.bitwidth
    return types.int64(vector), lambda context, *_: context.get_constant(types.int64, bits)


@intrinsic
def splat(_: Any, scalar: Any, like: Any) -> Any:
    """`scalar` in every lane. A vector is passed through."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _emit_splat(context, builder, args[0], scalar, like)

    return like(scalar, like), emit


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """`address` as a pointer to values of `like`'s type. Vectors must be aligned to their size."""
    return types.CPointer(types.unliteral(like))(types.int64, like), _emit_pointer


@intrinsic
def address_of(_: Any, base: Any) -> Any:
    return types.int64(base), lambda _, builder, __, args: builder.ptrtoint(*args, ir.IntType(64))


@intrinsic
def record(_: Any, address: Any, layout: Any) -> Any:
    """The struct at `address`, given its structured NumPy dtype."""
    return layout.dtype(types.int64, layout), _emit_pointer


@intrinsic
def shifted(_: Any, base: Any, count: Any) -> Any:
    return base(base, types.int64), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def scalars(_: Any, vectors: Any) -> Any:
    """A pointer to vectors as a pointer to their elements."""
    return types.CPointer(vectors.dtype.element)(vectors), _emit_pointer


def emit_vector_at(builder: Any, base: Any, index: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(base, [index]), vector_type.as_pointer())


@intrinsic
def load(_: Any, base: Any, index: Any, like: Any) -> Any:
    """base[index : index + width], unaligned, converted to `like`'s element type."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_value_type(base.dtype), like.width)
        value = builder.load(emit_vector_at(builder, args[0], args[1], stored), align=1)
        return _emit_convert(context, builder, value, base.dtype, like.element)

    return like(base, types.int64, like), emit


@intrinsic
def prefetch(_: Any, base: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        # The flags mean: to be read, into the second level of cache, data.
        place, flags = builder.bitcast(args[0], cgutils.voidptr_t), map(_I32, (0, 2, 1))
        _emit_llvm(builder, "prefetch.p0", [place, *flags], ir.VoidType())

    return types.void(base), emit


def _make_store(streaming: bool) -> Any:
    @intrinsic
    def store(_: Any, base: Any, index: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            value = _emit_convert(context, builder, args[2], vector.element, base.dtype)
            place = emit_vector_at(builder, args[0], args[1], value.type)
            if streaming:
                size = min(64, vector.width * base.dtype.bitwidth // 8)
                hint = builder.module.add_metadata([_I32(1)])
                builder.store(value, place, align=size).set_metadata("nontemporal", hint)
            else:
                builder.store(value, place, align=1)

        return types.void(base, types.int64, vector), emit

    return store


store = _make_store(streaming=False)
# Bypasses the cache. The address must be aligned to the vector's size, or to 64 bytes.
stream = _make_store(streaming=True)


@intrinsic
def convert(_: Any, vector: Any, scalar: Any) -> Any:
    """`vector` with elements of the floating-point type of `scalar`."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _emit_convert(context, builder, args[0], vector.element, scalar)

    return Vector(scalar, vector.width)(vector, scalar), emit


@intrinsic
def as_complex(_: Any, real: Any) -> Any:
    """[a, b, …] as [a, 0, b, 0, …]."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = [index for lane in range(real.width) for index in (lane, real.width)]
        return emit_shuffle(builder, args[0], context.get_constant_null(real), lanes)

    return Vector(real.element, 2 * real.width)(real), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, where b and c may be scalars."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit_multiply_add(builder, *(_emit_splat(context, builder, *p, a) for p in pairs))

    return a(a, b, c), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, as a balanced tree."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value, width = args[0], vector.width
        while width > 1:
            width //= 2
            low = emit_shuffle(builder, value, value, range(width))
            high = emit_shuffle(builder, value, value, range(width, 2 * width))
            value = builder.fadd(low, high)
        return builder.extract_element(value, _I32(0))

    return vector.element(vector), emit


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    return vector.element(vector, types.int64), lambda _, b, __, args: b.extract_element(*args)


@intrinsic
def with_lane(_: Any, vector: Any, lane: Any, scalar: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = context.cast(builder, args[2], scalar, vector.element)
        return builder.insert_element(args[0], value, args[1])

    return vector(vector, types.int64, scalar), emit


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen` where the integer `condition` is not zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        is_set = builder.icmp_signed("!=", args[0], context.get_constant_null(condition))
        return builder.select(is_set, args[1], args[2])

    return chosen(condition, chosen, otherwise), emit


def _define_operator(function: Callable[..., Any], integer: str, real: str | None = None) -> None:
    @intrinsic
    def apply(_: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            name = real if real and isinstance(vector.element, types.Float) else integer
            right = _emit_splat(context, builder, args[1], other, vector)
            return getattr(builder, name)(args[0], right)

        return vector(vector, other), emit

    @overload(function, strict=False)
    def for_vectors(vector: Any, other: Any) -> Any:
        return (lambda vector, other: apply(vector, other)) if isinstance(vector, Vector) else None


# The right operand may be a scalar.
_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "fdiv")
_define_operator(operator.and_, "and_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "ashr")


@intrinsic
def negated(_: Any, vector: Any) -> Any:
    is_real = isinstance(vector.element, types.Float)
    return vector(vector), lambda _, b, __, args: (b.fneg if is_real else b.neg)(args[0])


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    name = f"sqrt.v{vector.width}f{vector.element.bitwidth}"
    return vector(vector), lambda _, builder, __, args: _emit_llvm(builder, name, args)


@intrinsic
def flipped(_: Any, vector: Any, signs: Any) -> Any:
    """Reals, negated where the integers `signs` are negative."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind = args[1].type
        top = builder.and_(args[1], ir.Constant(kind, -1 << signs.element.bitwidth - 1))
        return builder.bitcast(builder.xor(builder.bitcast(args[0], kind), top), args[0].type)

    return vector(vector, signs), emit


@intrinsic
def any_below(_: Any, vector: Any, limit: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        limits = _emit_splat(context, builder, args[1], limit, vector)
        return _emit_any(builder, builder.fcmp_ordered("<", args[0], limits))

    return types.boolean(vector, limit), emit


@intrinsic
def all_set(_: Any, vector: Any) -> Any:
    """Whether no lane of an integer vector is zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        lanes = builder.icmp_signed("==", args[0], context.get_constant_null(vector))
        return builder.not_(_emit_any(builder, lanes))

    return types.boolean(vector), emit


def _make_count(mask: int) -> Any:
    @intrinsic
    def count_bits(_: Any, bits: Any) -> Any:
        kind = bits if isinstance(bits, Vector) else types.int64

        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            suffix = f"v{bits.width}i{bits.element.bitwidth}" if isinstance(bits, Vector) else "i64"
            count = _emit_llvm(builder, f"ctpop.{suffix}", args)
            return builder.and_(count, ir.Constant(count.type, mask))

        return kind(kind), emit

    return count_bits


# How many bits are set, modulo 2 and modulo 4; of an integer, or lane by lane.
parity, count_modulo_4 = _make_count(1), _make_count(3)


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, b, __, args: b.cttz(args[0], cgutils.true_bit)
