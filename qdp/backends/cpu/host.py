"""What this machine's CPU and memory offer."""

import ctypes
import mmap
from functools import cache
from pathlib import Path

import psutil
import torch
from llvmlite import binding

from qdp.backends import cores

# Fresh memory of this size is worth huge pages, and would only push other data out of the cache.
LARGE_BYTES = 1 << 24
_CGROUP = Path("/sys/fs/cgroup")


@cache
def vector_unit() -> tuple[str, int]:
    """The name of the widest vector instructions, and how many float32 values one holds."""
    features = binding.get_host_cpu_features()
    for feature, name, floats in (
        ("avx512f", "AVX-512", 16),
        ("avx2", "AVX2", 8),
        ("sse2", "SSE2", 4),
    ):
        if features.get(feature):
            return name, floats
    return "NEON", 4


def machine(device: torch.device | None = None, state_bytes: int = 0) -> tuple[str, int, int]:
    """The vector unit, and the number of threads."""
    return *vector_unit(), cores.usable()


def advise_huge_pages(address: int, size: int) -> None:
    """Ask Linux for huge pages. Fresh small ones take far longer to fault in than to fill."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


def available_bytes(device: torch.device) -> int:
    available: int = psutil.virtual_memory().available
    try:
        # In a container the limit can be far below what the machine has.
        return min(available, int((_CGROUP / "memory.max").read_text()))
    except (OSError, ValueError):
        return available
