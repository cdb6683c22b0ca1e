"""The sizes of one core's data caches."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path("/sys/devices/system/cpu/cpu0/cache")


class Caches(NamedTuple):
    """In bytes. The defaults stand where the system does not say."""

    l1: int = 1 << 15
    l1_way: int = 1 << 12  # Addresses this far apart compete for a place.
    l2: int = 1 << 20
    l3: int = 1 << 22  # One CPU's share.


@cache
def of_host() -> Caches:
    found: dict[str, int] = {}
    for folder in _FOLDER.glob("index*"):
        try:
            found |= _described(folder)
        except (OSError, ValueError, ZeroDivisionError):
            continue  # Linux leaves out what the firmware does not tell it.
    return Caches(**{name: found[name] for name in Caches._fields if found.get(name)})


def _described(folder: Path) -> dict[str, int]:
    def read(name: str) -> str:
        return (folder / name).read_text().strip()

    if read("type") == "Instruction":
        return {}
    level, size = read("level"), int(read("size").removesuffix("K")) << 10
    if level == "1":
        return {"l1": size, "l1_way": size // int(read("ways_of_associativity"))}
    users = int(read("shared_cpu_map").replace(",", ""), 16).bit_count()
    return {f"l{level}": size if level == "2" else size // users}
