"""Refusing work that cannot fit, before any memory is taken."""

from collections.abc import Sequence

from qdp.backends import backend_for
from qdp.backends.devices import Device, PlainDevice
from qdp.backends.executable import Executable, Result

# Asking how much is free costs more than a small allocation, which cannot do harm anyway.
ALWAYS_FITS = 1 << 28
_REMEDY = "Use fewer qubits, a smaller batch or single precision."


def format_bytes(count: float) -> str:
    for power, unit in enumerate(("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")):
        if count < 1024:
            return f"{count:.4g} {unit}" if power < 4 else f"{count:.1f} {unit}"
        count /= 1024
    return "over 1,000 EiB"


def require_memory(needed: int, device: Device, what: str, remedy: str) -> None:
    # XLA takes most of a GPU's memory at the start, so what is free there says nothing.
    if needed <= ALWAYS_FITS or (isinstance(device, PlainDevice) and device.type != "cpu"):
        return
    available = backend_for(device).available_bytes(device)
    if needed > available:
        raise MemoryError(
            f"{what} would need {format_bytes(needed)}, but {device} has "
            f"{format_bytes(available)} free. {remedy}"
        )


def require_room(executable: Executable, device: Device) -> None:
    require_memory(executable.nbytes, device, executable.title, _REMEDY)


def require_results(results: Sequence[Result | None], device: Device, title: str) -> None:
    """Checks only on the host: a framework may hold a GPU's memory, so that none looks free."""
    if device.type == "cpu":
        require_memory(sum(result.nbytes for result in results if result), device, title, _REMEDY)
