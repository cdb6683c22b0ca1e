"""What a kernel computes with. Each operation on these emits its instruction.

Scalar arithmetic is in int64 or float64, unless both operands are float32. A vector keeps its type,
and a scalar beside it is converted to that. Integers wrap around, and `//` and `%` are Python's.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partialmethod
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

# Where instructions go, while a kernel is translated.
emitting: ContextVar[Any] = ContextVar("emitting")
ADDRESS = ir.PointerType()


class TranslationError(TypeError):
    """A kernel's source does something that has no translation."""


class Number(NamedTuple):
    """The type of a scalar, whose width is 0, or of a vector."""

    dtype: np.dtype
    width: int = 0

    @property
    def llvm(self) -> Any:
        bits = 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize
        real = ir.FloatType() if bits == 32 else ir.DoubleType()
        element = real if self.dtype.kind == "f" else ir.IntType(bits)
        return ir.VectorType(element, self.width) if self.width else element


BOOL, BYTE, INT32, INT64, DOUBLE = (Number(np.dtype(code)) for code in "? u1 i4 i8 f8".split())


class Native:
    """Known only when the kernel runs. Two of one class and `layout` have the same type."""

    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    def __init__(self, llvm: Any, layout: Any) -> None:
        vars(self).update(llvm=llvm, layout=layout)

    llvm: Any
    layout: Any

    def __bool__(self) -> bool:
        raise TranslationError("only a @routine or an @inlined function can branch on a Value")


class Value(Native):
    """A scalar or a vector."""

    layout: Number

    def _arithmetic(self, integer: str, real: str, is_reflected: bool, other: Any) -> "Value":
        left, right = (value_of(other), self) if is_reflected else (self, value_of(other))
        kind = joint(left.layout, right.layout)
        keeps_bools = kind == BOOL and integer in ("and_", "or_", "xor")
        if not (kind.width or keeps_bools or kind.dtype.kind == "f"):
            kind = INT64 if integer else DOUBLE
        if not (name := real if kind.dtype.kind == "f" else integer):
            raise TranslationError(f"{integer or real} does not take {kind.dtype}")
        emit = getattr(emitting.get(), name)
        return Value(emit(cast(left, kind).llvm, cast(right, kind).llvm), kind)

    def _compare(self, symbol: str, other: Any) -> "Value":
        kind, builder = joint(self.layout, value_of(other).layout), emitting.get()
        emit = builder.icmp_signed if kind.dtype.kind == "i" else builder.icmp_unsigned
        if kind.dtype.kind == "f":
            emit = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        result = emit(symbol, cast(self, kind).llvm, cast(other, kind).llvm)
        return Value(result, BOOL._replace(width=kind.width))

    def __neg__(self) -> Any:
        if self.layout.dtype.kind == "f":
            return Value(emitting.get().fneg(self.llvm), self.layout)
        return self._arithmetic("sub", "", True, 0)

    def __invert__(self) -> Any:
        return self._arithmetic("xor", "", False, -1)

    def __pow__(self, exponent: int) -> Any:
        if exponent != 2:
            raise TranslationError("the only power is a square. Use math.pow.")
        return self._arithmetic("mul", "fmul", False, self)

    def __floordiv__(self, other: Any) -> Any:
        return _divided(self, other)[0]

    def __rfloordiv__(self, other: Any) -> Any:
        return _divided(other, self)[0]

    def __mod__(self, other: Any) -> Any:
        return _divided(self, other)[1]


_ARITHMETIC = {"add": ("add", "fadd"), "sub": ("sub", "fsub"), "mul": ("mul", "fmul")}
_ARITHMETIC |= {"truediv": ("", "fdiv"), "lshift": ("shl", ""), "rshift": ("ashr", "")}
_ARITHMETIC |= {"and": ("and_", ""), "or": ("or_", ""), "xor": ("xor", "")}
for _name, _pair in _ARITHMETIC.items():
    setattr(Value, f"__{_name}__", partialmethod(Value._arithmetic, *_pair, False))
    setattr(Value, f"__r{_name}__", partialmethod(Value._arithmetic, *_pair, True))
for _name, _symbol in zip("lt le gt ge eq ne".split(), "< <= > >= == !=".split(), strict=True):
    setattr(Value, f"__{_name}__", partialmethod(Value._compare, _symbol))


def _divided(dividend: Any, divisor: Any) -> tuple[Any, Any]:
    """The quotient and the remainder of two integers. The divisor must not be 0."""
    quotient: Any = value_of(dividend)._arithmetic("sdiv", "", False, divisor)
    rest = dividend - quotient * divisor
    is_rounded_up = (rest != 0) & (rest ^ divisor < 0)
    return quotient - is_rounded_up, rest + divisor * is_rounded_up


class Pointer(Native):
    """To values of the type `layout`. Vectors must be aligned to their size."""

    layout: Number

    def __add__(self, count: Any) -> "Pointer":
        steps = [cast(count, INT64).llvm]
        found = emitting.get().gep(self.llvm, steps, source_etype=self.layout.llvm)
        return Pointer(found, self.layout)

    def __getitem__(self, index: Any) -> Any:
        return Value(emitting.get().load((self + index).llvm, typ=self.layout.llvm), self.layout)

    def __setitem__(self, index: Any, value: Any) -> None:
        emitting.get().store(cast(value, self.layout).llvm, (self + index).llvm)


class Record(Native):
    """A struct in memory, whose attributes are the fields of the NumPy dtype `layout`."""

    def _field(self, name: str) -> Pointer:
        if name not in self.layout.fields:
            raise AttributeError(f"the record has no field {name!r}")
        dtype, offset = self.layout.fields[name]
        return Pointer((Pointer(self.llvm, BYTE) + offset).llvm, Number(dtype))

    def __getattr__(self, name: str) -> Any:
        return self._field(name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._field(name)[0] = value


def is_number(item: Any) -> bool:
    return isinstance(item, Value | int | float | np.number | np.bool_)


def value_of(item: Any) -> Value:
    """A Python number becomes a constant: an int64, a float64 or a bool."""
    if isinstance(item, Value):
        return item
    if not is_number(item):
        raise TranslationError(f"a {type(item).__name__} is not a number")
    array = np.asarray(item, np.int64 if type(item) is int else None)
    kind = Number(array.dtype)
    return Value(ir.Constant(kind.llvm, array.item()), kind)


def joint(first: Number, second: Number) -> Number:
    """The type that holds the values of both."""
    if first.width and second.width and first != second:
        raise TranslationError(f"the vectors differ: {first} and {second}")
    if first == second or first.width or second.width:
        return first if first.width else second
    return DOUBLE if "f" in (first.dtype.kind, second.dtype.kind) else INT64


def cast(item: Any, kind: Number) -> Any:
    """Converted as C would. A scalar that becomes a vector is put in every lane."""
    value, builder = value_of(item), emitting.get()
    if value.layout == kind:
        return value
    if kind.width and not value.layout.width:
        scalar = cast(value, Number(kind.dtype)).llvm
        one = builder.insert_element(kind.llvm(ir.Undefined), scalar, INT32.llvm(0))
        return shuffled(Value(one, kind), Value(one, kind), [0] * kind.width)
    if kind.dtype.kind == "b":
        return value != 0
    source, target = value.layout.dtype, kind.dtype
    is_narrower, is_signed = target.itemsize < source.itemsize, source.kind == "i"
    if source.kind == "f":
        name = "fptosi" if target.kind != "f" else "fptrunc" if is_narrower else "fpext"
    elif target.kind == "f":
        name = "sitofp" if is_signed else "uitofp"
    else:
        name = "trunc" if is_narrower else "sext" if is_signed else "zext"
    return Value(getattr(builder, name)(value.llvm, kind.llvm), kind)


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` where `condition` is not zero; of vectors, lane by lane."""
    kind = joint(value_of(chosen).layout, value_of(otherwise).layout)
    is_set = cast(condition, BOOL._replace(width=value_of(condition).layout.width))
    pair = cast(chosen, kind).llvm, cast(otherwise, kind).llvm
    return Value(emitting.get().select(is_set.llvm, *pair), kind)


def shuffled(left: Value, right: Value, lanes: Sequence[int]) -> Any:
    """These lanes of the two vectors, laid end to end."""
    mask = INT32._replace(width=len(lanes)).llvm(list(lanes))
    found = emitting.get().shuffle_vector(left.llvm, right.llvm, mask)
    return Value(found, left.layout._replace(width=len(lanes)))


def external(name: str, result: Number | None, *arguments: Any) -> Any:
    """Calls a function of the C library's, or one of LLVM's intrinsics."""
    builder = emitting.get()
    values = [(item if isinstance(item, Native) else value_of(item)).llvm for item in arguments]
    if name not in builder.module.globals:
        returned = result.llvm if result else ir.VoidType()
        ir.Function(builder.module, ir.FunctionType(returned, [v.type for v in values]), name)
    found = builder.call(builder.module.globals[name], values)
    return result and Value(found, result)


def intrinsic(name: str, first: Any, *rest: Any) -> Any:
    """Calls one of LLVM's that takes any type, and gives that of its first argument."""
    dtype, width = kind = value_of(first).layout
    suffix = f"v{width}" * bool(width) + f"{dtype.kind}{8 * dtype.itemsize}"
    return external(f"llvm.{name}.{suffix}", kind, first, *rest)


def on_stack(kind: Number, count: int) -> Any:
    """Room for `count` values, which lasts as long as the native function that is being written."""
    with emitting.get().goto_entry_block():
        room = emitting.get().alloca(ir.ArrayType(kind.llvm, count))
    room.type = ADDRESS
    return Pointer(room, kind)


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """function(*leaves), through tuples and named tuples that are nested alike."""
    if not isinstance(first, tuple):
        return function(first, *others)
    if not all(isinstance(other, tuple) and len(other) == len(first) for other in others):
        raise TranslationError("the tuples differ in length")
    parts = [mapped(function, *each) for each in zip(first, *others, strict=True)]
    return getattr(type(first), "_make", tuple)(parts)
