"""Parquet files with a list column of numbers, or with a column for each feature."""

import threading
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.errors import InputError, optional_module, reading
from vqkit.vectors.base import FIRST_VALUES, Selection, Vectors
from vqkit.vectors.request import Request, find_name
from vqkit.vectors.tables import arrow_values, choose_features, is_number_list, lists_as_rows

_BATCH_VALUES = 1 << 18


@dataclass
class _Cursor:
    """A row group that is partly decoded. `block` holds the rows from `start`."""

    owner: tuple[uuid.UUID, int]
    batches: Iterator[Any]
    start: int
    block: Array


# A row group can only be decoded from its start, so a read leaves its place for the next one.
_PARKED: deque[_Cursor] = deque(maxlen=6)
_PARKED_LOCK = threading.Lock()


class ParquetVectors(Vectors):
    portable = True

    def __init__(self, path: Path, request: Request) -> None:
        arrow = optional_module("pyarrow", "tables")
        self._path, self._token = path.absolute(), uuid.uuid4()
        self.name = str(path)
        with self._reading(), self._open() as file:
            types = {field.name: field.type for field in file.schema_arrow}
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self._starts = np.cumsum([0, *sizes])
            lists = {name: kind for name, kind in types.items() if is_number_list(kind)}
            self._is_list = bool(lists)
            if lists:
                floats = [
                    n for n, kind in lists.items() if arrow.types.is_floating(kind.value_type)
                ]
                names = lists if request.key or not floats else floats
                self._columns = [request.choose(path, "column", names)]
                kind = lists[self._columns[0]]
                dtype = arrow.array([], kind.value_type).to_numpy().dtype
                dim = getattr(kind, "list_size", None) or self._first_width(file)
            else:
                numeric = [
                    name
                    for name, kind in types.items()
                    if arrow.types.is_floating(kind) or arrow.types.is_integer(kind)
                ]
                self._columns = choose_features(path, request, list(types), numeric)
                dim = len(self._columns)
                dtype = np.float64
                self.feature_names = tuple(self._columns)
        super().__init__(str(path), self._starts[-1], dim, dtype)
        self.grain = max(1, _BATCH_VALUES // self.dim)

    def _reading(self) -> Any:
        return reading(
            self._path, "a Parquet file", optional_module("pyarrow", "tables").ArrowException
        )

    def _open(self) -> Any:
        parquet = optional_module("pyarrow.parquet", "tables")
        return parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False)

    def _first_width(self, file: Any) -> int:
        for batch in file.iter_batches(1, columns=self._columns):
            if not batch.column(0)[0].is_valid or not len(batch.column(0)[0]):
                raise InputError(f"{self.locate(0)} has no vector")
            return len(batch.column(0)[0])
        return 1

    def _batches(self, group: int) -> Iterator[Any]:
        with self._open() as file:
            yield from file.iter_batches(self.grain, [group], self._columns, use_threads=False)

    def _cursor(self, group: int, row: int) -> _Cursor:
        owner = self._token, group
        with _PARKED_LOCK:
            usable = [i for i, c in enumerate(_PARKED) if c.owner == owner and c.start <= row]
            if usable:
                cursor = _PARKED[nearest := max(usable, key=lambda i: _PARKED[i].start)]
                del _PARKED[nearest]
                return cursor
        return _Cursor(owner, self._batches(group), int(self._starts[group]), self._no_rows())

    def _advance(self, cursor: _Cursor) -> None:
        cursor.start += len(cursor.block)
        batch = next(cursor.batches, None)
        if batch is None:
            raise InputError(f"{self.locate(cursor.start)} is missing: the file is damaged")
        if self._is_list:
            cursor.block = lists_as_rows(
                batch.column(0), self.dim, lambda i: self.locate(cursor.start + i)
            )
        else:
            columns = [batch.column(n).to_numpy(zero_copy_only=False) for n in self._columns]
            cursor.block = np.stack(columns, axis=1)

    def stored(self, rows: Selection) -> Array:
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        out, done = np.empty((len(ids), self.dim), self.dtype), 0
        with self._reading():
            while done < len(ids):
                group = int(np.searchsorted(self._starts, ids[done], "right")) - 1
                cursor, end = self._cursor(group, ids[done]), self._starts[group + 1]
                while done < len(ids) and ids[done] < end:
                    while ids[done] >= cursor.start + len(cursor.block):
                        self._advance(cursor)
                    stop = int(np.searchsorted(ids, cursor.start + len(cursor.block)))
                    np.take(
                        cursor.block.astype(self.dtype, copy=False),
                        ids[done:stop] - cursor.start,
                        0,
                        out[done:stop],
                        "clip",
                    )
                    done = stop
                if ids[-1] < end - 1:
                    with _PARKED_LOCK:
                        _PARKED.append(cursor)
        return out

    def column(self, name: str) -> Array:
        with self._reading(), self._open() as file:
            name = find_name(self._path, "column", name, file.schema_arrow.names)
            return arrow_values(file.read([name]).column(0), name, self.locate)

    def first_values(self, name: str) -> Array:
        with self._reading(), self._open() as file:
            name = find_name(self._path, "column", name, file.schema_arrow.names)
            batch = next(file.iter_batches(FIRST_VALUES, columns=[name]), None)
            return np.empty(0) if batch is None else np.asarray(batch.column(0).drop_null())

    def files(self) -> list[Path]:
        return [self._path]
