"""Numba's disk cache, made so that nothing wrong with its files can stop or mislead a program."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def source_digest() -> str:
    """Numba checks only the kernel's own file, not the routines and tables compiled into it."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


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

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError as error:
            print(
                f"qdp: a compiled kernel could not be kept in {self.cache_path} ({error}). "
                "Set NUMBA_CACHE_DIR to a writable folder with room.",
                file=sys.stderr,
            )
