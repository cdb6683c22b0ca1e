"""The launches of draws.cu."""

import numpy as np

from qdp.backends.cuda.kernel import Kernel
from qdp.backends.draws import DrawTable
from qdp.backends.executable import Array, Launch
from qdp.backends.writer import BaseWriter

_MOST_THREADS = 128  # BLOCK in draws.cu.
_MOST_WORK_BYTES = 1 << 26
_NAMES = {4: "float", 8: "double"}
# By the sizes of a probability and of a result.
_DRAW = {
    (given, made): Kernel("draws.cu", f"draw<{_NAMES[given]}, {_NAMES[made]}>")
    for given, made in ((4, 4), (4, 8), (8, 8))
}
_WRITE_WORDS = Kernel("draws.cu", "write_words")
KERNELS = [*_DRAW.values(), _WRITE_WORDS]


def drawing(
    writer: BaseWriter,
    table: DrawTable,
    chances: Array,
    keys: Array,
    numbers: Array,
    out: Array,
    flag: Array,
) -> Launch:
    (rows, outcomes), groups = chances.shape, table.groups
    room = 2 * table.most_outcomes + 1 + table.most_totals
    blocks = min(rows * len(groups), 1 + _MOST_WORK_BYTES // (8 * room))
    busiest = max(table.most_outcomes, int((groups["shots"] * groups["is_one_by_one"]).max()))
    arguments = (
        *map(writer.table, table[:3]),
        *(len(groups), rows, chances, outcomes, keys, keys.shape[1], rows // keys.shape[0]),
        *(numbers, out, out.shape[1], *table[3:], flag),
        *(writer.work("draws", np.int64, (blocks, room)), table.most_outcomes, table.most_totals),
    )
    kernel = _DRAW[chances.dtype.itemsize, out.dtype.itemsize]
    return Launch(kernel, blocks, _MOST_THREADS if busiest > 256 else 32, arguments)


def writing_words(value: Array | int, out: Array) -> Launch:
    return Launch(_WRITE_WORDS, 1, 32, (value, out))
