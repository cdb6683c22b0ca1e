"""Where native code finds other native code: a list of (key, address) pairs.

An Executable names its kernels by key, and a kernel in the disk cache knows only the list's symbol.
So neither holds an address, which would be wrong in the next process.
"""

import ctypes
import threading
import zlib
from typing import Any

from llvmlite import binding, ir

from qdp.backends.native.language.routines import routine
from qdp.backends.native.language.values import ADDRESS, INT64, Pointer, Value, cast, emitting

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


def _directory() -> Any:
    module = emitting.get().module
    symbol = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, INT64.llvm, _SYMBOL)
    symbol.type = ADDRESS
    return Pointer(symbol, INT64)


@routine
def find(key: int) -> int:
    """The address, or 0."""
    pairs, place = _directory(), 0
    while pairs[place] and pairs[place] != key:
        place += 2
    return int(pairs[place + 1]) if pairs[place] else 0


def call(function: Any, *arguments: Any) -> Any:
    """Call the C function at an address with integers or addresses, on this thread.

    If its result is narrower than 64 bits, the higher bits of what is returned are undefined.
    """
    builder, signature = emitting.get(), ir.FunctionType(INT64.llvm, [INT64.llvm] * len(arguments))
    target = builder.inttoptr(function.llvm, signature.as_pointer())
    return Value(builder.call(target, [cast(item, INT64).llvm for item in arguments]), INT64)
