"""Compiling kernels for a real GPU, without one, and reading what ptxas says of them.

`python tests/nvrtc_report.py` prints the report of every kernel.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch  # noqa: F401  It loads the NVRTC library that its wheel brings.
from cuda.bindings import nvrtc

from qdp.backends.cuda import KERNELS
from qdp.backends.cuda.kernel import NVRTC_OPTIONS, Kernel, source_text

ARCHITECTURES = ("sm_75", "sm_80", "sm_89", "sm_90", "sm_120")
# What CuPy adds to every compilation.
_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


class Report(NamedTuple):
    registers: int
    spill_bytes: int  # Stores and loads together.
    stack_bytes: int
    shared_bytes: int  # Static only.


class CompileError(Exception):
    """NVRTC's errors, or its warnings."""


def ptxas_reports(kernels: Iterable[Kernel], architecture: str) -> dict[Kernel, Report]:
    """Build machine code for `kernels`, one program to a file."""
    kernels, reports = list(kernels), {}
    for file in {kernel.file for kernel in kernels}:
        variants = [kernel for kernel in kernels if kernel.file == file]
        with _compiled(variants, architecture) as (program, log):
            for kernel in variants:
                (symbol,) = _checked(nvrtc.nvrtcGetLoweredName(program, kernel.name.encode()))
                reports[kernel] = _read(log, symbol.decode())
    return reports


def ptx(kernel: Kernel, architecture: str) -> str:
    """The kernel's virtual assembly, which shows the width of each load and store."""
    with _compiled([kernel], architecture) as (program, _):
        return _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)


@contextmanager
def _compiled(kernels: list[Kernel], architecture: str) -> Iterator[tuple[Any, str]]:
    """NVRTC's program and its log."""
    file = kernels[0].file
    options = [*NVRTC_OPTIONS, *_CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"]
    if tuple(_checked(nvrtc.nvrtcVersion())) >= (12, 9):
        options.append("--no-cache")  # A hit in the driver's cache would leave no report.
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(source_text(file).encode(), file.encode(), 0, [], [])
    )
    try:
        for kernel in kernels:
            _checked(nvrtc.nvrtcAddNameExpression(program, kernel.name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or "warning" in log:
            raise CompileError(re.sub(r"(?m)^(ptxas info|.* bytes stack frame).*\n", "", log))
        yield program, log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(program: Any, get_size: Callable, get_text: Callable) -> str:
    buffer = bytearray(*_checked(get_size(program)))
    _checked(get_text(program, buffer))
    return buffer.rstrip(b"\0").decode()


def _checked(result: tuple) -> list:
    status, *values = result
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(status.name)
    return values


def _read(log: str, symbol: str) -> Report:
    section = log.split(f"Compiling entry function '{symbol}'")[1].split("Compiling entry")[0]

    def total(unit: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {unit}", section)))

    return Report(*map(total, ("registers", "bytes spill", "bytes stack frame", "bytes smem")))


if __name__ == "__main__":
    for architecture in ARCHITECTURES:
        for kernel, report in sorted(ptxas_reports(KERNELS, architecture).items()):
            print(architecture, kernel.name, report)
