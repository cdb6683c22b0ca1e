"""Naming a kernel, and gathering its source. Nothing here needs a GPU."""

import re
import zlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

# CuPy adds -ftz=true whatever it is given, so float32 arithmetic flushes denormals to zero.
NVRTC_OPTIONS = ("--std=c++17",)

_LOCAL_INCLUDE = re.compile(r'#include "([^"]+)"')


class Kernel(NamedTuple):
    """One instantiation of a `__global__` function.

    Each launcher module lists all that it can launch in `KERNELS`, for the tests to compile.
    """

    file: str  # In this folder, or an absolute path.
    name: str  # As C++ spells it: "encode_rows<Half, float>".

    @property
    def key(self) -> int:
        """Its key in native/directory.py, which changes with the source."""
        return _key(self)


@cache
def _key(kernel: Kernel) -> int:
    return zlib.crc32((kernel.name + source_text(kernel.file)).encode())


def source_text(file: str) -> str:
    """The text of `file`, with each local header written out where it is first included.

    CuPy keys its disk cache on the text alone, so it would miss a change to an included file.
    """
    return _expand(Path(__file__).parent / file, set())


def _expand(path: Path, seen: set[Path]) -> str:
    seen.add(path)
    lines = [f'#line 1 "{path.name}"']
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if include := _LOCAL_INCLUDE.match(line):
            header = path.parent / include[1]
            if header not in seen:
                lines.append(_expand(header, seen))
            lines.append(f'#line {number + 1} "{path.name}"')
        else:
            lines.append("" if line == "#pragma once" else line)
    return "\n".join(lines) + "\n"
