"""Dealing rows to ranks, and cutting them into batches.

Rank r takes rows r, r + world_size, … of one order that all ranks share, so at each step the ranks
together hold the batch that one process would with `world_size` times the batch size.
"""

from collections.abc import Iterable, Iterator

from qdp.data.block import Block, concatenate


def share(blocks: Iterable[Block], rank: int, world_size: int) -> Iterator[Block]:
    seen = 0
    for block in blocks:
        yield block[(rank - seen) % world_size :: world_size]
        seen += len(block)


def count_batches(rows: int, batch_size: int, world_size: int, drop_last: bool) -> int:
    """The number of batches that every rank gets."""
    steps, left = divmod(rows, batch_size * world_size)
    # No batch may be empty, so a rank cannot have more batches than rows.
    return steps if drop_last or not left else min(steps + 1, rows // world_size)


def whole_batches(
    blocks: Iterable[Block], batch_size: int, drop_last: bool, batches: int | None = None
) -> Iterator[Block]:
    """Regroup into blocks that each hold whole batches, or else one short batch.

    Only a batch that straddles two blocks is copied. With `batches`, exactly that many come out:
    a rank that is one row short of the last step splits its last full batch to join it.
    """
    pending: list[Block] = []
    pending_rows = 0
    # The last two batches are held back until it is known how many rows there are for them.
    free = None if batches is None or drop_last else max(0, batches - 2) * batch_size
    if batches is not None and drop_last:
        free = batches * batch_size
    for block in blocks:
        if pending and pending_rows < batch_size and free != 0:
            head, block = block[: batch_size - pending_rows], block[batch_size - pending_rows :]
            pending.append(head)
            pending_rows += len(head)
            if pending_rows < batch_size:
                continue
            yield concatenate(pending)
            pending, pending_rows = [], 0
            free = None if free is None else free - batch_size
        whole = len(block) - len(block) % batch_size
        if free is not None:
            whole = min(whole, free)
            free -= whole
        if whole:
            yield block[:whole]
        if whole < len(block):
            pending.append(block[whole:])
            pending_rows += len(block) - whole
    if drop_last or not pending:
        return
    tail = concatenate(pending)
    if batches is None or batches == 1:
        yield tail[:batch_size]
        return
    cut = min(batch_size, len(tail) - 1)
    yield tail[:cut]
    yield tail[cut : cut + batch_size]
