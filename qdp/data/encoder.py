"""`qdp.encode` for the rows of a table: its errors name the file and row."""

import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from qdp.data.table import Table
from qdp.data.transfer import Parcel
from qdp.encoding import encode
from qdp.engine.amplitude import BadRowError

# Rows are encoded in pieces of about this many bytes of states: one call serves many small
# batches, and states far wider than their rows do not pile up.
PIECE_BYTES = 8 << 20


class Encoder:
    def __init__(self, table: Table, num_qubits: int | None, options: dict[str, Any]) -> None:
        if "out" in options:
            raise TypeError("out= cannot be used with files, since each batch needs its own.")
        self._table, self._num_qubits, self._options = table, num_qubits, options
        # An empty batch checks every argument before any row is read.
        empty = encode(np.empty((0, table.width), table.dtype), num_qubits, **options)
        self.size, self.dtype = empty.shape[1], empty.dtype
        self._spare: deque[np.ndarray] = deque(maxlen=2)

    def pieces(
        self, parcel: Parcel, batch_size: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
        """The parcel's states and labels, cut only between batches."""
        step = batch_size * max(1, PIECE_BYTES // (batch_size * self.size * self.dtype.itemsize))
        for start in range(0, len(parcel.rows), step):
            piece = slice(start, start + step)
            rows = parcel.rows[piece]
            try:
                states = encode(rows, self._num_qubits, out=self._recycled(rows), **self._options)
            except BadRowError as error:
                raise self._table.locate(error, parcel.origins[piece]) from None
            yield states, None if parcel.labels is None else parcel.labels[piece]

    def _recycled(self, rows: torch.Tensor) -> torch.Tensor | None:
        """Memory for the states of `rows`, from a piece that nothing refers to any more.

        malloc hands freed pieces back to the system, and then each new one is faulted in page by
        page. A GPU has torch's own pool.
        """
        capacity, count = PIECE_BYTES // self.dtype.itemsize, len(rows) * self.size
        # A small piece would keep a whole buffer alive, and malloc reuses its memory anyway.
        if not rows.is_cpu or not capacity // 8 < count <= capacity:
            return None
        try:
            buffer = self._spare.pop()
        except IndexError:
            buffer = torch.empty(capacity, dtype=self.dtype, device="cpu").numpy()
        view = buffer[:count]
        # The tensor's storage holds `view`, so it lives as long as any batch or alias of one.
        weakref.finalize(view, self._spare.append, buffer)
        return torch.from_numpy(view).view(len(rows), self.size)
