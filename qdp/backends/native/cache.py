"""Numba's disk cache, made to survive files that are damaged, stale or cannot be written."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def source_digest() -> str:
    """A digest of all of qdp/backends. Numba checks only a kernel's own file, not what it calls."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


@cache
def announce(notice: str) -> None:
    """Prints the notice, once in a process."""
    if notice:
        print(notice, file=sys.stderr, flush=True)


class _CheckedFiles(IndexDataCacheFile):
    """Each file ends in a digest, which pickle ignores. Damaged machine code would still load."""

    def _dump(self, item: Any) -> bytes:
        data: bytes = super()._dump(item)
        return data + hashlib.sha256(data).digest()

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        is_whole = hashlib.sha256(data[:-_DIGEST_BYTES]).digest() == data[-_DIGEST_BYTES:]
        return super()._load_data(name) if is_whole else None

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # Unpickling damaged bytes can raise anything.
            return {}


class KernelCache(FunctionCache):
    """Raises RuntimeError where no folder is writable."""

    def __init__(self, function: Any, notice: str) -> None:
        super().__init__(function)
        self._notice = notice
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (compiled := super().load_overload(signature, context)) is None:
            announce(self._notice)
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            print(
                f"qdp: a compiled kernel could not be kept in {self.cache_path} ({error}). "
                "Set NUMBA_CACHE_DIR to a writable folder with room.",
                file=sys.stderr,
            )
