"""Refusing work that cannot fit, before any memory is taken."""

import torch

from qdp.backends import backend_for
from qdp.backends.executable import Executable

# Asking how much is free costs more than a small allocation, which cannot do harm anyway.
ALWAYS_FITS = 1 << 28


def format_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def require_memory(needed: int, device: torch.device, what: str, remedy: str) -> None:
    if needed <= ALWAYS_FITS:
        return
    available = backend_for(device).available_bytes(device)
    if needed > available:
        raise MemoryError(
            f"{what} would need {format_bytes(needed)}, but {device} has "
            f"{format_bytes(available)} free. {remedy}"
        )


def require_room(executable: Executable, device: torch.device) -> None:
    remedy = "Use fewer qubits, a smaller batch or single precision."
    require_memory(executable.nbytes, device, executable.title, remedy)
