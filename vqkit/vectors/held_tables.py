"""Tables that the caller holds. They are known by what they can do, not by their library."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from vqkit.errors import InputError, optional_module, reading
from vqkit.runtime.arrays import Array, spans
from vqkit.vectors.base import Selection, selection_parts, shifted
from vqkit.vectors.formats.arrow import pandas_index, spooled_table
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.kinds import Kind
from vqkit.vectors.tables.table import (
    BATCH_VALUES,
    HEAD_ROWS,
    CountedTable,
    Table,
    arrow_rows,
    distinct_names,
)
from vqkit.vectors.tensors import as_array, is_tensor

_NAME = "the table"
_DATASET_ROWS = 1024  # read from a Hugging Face dataset at a time


def held_table(data: Any) -> Table | None:
    """A data frame, an Arrow table, a dataset or a mapping of columns. None for anything else."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # whose cells may be any Python object
        return ColumnTable([(str(label), column) for label, column in data.items()])
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):  # a query that hasn't run
        frames = data.collect_batches() if hasattr(data, "collect_batches") else [data.collect()]
        arrow = optional_module("pyarrow", "tables")
        return spooled_table((b for f in frames for b in arrow.table(f).to_batches()), _NAME)
    if hasattr(data, "scanner") and hasattr(data, "count_rows") and hasattr(data, "take"):
        from vqkit.vectors.formats.lance import LanceTable

        return LanceTable(data, "the dataset")
    if hasattr(data, "with_format"):
        return DatasetTable(data)
    is_arrow = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc")
    if is_arrow and importlib.util.find_spec("pyarrow"):
        return _streamed_table(data)
    if isinstance(data, Mapping):
        return ColumnTable([(str(name), column) for name, column in data.items()])
    if hasattr(data, "columns"):
        return ColumnTable([(str(name), data[name]) for name in data.columns])
    return None


def _streamed_table(data: Any) -> Table:
    arrow = optional_module("pyarrow", "tables")
    with reading(_NAME, "an Arrow stream", arrow.ArrowException):
        if hasattr(data, "dtype") or hasattr(data, "chunks"):  # one column
            data = arrow.table({"vectors": arrow.chunked_array(data)})
        stream = arrow.RecordBatchReader.from_stream(data)
        if hasattr(data, "__len__"):  # it is in memory already
            return ArrowTable(stream.schema, list(stream))
        return spooled_table(stream, _NAME)


class ArrowTable(CountedTable):
    def __init__(self, schema: Any, batches: list[Any]) -> None:
        super().__init__(_NAME, distinct_names(schema.names), list(map(len, batches)))
        self.types = dict(zip(self.names, schema.types, strict=True))
        self.known_ids = pandas_index(schema)
        self._batches = batches
        self._places = {name: place for place, name in enumerate(self.names)}

    def reading(self) -> AbstractContextManager[None]:
        return reading(self.name, "readable", optional_module("pyarrow", "tables").ArrowException)

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        yield arrow_rows(self._batches[group].select([self._places[n] for n in names]), rows)


class DatasetTable(CountedTable):
    """Its own indexing is used, since a shuffle or a filter isn't in its Arrow table."""

    is_encoded = True

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        schema = dataset.with_format("arrow")[:0].schema
        names = dataset.format["columns"] or schema.names
        sizes = [rows.stop - rows.start for rows in spans(len(dataset), _DATASET_ROWS)]
        super().__init__("the dataset", names, sizes)
        self.types = {name: schema.field(name).type for name in names}
        self._views: dict[tuple[str, ...], Any] = {}

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        if (wanted := tuple(names)) not in self._views:
            self._views[wanted] = self._dataset.select_columns(list(names)).with_format("arrow")
        place = shifted(rows, int(self._starts[group]))
        for batch in self._views[wanted][place].select(names).combine_chunks().to_batches():
            yield batch.columns


class ColumnTable(CountedTable):
    """Columns that NumPy can take, so that a pandas frame or a dict needs no other library."""

    def __init__(self, columns: Sequence[tuple[str, Any]], name: str = _NAME) -> None:
        names = distinct_names([label for label, _ in columns])
        self._given = {name: column for name, (_, column) in zip(names, columns, strict=True)}
        self._arrays: dict[str, Array] = {}
        try:
            counts = {name: _length(column) for name, column in self._given.items()}
        except (TypeError, IndexError) as error:
            raise InputError(f"{name} must have a value for each row in every column") from error
        if len(set(counts.values())) > 1:
            raise InputError(f"{name} has columns of different lengths: {counts}")
        super().__init__(name, names, [max(counts.values(), default=0)])

    def _array(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = _column_array(self._given[name])
        return self._arrays[name]

    def head(self, name: str) -> list[Any]:
        column = self._given[name]
        if hasattr(column, "iloc") and name not in self._heads:  # without converting all its text
            self._heads[name] = column.iloc[:HEAD_ROWS].dropna().tolist()
            self._heads[name] = self._heads[name] or column.dropna().iloc[:HEAD_ROWS].tolist()
        return super().head(name)

    def kind(self, name: str) -> Kind:
        column = self._given[name]
        is_number = getattr(getattr(column, "dtype", None), "kind", "O") in "fiu"
        return Kind.NUMBER if is_number and column.ndim == 1 else super().kind(name)

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        for place in selection_parts(rows, max(256, BATCH_VALUES // len(names))):  # for the cache
            yield [self._array(name)[place] for name in names]


def _length(column: Any) -> int:
    if isinstance(column, str | bytes):
        raise TypeError
    return int(column.shape[0]) if hasattr(column, "shape") else len(column)


def _column_array(column: Any) -> Array:
    if is_tensor(column):
        return as_array(column)
    if not isinstance(column, list | tuple):
        array = np.asarray(column)
        return array.astype(object) if array.dtype.kind in "US" else array
    if all(isinstance(cell, int | float | np.number) for cell in column):
        return np.array(column)
    return np.fromiter(column, object, len(column))
