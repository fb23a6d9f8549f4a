"""Any table as `Vectors`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import COLUMN_PART, ArrayVectors, Selection, Vectors
from vqkit.vectors.mapped import MappedVectors, spool_rows
from vqkit.vectors.request import Request, find_column
from vqkit.vectors.spool import Spool
from vqkit.vectors.tables.cells import BadRow, Features, side_values
from vqkit.vectors.tables.choosing import choose_features
from vqkit.vectors.tables.kinds import Kind, is_list, stored_type
from vqkit.vectors.tables.table import BATCH_VALUES, CountedTable, Table


def located(
    table: Table, blocks: Iterable[Array], row_number: Callable[[int], int] = int
) -> Iterator[Array]:
    """The blocks, with any fault in making them as an InputError that names the row."""
    done = 0
    try:
        with table.reading():
            for block in blocks:
                yield block
                done += len(block)
    except BadRow as bad:
        raise InputError(f"{table.name}, row {row_number(done + bad.row)}{bad.fault}") from None


def column_parts(table: Table, name: str) -> Iterator[Array]:
    """A column of ids, labels or weights, a stretch of rows at a time."""
    name = find_column(table.name, name, table.names)
    batches = table.scan([name], COLUMN_PART)
    return located(table, (side_values(column, name) for (column,) in batches))


class TableVectors(Vectors):
    """Rows are picked from the table as they are needed, or else unpacked once into a spool."""

    def __init__(self, table: Table, request: Request) -> None:
        self._table, self.key = table, request.key
        self._unpacked: MappedVectors | None = None
        if isinstance(table, CountedTable) and not table.count:  # such as an empty shard
            sizes = [getattr(stored_type(kind), "list_size", 0) for kind in table.types.values()]
            super().__init__(table.name, 0, max([1, *sizes, len(request.columns)]), np.float32)
            return
        with table.reading():
            features = choose_features(table, request)
        table.forget_heads()
        first = next(located(table, table.first_blocks(features)), None)
        if first is None:
            raise InputError(f"{table.name} has no rows")
        dim, dtype = first.shape[1], first.dtype
        self._features = features = replace(features, dim=dim)
        if table.has_header and not features.are_vectors:
            self.feature_names = features.names
        size, table.row_values = max(1, BATCH_VALUES // dim), dim
        if not isinstance(table, CountedTable):
            blocks = located(table, table.blocks(features, size))
            self._unpacked = spool_rows(blocks, dim, dtype, table.name)
        elif table.is_too_wide(len(features.names)):
            self._unpacked = _unpack_columns(table, features, dtype)
        else:
            super().__init__(table.name, table.count, dim, dtype)
            self.grain = size if table.is_encoded or not _is_plain(table, features) else None
            self.portable = table.path is not None and table.spool is None
            return
        super().__init__(table.name, len(self._unpacked), dim, dtype)
        self.grain = self._unpacked.grain

    def stored(self, rows: Selection) -> Array:
        if self._unpacked is not None:
            return self._unpacked.stored(rows)
        table, features = self._table, self._features
        assert isinstance(table, CountedTable)
        ids = range(rows.start, rows.stop) if isinstance(rows, slice) else rows
        blocks = map(features.rows, table.pick(features.names, rows))
        out, done = None, 0
        for block in located(table, blocks, lambda place: int(ids[place])):
            if len(block) == len(ids):
                out = block.astype(self.dtype, copy=False)
            else:
                out = np.empty((len(ids), self.dim), self.dtype) if out is None else out
                out[done : done + len(block)] = block
            done += len(block)
        if out is None or done != len(ids):
            raise InputError(f"{self.name} is damaged: it has fewer rows than it claims")
        return out

    def in_memory(self) -> Array | None:
        table = self._table
        if not (len(self) and isinstance(table, CountedTable)):
            return None
        is_one = table.is_one_array(self._features.names[0])
        return ArrayVectors(self.stored(slice(0, len(self)))).in_memory() if is_one else None

    def column_parts(self, name: str) -> Iterator[Array]:
        return column_parts(self._table, name)

    def files(self) -> list[Path]:
        return [] if self._table.path is None else [self._table.path]


def _is_plain(table: Table, features: Features) -> bool:
    """Whether the rows lie there as numbers, so that reading one twice costs little."""
    name = features.names[0]
    if not features.are_vectors:
        return len(features.names) < 16 and table.kind(name) is Kind.NUMBER
    return name in table.types and is_list(stored_type(table.types[name]))


def _unpack_columns(table: CountedTable, features: Features, dtype: Any) -> MappedVectors:
    """Decode one column at a time, into a spool in column order."""
    parts = (
        np.ascontiguousarray(block, dtype).data
        for name in features.names
        for block in located(table, table.blocks(Features((name,)), BATCH_VALUES))
    )
    shape = table.count, len(features.names)
    strides = dtype.itemsize, table.count * dtype.itemsize
    return MappedVectors(Spool(parts, table.name), shape, dtype, 0, strides, table.name)
