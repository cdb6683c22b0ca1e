"""`qdp.encode` for the rows of files: its errors name the file and row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from qdp.backends.native import cores
from qdp.data.file_set import FileSet
from qdp.data.transfer import Parcel
from qdp.encoding.api import encode
from qdp.engine.errors import BadRowError

# Rows are encoded in pieces of about this many bytes of states: one call serves many small
# batches, and states far wider than their rows do not pile up. malloc would hand larger pieces
# back to the system, and each new one would be faulted in page by page.
PIECE_BYTES = 2 << 20
# torch keeps a GPU's freed memory, and there each call is a launch.
_GPU_PIECE_BYTES = 64 << 20


class Encoder:
    def __init__(
        self,
        file_set: FileSet,
        num_qubits: int | None,
        options: dict[str, Any],
        check: Callable[[torch.Tensor], object] | None = None,
    ) -> None:
        """`check` may refuse a row of states with a BadRowError."""
        if "out" in options:
            raise TypeError("out= cannot be used with files, since each batch needs its own.")
        self._file_set, self._num_qubits, self._options = file_set, num_qubits, options
        self._check = check
        # An empty batch checks every argument before any row is read.
        empty = encode(np.empty((0, file_set.width), file_set.dtype), num_qubits, **options)
        self.size, self.dtype = empty.shape[1], empty.dtype
        # A mapped file needs no decoding; any other keeps up to two threads busy.
        self._reading_cores = 0 if all(reader.is_seekable for reader in file_set.readers) else 2

    def checked(self, parcel: Parcel) -> Parcel:
        """Looks for bad rows now, so that `pieces` need not wait for a GPU to report them."""
        for _ in self.pieces(parcel, 1) if self._options.get("validate", True) else ():
            pass
        return replace(parcel, is_checked=True)

    def pieces(
        self, parcel: Parcel, batch_size: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
        """The parcel's states and labels, cut only between batches."""
        most = PIECE_BYTES if parcel.rows.is_cpu else _GPU_PIECE_BYTES
        step = batch_size * max(1, most // (batch_size * self.size * self.dtype.itemsize))
        options = self._options | {"validate": False} if parcel.is_checked else self._options
        for start in range(0, len(parcel.rows), step):
            piece = slice(start, start + step)
            rows = parcel.rows[piece]
            try:
                with cores.leaving(self._reading_cores):
                    states = encode(rows, self._num_qubits, **options)
                if self._check:
                    self._check(states)
            except BadRowError as error:
                raise self._file_set.locate(error, parcel.origins[piece]) from None
            yield states, None if parcel.labels is None else parcel.labels[piece]
