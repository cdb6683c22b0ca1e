"""The instructions that Numba compiles for, which can be fewer than the CPU has.

NUMBA_CPU_NAME, NUMBA_CPU_FEATURES and NUMBA_ENABLE_AVX take some away, and so does Numba itself on
some virtual machines. LLVM aborts the process at an instruction that its target lacks.
"""

from functools import cache

from numba import config
from numba.core.codegen import get_host_cpu_features


@cache
def has_feature(name: str) -> bool:
    """For one of x86's AVX levels. Without one level, LLVM also drops those above it."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    levels, listed = ["avx", "avx2", "avx512f"], features.split(",")
    needed = levels[: levels.index(name) + 1]
    return f"+{name}" in listed and not any(f"-{level}" in listed for level in needed)
