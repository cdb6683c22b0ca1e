"""The unit that flows from the readers to the caller: some rows, and where each came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Large enough to hide Python's cost per block, small enough that a queue of them is no burden.
BLOCK_BYTES = 8 << 20


def rows_per_block(row_bytes: int) -> int:
    # Each row may also carry a label and an origin.
    return max(1, BLOCK_BYTES // (row_bytes + 16))


@dataclass(frozen=True)
class RowBlock:
    """`rows` is (n, width), of any strides, and may be a read-only view of a mapped file.

    `origins` numbers the rows as `FileSet.place` reads them; a range while they are in file order.
    """

    rows: np.ndarray
    labels: np.ndarray | None
    origins: range | np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice) -> "RowBlock":
        labels = None if self.labels is None else self.labels[index]
        return RowBlock(self.rows[index], labels, self.origins[index])

    def origin_array(self) -> np.ndarray:
        if isinstance(self.origins, range):
            return np.arange(self.origins.start, self.origins.stop, self.origins.step)
        return self.origins

    def take(self, order: np.ndarray) -> "RowBlock":
        labels = None if self.labels is None else self.labels[order]
        return RowBlock(self.rows[order], labels, self.origin_array()[order])


def concatenate(blocks: Sequence[RowBlock]) -> RowBlock:
    if len(blocks) == 1:
        return blocks[0]
    labels = [block.labels for block in blocks if block.labels is not None]
    return RowBlock(
        np.concatenate([block.rows for block in blocks]),
        np.concatenate(labels) if labels else None,
        np.concatenate([block.origin_array() for block in blocks]),
    )
