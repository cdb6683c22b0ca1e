"""From a kernel's source to machine code in this process, by way of the disk cache.

A kernel is a C function of one argument, the address of its job (see threads.py).
"""

import ctypes
import inspect
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import binding

from qdp.backends.native import cache as disk
from qdp.backends.native import directory, host

_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_lock = threading.Lock()


class CompiledKernel(NamedTuple):
    address: int
    call: Callable[[int], int]  # Releases the GIL.
    key: int  # In the directory.


def compile_kernel(
    function: Callable[[int], Any], variant: str = "", notice: str = "", unrolls: bool = True
) -> CompiledKernel:
    """`variant` tells apart the closures of one function. Compiling shows `notice`, once.

    A kernel whose inner loops are unrolled in its source needs little of LLVM's optimiser, and
    compiles sooner without `unrolls`.
    """
    name = f"{function.__name__}_{variant}"
    own_source = Path(inspect.getfile(function)).read_bytes()
    target = binding.llvm_version_info, binding.get_process_triple(), host.processor()
    path = disk.path_for(name, target, own_source)
    # A graph that XLA has kept on disk names its kernels by key, and must find no other version.
    symbol = f"qdp_{name}_{disk.source_digest()[:10]}"
    with _lock:
        engine = _engine()
        if not engine.get_function_address(symbol):
            if (code := disk.read(path)) is None:
                disk.announce(notice)
                disk.write(path, code := _object_code(function, symbol, unrolls))
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
        address = engine.get_function_address(symbol)
    directory.enter(key := directory.key_of(symbol), address)
    return CompiledKernel(address, _SIGNATURE(address), key)


def _machine() -> Any:
    """With the settings under which LLVM's own loader can place the code anywhere."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target, (cpu, features) = (
        binding.Target.from_triple(binding.get_process_triple()),
        host.processor(),
    )
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(cpu, features, 3, relocation, "jitdefault", jit=True)


@cache
def _engine() -> Any:
    """It holds the code of every kernel, and is never freed: threads may be in it at exit."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def _object_code(function: Callable[[int], Any], symbol: str, unrolls: bool) -> bytes:
    from qdp.backends.native.language.translator import module_for

    machine, module = _machine(), binding.parse_assembly(module_for(function, symbol))
    module.triple, module.data_layout = binding.get_process_triple(), str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=3 if unrolls else 1)
    options.slp_vectorization = False
    options.loop_unrolling = options.loop_vectorization = unrolls
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
