"""Compiling kernels with Numba, and keeping them on disk.

A kernel is a C function of one argument, the address of its job (see threads.py).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import config, njit, types
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from qdp.backends.native import directory
from qdp.backends.native.cache import KernelCache, announce, source_digest

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_compiled: list[CFunc] = []  # Kept alive, since the directory holds their addresses.


class CompiledKernel(NamedTuple):
    address: int
    call: Callable[[int], None]  # Releases the GIL.
    owner: CFunc
    key: int  # In the directory.


def routine(function: Callable[..., Any]) -> Any:
    """Marks a function that kernels call. It is compiled for each set of argument types."""
    return register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A routine for inner loops, where a call would spill the vector registers."""
    return register_jitable(no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)(function)


def macro(function: Callable[..., Any]) -> Any:
    """A routine that Numba pastes into its caller, and so may return a reference to a struct."""
    return njit(inline="always")(function)


def compile_kernel(
    function: Callable[[int], Any], variant: str = "", notice: str = "", returns: bool = False
) -> CompiledKernel:
    """Compile `function`, or load it from the disk cache. Compiling shows `notice`, once."""
    if config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, but qdp's CPU kernels are vector code that Python cannot "
            "run. Unset it, or set it to 0."
        )
    # A name of its own gives each variant its own cache index. Processes that add different
    # entries to one index at the same time can leave it pointing at the wrong code.
    function.__qualname__ = f"{function.__name__}_{variant}_{source_digest()}"
    signature = (types.int64 if returns else types.void)(types.int64)
    kernel = CFunc(function, (signature.args, signature.return_type), {}, dict(_OPTIONS))
    with global_compiler_lock:
        try:
            kernel._cache = KernelCache(function, notice)
        except RuntimeError:  # No folder is writable, so every process compiles.
            announce(notice and f"{notice} Set NUMBA_CACHE_DIR to a writable folder to keep them.")
        kernel.compile()
    _compiled.append(kernel)
    key = directory.key_of(function.__qualname__)
    directory.enter(key, kernel.address)
    return CompiledKernel(kernel.address, kernel.ctypes, kernel, key)
