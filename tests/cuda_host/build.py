"""Compiling the worker and the kernels with g++, cached under build/ by their content."""

import hashlib
import os
import re
import subprocess
from functools import cache
from pathlib import Path

from qdp.backends.cuda.kernel import Kernel, source_text

_HERE = Path(__file__).parent
_CACHE = _HERE.parents[1] / "build" / "cuda-host"
_UNDEFINED = "alignment,bounds,null,shift,signed-integer-overflow,integer-divide-by-zero"

_DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\w+\) )?([^;]+?) (\w+)\[\];")
_STATIC_SHARED = re.compile(r"__shared__ (?:__align__\((\w+)\) )?([^;\[]+?) (\w+)(\[[^;]*\])?;")
_LAUNCH_BOUNDS = re.compile(r"__launch_bounds__(\((?:[^()]|\([^()]*\))*\))([^{]*\{)")


def worker_program(*flags: str) -> Path:
    # Only the kernels are instrumented; the worker just carries the sanitizers' libraries.
    # Without -no-pie, older AddressSanitizers crash where the kernel randomises 32 address bits.
    return _compile(
        (_HERE / "worker.cpp").read_text(),
        ("-O2", *flags),
        ("-no-pie", "-rdynamic", "-fsanitize=address,undefined", "-ldl"),
    )


def kernel_library(kernel: Kernel) -> Path:
    text = f"""#include "device.h"
{_host_declarations(source_text(kernel.file))}
#line 1 "entry"
#pragma GCC visibility push(default)
extern "C" void call_kernel(const uint64_t* slots) {{ host::call_with(&{kernel.name}, slots); }}
extern "C" int describe_kernel(host::Parameter* out) {{
    return host::describe(&{kernel.name}, out);
}}
"""
    sanitizers = (f"-fsanitize=address,{_UNDEFINED}", "-fno-sanitize-recover=all")
    # Without -fno-gnu-unique, libraries would share the static variables of inline functions.
    flags = ("-O1", "-g1", "-fPIC", "-fno-gnu-unique", "-fno-strict-aliasing", "-fno-exceptions")
    return _compile(text, (*flags, *sanitizers), ("-shared", "-Wl,-Bsymbolic", *sanitizers))


def _host_declarations(text: str) -> str:
    """Rewrite, line for line, the four declarations that no macro can express.

    Shared memory must be declared inside a function, one variable to a declaration.
    """

    def static(match: re.Match) -> str:
        alignment, element, name, extents = match.groups("")
        return (
            f"using {name}_type = {element}{extents}; static void* {name}_slot; "
            f"{name}_type& {name} = *static_cast<{name}_type*>(host::static_shared("
            f"&{name}_slot, sizeof({name}_type), {alignment or f'alignof({name}_type)'}));"
        )

    text = re.sub(r"//.*", "", text)
    text = _DYNAMIC_SHARED.sub(r"\1* const \2 = static_cast<\1*>(host::dynamic_shared());", text)
    text = text.replace("template <class T> using InShared = T*;", "")
    text = _STATIC_SHARED.sub(static, text)
    return _LAUNCH_BOUNDS.sub(r"\2 host::check_launch_bounds\1;", text)


@cache
def _toolchain() -> str:
    """All that a build depends on, apart from its own text and flags."""
    version = subprocess.check_output(["g++", "--version"], text=True)
    return version + "".join(header.read_text() for header in sorted(_HERE.glob("*.h")))


def _compile(text: str, compile_flags: tuple[str, ...], link_flags: tuple[str, ...]) -> Path:
    key = repr((_toolchain(), text, compile_flags, link_flags))
    target = _CACHE / hashlib.sha256(key.encode()).hexdigest()[:24]
    if target.exists():
        return target
    import fcntl  # Late, so that the tests can be collected on Windows.

    _CACHE.mkdir(parents=True, exist_ok=True)
    compiled, linked = target.with_suffix(".o"), target.with_suffix(".partial")
    # Parallel test runs often want the same kernel: one compiles it while the others wait.
    with open(target.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            source = ["-std=c++17", "-I", _HERE, "-x", "c++", "-c", "-"]
            _run_compiler([*compile_flags, *source, "-o", compiled], text)
            _run_compiler([compiled, *link_flags, "-o", linked], "")
            compiled.unlink()
            os.replace(linked, target)
    return target


def _run_compiler(arguments: list[str | Path], text: str) -> None:
    result = subprocess.run(["g++", *arguments], input=text, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"g++ failed:\n{result.stderr}")
