"""What this machine's CPU and memory offer."""

import ctypes
import mmap
from functools import cache

from llvmlite import binding

from qdp.backends.devices import Device
from qdp.backends.native import cgroups, cores

# Fresh memory of this size is worth huge pages, and would only push other data out of the cache.
LARGE_BYTES = 1 << 24


@cache
def processor() -> tuple[str, str]:
    """LLVM's name for this CPU, and its features as "+avx2,-avx512f,…"."""
    try:
        return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    except RuntimeError:  # On some systems LLVM knows the features only by the CPU's name.
        return binding.get_host_cpu_name(), ""


def has_feature(name: str) -> bool:
    """Whether kernels are compiled for this AVX level. Using any other aborts the process.

    Some virtual machines take a level away, and LLVM then drops those above it too.
    """
    levels, listed = ["avx", "avx2", "avx512f"], processor()[1].split(",")
    return all(f"+{level}" in listed for level in levels[: levels.index(name) + 1])


@cache
def vector_unit() -> tuple[str, int]:
    """The widest vector instructions that may be used, and how many float32 values one holds."""
    if has_feature("avx512f"):
        return "AVX-512", 16
    if has_feature("avx2"):
        return "AVX2", 8
    return "SSE2" if binding.get_process_triple().startswith("x86") else "NEON", 4


def machine(device: Device | None = None, state_bytes: int = 0) -> tuple[str, int, int]:
    """The vector unit, and the number of threads."""
    return *vector_unit(), cores.usable()


def advise_huge_pages(address: int, size: int) -> None:
    """Ask Linux for huge pages. Fresh small ones take far longer to fault in than to fill."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


def available_bytes(device: Device) -> int:
    import psutil  # Only large jobs ask, and it is slow to import.

    return int(min(psutil.virtual_memory().available, cgroups.room()))
