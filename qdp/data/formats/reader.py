"""What every format's reader offers."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from qdp.data.files import File

# The `label_dtype` of text labels, which travel as Arrow large_string arrays.
TEXT = np.dtype(object)

Labels: TypeAlias = np.ndarray | pa.Array | None
LabelledRows = tuple[np.ndarray, Labels]


class Reader(ABC):
    """The chosen columns of one file. Making one reads what describes them, and closes the file."""

    file: File
    width: int
    dtype: np.dtype
    num_rows: int | None = None
    label_dtype: np.dtype | None = None
    label_width = 1
    # The feature columns' names and positions, where each feature is a column of the file.
    names: Sequence[str] | None = None
    positions: Sequence[int] | None = None
    is_seekable = False

    @abstractmethod
    def chunks(self, labels_only: bool = False) -> Generator[LabelledRows, None, None]:
        """All rows in order, as (n, width) arrays of about a block's size, with their labels.
        Text labels may be asked for alone, and the rows are then empty."""

    def take(self, rows: np.ndarray) -> LabelledRows:
        """The given rows, in rising order, where `is_seekable`."""
        raise TypeError(f"{self.file.name} can only be read in order.")

    @property
    def is_table(self) -> bool:
        """Whether each feature is a column of its own, and not a place within a sample."""
        return self.file.format == "csv" or len(self.names or ()) == self.width

    def name_of(self, feature: int) -> str:
        """What the file calls the column that holds a feature."""
        if self.names and len(self.names) == self.width:
            return repr(self.names[feature])
        return str(self.positions[feature] if self.positions else feature)
