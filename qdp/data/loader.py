"""`qdp.data.StateLoader`: read, shuffle, share and batch on a thread; encode on the caller's."""

import threading
import warnings
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from qdp.data.batching import count_batches, exactly, share, whole_batches
from qdp.data.encoder import Encoder
from qdp.data.file_set import FileSet
from qdp.data.files import Source
from qdp.data.prefetch import prefetched
from qdp.data.request import Features, Label, Request
from qdp.data.row_block import RowBlock
from qdp.data.shuffle import shuffled
from qdp.data.transfer import Parcel, Sender
from qdp.encoding.arguments import checked_device, checked_whole, state_dtype

_BLOCKS_AHEAD = 4


class StateLoader:
    """Streams files as batches of `states`, or of `(states, labels)`, in bounded memory.

    Args:
        source: A path, glob, folder or fsspec URL, or a list of them.
        num_qubits: As in `qdp.encode`.
        batch_size: Rows in a batch, on each rank.
        features: Columns by name, position or slice. `None` takes all but the label.
        label: A column by name or position; for `.npy` and IDX, also the path of a file of labels.
        shuffle: Whether to mix the rows of all files. Each pass has a new order, from `seed`.
        seed: The same on every rank.
        drop_last: Whether to leave out a last batch that is not full.
        nulls: `"raise"`, or `"zero"` to read a missing feature as 0.
        encode: `False` yields the raw rows, for a `QuantumLayer` that encodes them itself.
        device: Where batches and labels go. A GPU gets the raw rows and encodes them.
        rank: This process's number. By default, that of `torch.distributed`.
        world_size: How many processes share the rows. Give it together with `rank`.
        format: `"csv"`, `"parquet"`, `"arrow"`, `"npy"`, `"npz"`, `"pt"` or `"idx"`. `None` goes
            by each file's name.
        separator: For text: one character, `"tab"`, or `"whitespace"` for any run of spaces and
            tabs. `None` goes by the first lines.
        header: For text: whether the first line after any title names the columns. `None` goes by
            the first lines.
        **options: Passed to `qdp.encode`: `method`, `precision`, `on_zero` and so on.

    Attributes:
        classes: For text labels, the sorted names that the labels index. Otherwise `None`.

    Raises:
        ValueError: For a bad file, row or cell, which it names. Rows count from 0.
    """

    def __init__(
        self,
        source: Source,
        num_qubits: int | None = None,
        *,
        batch_size: int = 64,
        features: Features = None,
        label: Label = None,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        nulls: str = "raise",
        encode: bool = True,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        format: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        **options: Any,
    ) -> None:
        self._batch_size = checked_whole("batch_size", batch_size, 1)
        self._seed, self._epoch = checked_whole("seed", seed, 0), 0
        self._shuffle, self._drop_last = shuffle, drop_last
        self._share = _checked_share(rank, world_size)
        self._device = checked_device("cpu" if device is None else device)
        self._file_set = FileSet(source, Request(features, label, nulls, format, separator, header))
        self._encoder = Encoder(self._file_set, num_qubits, options) if encode else None
        self._raw_dtype = None if encode else _raw_dtype(self._file_set, options)
        self.classes = self._file_set.classes

    def set_epoch(self, epoch: int) -> None:
        """Give the next pass this epoch's order. Without it, passes count up from epoch 0."""
        self._epoch = checked_whole("epoch", epoch, 0)

    def __len__(self) -> int:
        """The number of batches on each rank. A TypeError for CSV, which states no row count."""
        if self._file_set.num_rows is None:
            raise TypeError(
                "CSV files state no row count, so this loader has no len(). Count the batches as "
                "they come, or convert the data to Parquet."
            )
        _, world_size = self._rank_and_world_size()
        return count_batches(self._file_set.num_rows, self._batch_size, world_size, self._drop_last)

    def __iter__(self) -> Iterator[Any]:
        rank, world_size = self._rank_and_world_size()
        batches = None if world_size == 1 else self._agree_on_batches(world_size)
        epoch, self._epoch = self._epoch, self._epoch + 1
        return self._batches(partial(self._parcels, epoch, rank, world_size, batches))

    def _batches(self, produce: Any) -> Generator[Any, None, None]:
        size = self._batch_size
        with closing(prefetched(produce, _BLOCKS_AHEAD)) as parcels:
            for parcel in parcels:
                parcel.receive()
                for values, labels in self._pieces(parcel):
                    batches = _cut(values, size)
                    yield from (
                        batches if labels is None else zip(batches, _cut(labels, size), strict=True)
                    )

    def _pieces(self, parcel: Parcel) -> Iterable[tuple[torch.Tensor, torch.Tensor | None]]:
        if self._encoder:
            return self._encoder.pieces(parcel, self._batch_size)
        return [(parcel.rows.to(self._raw_dtype or parcel.rows.dtype), parcel.labels)]

    def _parcels(
        self, epoch: int, rank: int, world_size: int, batches: int | None, closed: threading.Event
    ) -> Generator[Parcel, None, None]:
        check = self._encoder.checked if self._encoder else None
        sender = Sender(self._device, self._encoder is None, check)
        with ExitStack() as stack:
            blocks = _until(closed, stack.enter_context(closing(self._file_set.blocks())))
            if self._shuffle:
                rng = np.random.default_rng([self._seed, epoch])
                blocks = stack.enter_context(closing(shuffled(self._file_set, blocks, rng)))
            size = self._batch_size
            own = whole_batches(share(blocks, rank, world_size), size, self._drop_last)
            yield from map(sender.send, own if batches is None else exactly(batches, own, size))

    def _rank_and_world_size(self) -> tuple[int, int]:
        # Asked at each pass, so the loader may be made before the process group.
        if self._share is None and dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return self._share or (0, 1)

    def _agree_on_batches(self, world_size: int) -> int:
        """Every rank finds the same number from the same files, so none needs to be told."""
        rows = self._file_set.counted_rows
        if rows < world_size:
            raise ValueError(
                f"{rows} row(s) cannot be shared among {world_size} ranks. Use fewer processes."
            )
        batches = count_batches(rows, self._batch_size, world_size, self._drop_last)
        left = rows - batches * self._batch_size * world_size
        if left > 0 and not self._drop_last:
            warnings.warn(
                f"{left} row(s) are left out of this pass, so that {world_size} ranks get the same "
                "number of batches. A batch_size of 2 or more keeps them.",
                stacklevel=3,
            )
        return batches


def _cut(tensor: torch.Tensor, size: int) -> Iterator[torch.Tensor]:
    """Some batches at a time: a block of narrow rows can hold a million."""
    step = 256 * size
    for start in range(0, tensor.shape[0], step):
        part = tensor if tensor.shape[0] <= step else tensor[start : start + step]
        yield from part.split(size)


def _until(closed: threading.Event, blocks: Iterator[RowBlock]) -> Iterator[RowBlock]:
    """Lets the caller leave while a shuffle is still copying its input."""
    for block in blocks:
        if closed.is_set():
            raise CancelledError
        yield block


def _checked_share(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("rank and world_size go together. Pass both, or neither.")
    if checked_whole("rank", rank, 0) >= checked_whole("world_size", world_size, 1):
        raise ValueError(f"rank must be below world_size, which is {world_size}, not {rank}.")
    return int(rank), int(world_size)


def _raw_dtype(file_set: FileSet, options: dict[str, Any]) -> torch.dtype | None:
    if unused := sorted(options.keys() - {"precision"}):
        raise TypeError(f"{unused[0]} has no meaning with encode=False. Leave it out.")
    if options.get("precision") is None:
        return None
    dtype = state_dtype(options["precision"], torch.float32)
    return dtype if file_set.dtype.kind == "c" else dtype.to_real()
