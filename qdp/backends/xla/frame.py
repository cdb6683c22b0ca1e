"""XLA's call frame, as a handler reads it. The layouts are those of jaxlib's xla/ffi/api/c_api.h.

qdp's calls have two attributes, both strings: what to say of a bad row, and `Executable.words`.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from qdp.backends.executable import BUFFERS, CONTROL, NULL, TABLES, WORKSPACE
from qdp.backends.native.directory import call
from qdp.backends.native.language.routines import inlined, routine
from qdp.backends.native.language.values import BYTE, INT64, Pointer, emitting, external, on_stack
from qdp.backends.native.simd import address_of, pointer, record, store, zeros


def _struct(fields: str, size: str = "struct_size extension_start") -> np.dtype:
    """A field is a word, or 32 bits if its name ends in a colon."""
    names = f"{size} {fields}".split()
    return np.dtype([(n.rstrip(":"), "i4" if ":" in n else "i8") for n in names], align=True)


def _within(outer: str, fields: str) -> str:
    return " ".join(f"{outer}__{name}" for name in f"struct_size extension_start {fields}".split())


_VERSION = _within("api_version", "major_version: minor_version:")
# The API's table of functions, by place. XLA has renamed some that the handlers never call.
_CALLED = {0: "Error_Create", 2: "Error_Destroy", 4: "Stream_Get", 17: "DeviceOrdinal_Get"}
_CALLED |= {11: "ThreadPool_Schedule", 12: "ThreadPool_NumThreads"}
_FUNCTIONS = [f"XLA_FFI_{_CALLED[n]}" if n in _CALLED else f"unused{n}" for n in range(18)]
# By the header's names. A struct within a struct is spelled outer__inner.
STRUCTS = {
    "CallFrame": _struct(
        f"api ctx stage: {_within('args', 'size types args')} {_within('rets', 'size types rets')} "
        + _within("attrs", "size types names attrs")
    ),
    "Api": _struct(f"{_VERSION} internal_api {' '.join(_FUNCTIONS)}"),
    "Buffer": _struct("dtype: data"),
    "ByteSpan": _struct("ptr len", ""),
    "Metadata_Extension": _struct("type: next metadata", "struct_size"),
    "Metadata": _struct(f"{_VERSION} traits:", "struct_size"),
    "Error_Create_Args": _struct("message errc:"),
    "ThreadPool_Schedule_Args": _struct("ctx task data"),
    "ThreadPool_NumThreads_Args": _struct("ctx num_threads"),
    "Stream_Get_Args": _struct("ctx stream"),
    "DeviceOrdinal_Get_Args": _struct("ctx device_ordinal:"),
}
FRAME, API, _BUFFER, _SPAN, _EXTENSION, _METADATA, _ERROR = list(STRUCTS.values())[:7]
# Of the API that the handlers are written for. XLA refuses one that it no longer supports.
MAJOR, MINOR = 0, 1
_METADATA_TYPE, _INVALID_ARGUMENT, _INTERNAL = 1, 3, 13
_FRAME_BYTES, _API_BYTES, _VERSION_BYTES, _ERROR_BYTES = FRAME.itemsize, API.itemsize, 24, 28
STACK_WORDS = 128
calloc, free = partial(external, "calloc", INT64), partial(external, "free", None)


def stack() -> Any:
    """The address of STACK_WORDS zeroed words, which last as long as the calling function."""
    words = on_stack(INT64, STACK_WORDS)
    store(words, 0, zeros(0, STACK_WORDS))
    return address_of(words)


def text(literal: str) -> Any:
    """The address of the string, which ends in a zero."""
    module, data = emitting.get().module, bytearray(f"{literal}\0".encode())
    kind = ir.ArrayType(BYTE.llvm, len(data))
    constant = ir.GlobalVariable(module, kind, module.get_unique_name("text"))
    constant.initializer, constant.linkage, constant.global_constant = kind(data), "private", True
    return address_of(Pointer(constant, BYTE))


@routine
def answered_metadata(frame: int) -> bool:
    """When a handler is registered, XLA calls it once to ask for its version."""
    extension = record(frame, FRAME).extension_start
    while extension and record(extension, _EXTENSION).type != _METADATA_TYPE:
        extension = record(extension, _EXTENSION).next
    if extension:
        metadata = record(record(extension, _EXTENSION).metadata, _METADATA)
        metadata.api_version__struct_size, metadata.api_version__extension_start = _VERSION_BYTES, 0
        metadata.api_version__major_version, metadata.api_version__minor_version = MAJOR, MINOR
        metadata.traits = 0
    return extension != 0


@routine
def _error(frame: int, message: int, code: int) -> int:
    """What a handler returns to raise an error."""
    address = stack()
    args = record(address, _ERROR)
    args.struct_size, args.message, args.errc = _ERROR_BYTES, message, code
    return int(call(record(record(frame, FRAME).api, API).XLA_FFI_Error_Create, address))


@inlined
def failure(frame: int, message: str) -> int:
    return _error(frame, text(message), _INTERNAL)


@routine
def unknown_layout(address: int) -> int:
    """An error, or 0. A struct may grow at its end; any other change gets a new major version."""
    frame = record(address, FRAME)
    api = record(frame.api, API)
    if (
        api.api_version__major_version == MAJOR
        and api.struct_size >= _API_BYTES
        and frame.struct_size >= _FRAME_BYTES
        and frame.args__size == WORKSPACE - TABLES
        and frame.rets__size == BUFFERS - WORKSPACE
        and frame.attrs__size == 2
    ):
        return 0
    return failure(address, "qdp does not know this XLA's FFI. Install qdp's jax extra.")


@routine
def read_buffers(address: int, buffers: Any) -> None:
    frame = record(address, FRAME)
    buffers[NULL] = buffers[CONTROL] = 0
    for index in range(frame.args__size):
        buffers[TABLES + index] = record(pointer(frame.args__args, 0)[index], _BUFFER).data
    for index in range(frame.rets__size):
        buffers[WORKSPACE + index] = record(pointer(frame.rets__rets, 0)[index], _BUFFER).data


@routine
def attribute(frame: int, index: int) -> tuple[int, int]:
    """The address and the length of the message (0), or of the words (1)."""
    span = record(pointer(record(frame, FRAME).attrs__attrs, 0)[index], _SPAN)
    return span.ptr, span.len


@routine
def copied(source: int, length: int, target: int) -> int:
    """Returns `target`. An attribute need not be aligned, so its words are copied before use."""
    for index in range(length):
        pointer(target, np.uint8(0))[index] = pointer(source, np.uint8(0))[index]
    return target


@routine
def numbered(frame: int, before: int, number: int, after: int, length: int) -> int:
    """A failure that says the text `before`, the number, and `length` bytes from `after`."""
    address, end, power = stack(), 0, 1
    out = pointer(address, np.uint8(0))
    while pointer(before, np.uint8(0))[end]:
        end += 1
    copied(before, end, address)
    while power <= number // 10:
        power *= 10
    while power:  # In ASCII, 48 is a zero and 32 a space.
        out[end], end, power = 48 + number // power % 10, end + 1, power // 10
    out[end] = 32
    copied(after, min(length, 8 * STACK_WORDS - end - 2), address + end + 1)
    return _error(frame, address, _INVALID_ARGUMENT if length else _INTERNAL)


@routine
def bad_row(frame: int, row: int) -> int:
    message, length = attribute(frame, 0)
    return numbered(frame, text("qdp: row "), row, message, length)


@routine
def unknown_work(frame: int) -> int:
    return failure(frame, "qdp has not loaded these kernels. Trace the circuit in this process.")
