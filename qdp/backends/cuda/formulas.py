"""The launch of formulas.cu."""

from collections.abc import Sequence

import numpy as np

from qdp.backends.cuda.elements import for_each_real
from qdp.backends.executable import Array, Launch, width
from qdp.backends.formulas import FormulaTable
from qdp.backends.writer import BaseWriter

_MOST_THREADS = 128  # BLOCK in formulas.cu.
_MOST_REGISTER_BYTES = 1 << 26
_EVALUATE = for_each_real("formulas.cu", "evaluate")
KERNELS = list(_EVALUATE.values())


def evaluation(
    writer: BaseWriter,
    formulas: FormulaTable,
    sources: Sequence[Array | None],
    out: Array,
    parts: Array | None,
) -> Launch:
    rows, count, levels = out.shape[0], len(formulas.nodes) + 1, len(formulas.levels) - 1
    blocks = min(rows, 1 + _MOST_REGISTER_BYTES // (8 * count))
    threads = min(_MOST_THREADS, -(-int(np.diff(formulas.levels).max()) // 32) * 32)
    tables = *map(writer.table, formulas), levels, rows
    given = *sources, width(sources[1]), width(sources[3])
    results = out, width(out), parts, width(parts), writer.work("registers", float, (blocks, count))
    kernel = _EVALUATE[np.promote_types(out.dtype, np.complex64).name]
    return Launch(kernel, blocks, threads, (*tables, *given, *results))
