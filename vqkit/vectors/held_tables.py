"""Tables that the caller holds. They are known by what they can do, not by their library."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array, spans
from vqkit.vectors.base import Selection, selection_parts, shifted
from vqkit.vectors.formats.lance import LanceTable
from vqkit.vectors.request import Request, match_columns
from vqkit.vectors.sparse import is_sparse
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.kinds import Kind, is_missing
from vqkit.vectors.tables.table import (
    BATCH_VALUES,
    HEAD_ROWS,
    CountedTable,
    Table,
    distinct_names,
    first_values,
)
from vqkit.vectors.tensors import as_array, is_tensor

_NAME, _ARROW = "the table", "vqkit.vectors.formats.arrow"
_DATASET_ROWS = 1024  # read from a Hugging Face dataset at a time


def with_names(data: Any, request: Request) -> Any:
    """One named row as a list of records, and a named column or a record array as a dict.

    NumPy would drop their names, and not see the vectors in text. Other data stays as it is.
    """
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return {name: data[name] for name in data.dtype.names}
    if hasattr(data, "iloc") and data.ndim == 1 and len(data):  # a data frame's row or column
        is_labelled = request.columns and isinstance(data.index[0], str)
        if is_labelled and any(match_columns(request.columns, list(map(str, data.index)))):
            return [dict(data.items())]
        if isinstance(data.iloc[0], str | bytes) or is_missing(data.iloc[0]):
            return {"vectors" if data.name is None else data.name: data}
    is_dict = isinstance(data, Mapping) and not is_sparse(data)  # SciPy's DOK format is one too
    is_record = is_dict and data and all(map(np.isscalar, data.values()))
    return [data] if is_record and request.flat_is_row else data


def held_table(data: Any) -> Table | None:
    """A data frame, an Arrow table, a dataset or a mapping of columns. None for anything else."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):  # whose cells may be any Python object
        return ColumnTable([(str(label), column) for label, column in data.items()])
    if hasattr(data, "collect") and hasattr(data, "collect_schema"):
        return cast(Table, optional_module(_ARROW, "tables").queried_table(data, _NAME))
    if hasattr(data, "scanner") and hasattr(data, "count_rows") and hasattr(data, "take"):
        return LanceTable(data, "the dataset")
    if hasattr(data, "with_format"):
        return DatasetTable(data)
    is_arrow = hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc")
    if is_arrow and importlib.util.find_spec("pyarrow"):
        return cast(Table, optional_module(_ARROW, "tables").streamed_table(data, _NAME))
    if isinstance(data, Mapping):
        return ColumnTable([(str(name), column) for name, column in data.items()])
    if hasattr(data, "columns"):
        return ColumnTable([(str(name), data[name]) for name in data.columns])
    return None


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
    """Columns that NumPy can take, so that a pandas data frame or a dict needs no other library."""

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
        is_new = hasattr(column, "iloc") and name not in self._heads
        if is_new and (values := first_values(column.iloc[:HEAD_ROWS].tolist())):
            self._heads[name] = values  # without converting all its text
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
