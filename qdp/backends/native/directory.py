"""Where native code finds other native code: a list of (key, address) pairs.

An Executable names its kernels by key, and a kernel in the disk cache knows only the list's symbol.
So neither holds an address, which would be wrong in the next process.
"""

import ctypes
import threading
import zlib
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, register_jitable

from qdp.backends.native.simd import pointer

_SYMBOL = "qdp_directory"
# It ends at the first key of 0.
_pairs = (ctypes.c_int64 * 4096)()
_places: dict[int, int] = {}
_lock = threading.Lock()
binding.add_symbol(_SYMBOL, ctypes.addressof(_pairs))


def key_of(name: str) -> int:
    return zlib.crc32(name.encode()) or 1


def enter(key: int, function: Any) -> None:
    """`function` is an address or a ctypes function, and must live as long as the process."""
    with _lock:
        place = _places.setdefault(key, 2 * len(_places))
        _pairs[place + 1] = ctypes.cast(function, ctypes.c_void_p).value or 0
        _pairs[place] = key


@intrinsic
def _directory(_: Any) -> Any:
    def emit(_: Any, builder: Any, *__: Any) -> Any:
        module, word = builder.module, ir.IntType(64)
        symbol = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, word, _SYMBOL)
        return builder.ptrtoint(symbol, word)

    return types.int64(), emit


@register_jitable(no_cfunc_wrapper=True, _nrt=False)
def find(key: int) -> int:
    """The address, or 0."""
    pairs, place = pointer(_directory(), 0), 0
    while pairs[place] and pairs[place] != key:
        place += 2
    return int(pairs[place + 1]) if pairs[place] else 0


@intrinsic
def call(_: Any, function: Any, *arguments: Any) -> Any:
    """Call the C function at an address with integers or addresses, on this thread.

    If its result is narrower than 64 bits, the higher bits of what is returned are undefined.
    """
    kinds = types.StarArgTuple.from_types([types.int64] * len(arguments))

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        word = args[0].type
        values = [builder.extract_value(args[1], index) for index in range(len(arguments))]
        signature = ir.FunctionType(word, [word] * len(values))
        return builder.call(builder.inttoptr(args[0], signature.as_pointer()), values)

    return types.int64(types.int64, kinds), emit
