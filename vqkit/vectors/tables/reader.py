"""Any table as `Vectors`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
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


def table_vectors(table: Table, request: Request) -> Vectors:
    """Rows are picked from the table as they are needed, or else unpacked once into a spool."""
    vectors: Vectors
    if isinstance(table, CountedTable) and not table.count:  # such as an empty shard
        sizes = [getattr(stored_type(kind), "list_size", 0) for kind in table.types.values()]
        dim = max([1, *sizes, len(request.columns)])
        vectors = ArrayVectors(np.empty((0, dim), np.float32), table.name)
    else:
        with table.reading():
            features = choose_features(table, request)
        table.forget_heads()
        vectors = _feature_rows(table, features)
        if table.has_header and not features.are_vectors:
            vectors.feature_names = features.names
    vectors.key, vectors.read_column = request.key, partial(column_parts, table)
    vectors.paths = [table.path] if table.path else []
    return vectors


def _feature_rows(table: Table, features: Features) -> Vectors:
    first = next(located(table, table.first_blocks(features)), None)
    if first is None:
        raise InputError(f"{table.name} has no rows")
    dim, dtype = first.shape[1], first.dtype
    features, table.batch_rows = replace(features, dim=dim), max(1, BATCH_VALUES // dim)
    if not isinstance(table, CountedTable):
        blocks = located(table, table.blocks(features, table.batch_rows))
        return spool_rows(blocks, dim, dtype, table.name)
    if table.is_too_wide(len(features.names)):
        return _unpack_columns(table, features, dtype)
    return _PickedRows(table, features, dim, dtype)


class _PickedRows(Vectors):
    def __init__(self, table: CountedTable, features: Features, dim: int, dtype: Any) -> None:
        super().__init__(table.name, table.count, dim, dtype)
        self._table, self._features = table, features
        self.has_costly_reads = not table.is_encoded and _is_plain(table, features)
        self.grain = None if self.has_costly_reads else table.batch_rows
        self.portable = table.path is not None and table.spool is None

    def _blocks(self, rows: Selection) -> Iterator[tuple[slice, Array]]:
        """The rows in pieces, each with its place among them."""
        ids = range(rows.start, rows.stop) if isinstance(rows, slice) else rows
        blocks, done = map(self._features.rows, self._table.pick(self._features.names, rows)), 0
        for block in located(self._table, blocks, lambda place: int(ids[place])):
            yield slice(done, done + len(block)), block
            done += len(block)
        if done != len(ids):
            raise InputError(f"{self.name} is damaged: it has fewer rows than it claims")

    def stored(self, rows: Selection) -> Array:
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        out = np.empty((count, self.dim), self.dtype)
        for place, block in self._blocks(rows):
            if len(block) == count:
                out = block.astype(self.dtype, copy=False)
            else:
                out[place] = block
        return out

    def _store(self, rows: slice, out: Array) -> bool:
        for place, block in self._blocks(rows):
            out[place] = block
        return True

    def in_memory(self) -> Array | None:
        is_one = self._table.is_one_array(self._features.names[0])
        return ArrayVectors(self.stored(slice(0, len(self)))).in_memory() if is_one else None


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
