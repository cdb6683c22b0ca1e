"""What Parquet and Arrow IPC share: record batches to rows and labels."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Generator
from contextlib import closing

import numpy as np
import pyarrow as pa

from qdp.data.columns import Columns
from qdp.data.errors import (
    EXACT_BELOW,
    LABEL_REMEDY,
    LONG_LABEL,
    NULL_REMEDY,
    TEXT_REMEDY,
    DataError,
)
from qdp.data.files import File
from qdp.data.formats import arrow_values as values
from qdp.data.formats.reader import TEXT, LabelledRows, Labels, Reader
from qdp.data.request import Request
from qdp.data.row_block import rows_per_block
from qdp.data.row_numbers import require_no_row_names

Batches = Generator[pa.RecordBatch, None, None]


class ArrowReader(Reader):
    def __init__(self, file: File, request: Request, schema: pa.Schema, num_rows: int) -> None:
        self.file, self.num_rows, self._fill_nulls = file, num_rows, request.nulls == "zero"
        if not num_rows:
            return
        self._partition = {k: value for k, value in file.partition if k not in schema.names}
        self._some_column = schema.names[:1]
        for name, value in self._partition.items():
            schema = schema.append(pa.field(name, value.type))
        self._features, self._label = _choose(file, schema, request)
        self.names = self._features
        labels = [] if self._label is None else [self._label]
        self._columns = [*dict.fromkeys(self._features + labels)]
        kinds = {name: values.unwrap(schema.field(name).type) for name in self._columns}
        dtypes = {leaf: values.numpy_dtype(leaf) for leaf, _ in set(kinds.values())}
        for name, (leaf, depth) in kinds.items():
            if name == self._label and values.is_text(leaf) and not depth:
                self.label_dtype = TEXT
            elif dtypes[leaf] is None:
                kind = "text" if values.is_text(leaf) else f"values of type {leaf}"
                remedy = "Choose another label." if name == self._label else TEXT_REMEDY
                raise DataError(f"{file.name}: column {name!r} holds {kind}, not numbers. {remedy}")
            elif name == self._label:
                self.label_dtype = dtypes[leaf]
        self._shapes = {name: self._find_shape(name, depth) for name, (_, depth) in kinds.items()}
        self.width = sum(math.prod(self._shapes[name]) for name in self._features)
        if self._label is not None:
            self.label_width = math.prod(self._shapes[self._label])
        leaves = {kinds[name][0] for name in self._features}
        self.dtype = np.result_type(*(d for leaf in leaves if (d := dtypes[leaf]) is not None))
        first = schema.field(self._features[0]).type
        self._is_matrix = (
            len(self._features) > 1
            and (pa.types.is_integer(first) or pa.types.is_floating(first))
            and all(schema.field(name).type == first for name in self._features)
        )

    @abstractmethod
    def batches(self, columns: list[str], step: int) -> Batches:
        """The named columns, and maybe others, at most `step` rows at a time."""

    def chunks(self, labels_only: bool = False) -> Generator[LabelledRows, None, None]:
        # Parquet decodes even a byte as an int32.
        step = rows_per_block((self.width + self.label_width) * max(4, self.dtype.itemsize))
        columns, start = self._columns[-1:] if labels_only else self._columns, 0
        stored = [name for name in columns if name not in self._partition] or self._some_column
        with closing(self.batches(stored, step)) as batches:
            for batch in batches:
                for name, value in self._partition.items():
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                rows = np.empty(0) if labels_only else self._rows(batch, start)
                yield rows, self._labels(batch, start)
                start += len(batch)

    def _find_shape(self, name: str, depth: int) -> values.Shape:
        if not depth:
            return ()
        with closing(self.batches([name], 4)) as batches:
            for batch in batches:
                if (shape := values.first_shape(batch[name], depth)) and all(shape):
                    return shape
        raise DataError(
            f"{self.file.name}: column {name!r} holds only null or empty lists. Choose another."
        )

    def _rows(self, batch: pa.RecordBatch, start: int) -> np.ndarray:
        if self._is_matrix:
            features = batch.select(self._features)
            if not any(column.null_count for column in features.columns):
                return features.to_tensor(row_major=True).to_numpy()
        parts, faults = [], []
        for name in self._features:
            try:
                parts.append(values.as_rows(batch[name], self._shapes[name], self._fill_nulls))
            except values.BadValue as fault:
                faults.append((fault, name))
        if faults:
            raise self._error(*min(faults, key=lambda pair: pair[0].index), start)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _labels(self, batch: pa.RecordBatch, start: int) -> Labels:
        if self._label is None:
            return None
        try:
            if self.label_dtype is not TEXT:
                numbers = values.as_rows(batch[self._label], self._shapes[self._label], False)
                is_decimal = pa.types.is_decimal(values.unwrap(batch[self._label].type)[0])
                if is_decimal and (is_long := (abs(numbers) >= EXACT_BELOW).any(1)).any():
                    raise DataError(
                        f"{self.file.name}: row {start + is_long.argmax()} {LONG_LABEL}"
                    )
                return numbers
            labels = values.plain(batch[self._label]).cast(pa.large_string())
            if labels.null_count:
                raise values.BadValue(labels.is_null().index(True).as_py())
            return labels
        except values.BadValue as fault:
            raise self._error(fault, self._label, start) from None

    def _error(self, fault: values.BadValue, name: str, start: int) -> DataError:
        place = f"{self.file.name}: row {start + fault.index}"
        if fault.length is None:
            remedy = LABEL_REMEDY if name == self._label else NULL_REMEDY
            return DataError(f"{place} has a null in column {name!r}. {remedy}")
        return DataError(
            f"{place} has {fault.length} values in column {name!r}, but the first list there has "
            f"{fault.expected}. Give every row the same length."
        )


def _choose(file: File, schema: pa.Schema, request: Request) -> tuple[list[str], str | None]:
    names = schema.names
    columns = Columns(file.name, len(names), names)
    features, label = columns.choose(request)
    if request.features is None:
        # pandas stores a DataFrame's index as a column, and says so.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        features = [i for i in features if names[i] not in index] or features
        lists = [i for i in features if values.unwrap(schema.field(i).type)[1]]
        columns.require_one_vector(features, lists)
        require_no_row_names(file.name, [names[i] for i in features], features)
    counts = Counter(names)
    for position in [*features, label]:
        if position is not None and counts[names[position]] > 1:
            raise DataError(
                f"{file.name} has several columns named {names[position]!r}. Rename them."
            )
    return [names[i] for i in features], None if label is None else names[label]
