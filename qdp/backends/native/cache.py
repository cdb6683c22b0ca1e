"""Compiled kernels on disk, in one folder for all of a user's environments.

A file's name has a digest of all that its code depends on, so it cannot be stale. It ends in a
digest of its contents, since damaged machine code would still load.
"""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("QDP_CACHE_DIR") or platformdirs.user_cache_dir("qdp", False))


@cache
def source_digest() -> str:
    """Of all of qdp/backends, since a kernel calls routines and reads layouts in other files."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def path_for(name: str, *dependencies: object) -> Path:
    digest = hashlib.sha256(repr((source_digest(), dependencies)).encode()).hexdigest()
    return folder() / f"{name}-{digest[:32]}.bin"


def read(path: Path) -> bytes | None:
    with suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(code := data[:-_DIGEST_BYTES]).digest() == data[-_DIGEST_BYTES:]:
            return code
    return None


def write(path: Path, code: bytes) -> None:
    """A failure is only reported: the kernel still runs."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            Path(private, path.name).write_bytes(code + hashlib.sha256(code).digest())
            Path(private, path.name).replace(path)
    except OSError as error:
        announce(
            f"qdp: compiled kernels cannot be kept in {path.parent} ({error.strerror}). "
            "Set QDP_CACHE_DIR to a writable folder with room."
        )


@cache
def announce(notice: str) -> None:
    """Prints the notice, once in a process."""
    if notice:
        print(notice, file=sys.stderr, flush=True)
