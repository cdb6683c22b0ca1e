"""Dealing rows to ranks, and cutting them into batches.

Rank r takes rows r, r + world_size, … of one order that all ranks share, so at each step the ranks
together hold the batch that one process would with `world_size` times the batch size.
"""

from collections.abc import Iterable, Iterator

from qdp.data.row_block import RowBlock, concatenate


def share(blocks: Iterable[RowBlock], rank: int, world_size: int) -> Iterator[RowBlock]:
    seen = 0
    for block in blocks:
        yield block[(rank - seen) % world_size :: world_size]
        seen += len(block)


def count_batches(rows: int, batch_size: int, world_size: int, drop_last: bool) -> int:
    """The number of batches that every rank gets."""
    steps, left = divmod(rows, batch_size * world_size)
    # No batch may be empty, so a rank cannot have more batches than rows.
    return steps if drop_last or not left else min(steps + 1, rows // world_size)


def whole_batches(blocks: Iterable[RowBlock], size: int, drop_last: bool) -> Iterator[RowBlock]:
    """Regroup so that no batch straddles two blocks. Only one that did is copied."""
    pending, missing = [], 0
    for block in blocks:
        if missing:
            pending.append(block[:missing])
            block, missing = block[missing:], max(0, missing - len(block))
            if missing:
                continue
            yield concatenate(pending)
        if whole := len(block) - len(block) % size:
            yield block[:whole]
        pending, missing = [block[whole:]], -len(block) % size
    if missing and not drop_last:
        yield concatenate(pending)


def exactly(batches: int, blocks: Iterable[RowBlock], size: int) -> Iterator[RowBlock]:
    """This many of the `whole_batches`. A rank that is one short makes its last row a batch."""
    held = None
    for block in blocks:
        if batches:
            yield from [held] if held else []
            held = block[: batches * size]
            batches -= -(-len(held) // size)
    if held:
        yield from [held[:-1], held[-1:]] if batches else [held]
