"""The memory that Linux's control groups leave this process, under Slurm or in a container.

A process that passes the limit of its own group, or of any group above it, is killed.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PROCESS = Path("/proc/self")


class _Version(NamedTuple):
    controller: str  # As /proc/self/cgroup lists it. Version 2 lists none.
    limit: str
    usage: str
    file_cache: tuple[str, str]  # In memory.stat. It counts as used, but is given up on demand.


# By the type of the file system.
_VERSIONS = {
    "cgroup": _Version(
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _Version("", "memory.max", "memory.current", ("active_file", "inactive_file")),
}


def room() -> float:
    """The bytes that are left, or infinity where there is no limit."""
    least = math.inf
    with suppress(OSError):  # Only Linux has these files.
        for folder, version in _groups():
            # A group may lack the memory controller, or have the limit "max".
            with suppress(OSError, ValueError):
                least = min(least, _room_in(folder, version))
    return least


def _room_in(folder: Path, version: _Version) -> int:
    limit = int((folder / version.limit).read_text())
    used = int((folder / version.usage).read_text())
    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    return max(0, limit - used + sum(int(counts.get(name, 0)) for name in version.file_cache))


def _groups() -> Iterator[tuple[Path, _Version]]:
    """The folder of each group that holds this process, as far up as is mounted."""
    lines = [line.split(":", 2) for line in (_PROCESS / "cgroup").read_text().splitlines()]
    groups = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    for mount in (_PROCESS / "mountinfo").read_text(errors="replace").splitlines():
        place, _, kind = mount.partition(" - ")
        root, folder = place.split()[3:5]
        if (version := _VERSIONS.get(kind.split()[0])) and version.controller in groups:
            own = groups[version.controller]
            for group in own, *own.parents:
                if group.is_relative_to(root):
                    yield folder / group.relative_to(root), version
