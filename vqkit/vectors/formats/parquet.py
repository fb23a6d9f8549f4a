"""Parquet files with a list column of numbers, or with a column for each feature."""

import itertools
import re
import threading
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError, optional_module, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import COLUMN_PART, Selection, Vectors
from vqkit.vectors.mapped import MappedVectors, Spool
from vqkit.vectors.request import Request, find_name
from vqkit.vectors.tables import (
    arrow_values,
    choose_features,
    counted_from,
    is_number_list,
    lists_as_rows,
    row_numbers,
)

_BATCH_VALUES = 1 << 18
_MOST_DECODING_BYTES = 1 << 24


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


def _decoding_bytes(file: Any, columns: int) -> int:
    """About what pyarrow holds to read columns side by side: each one's dictionary and page."""
    groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
    rows = max((group.num_rows for group in groups), default=0)
    return int(columns * min(24 * rows + 10_000, 1 << 22))


class ParquetVectors(Vectors):
    portable = True

    def __init__(self, path: Path, request: Request) -> None:
        self._path, self._token, self.name = path.absolute(), uuid.uuid4(), str(path)
        self._unpacked: MappedVectors | None = None
        with self._reading(), self._open() as file:
            # An extension type, such as a tensor, is read as the type that it is stored as.
            types = {f.name: getattr(f.type, "storage_type", f.type) for f in file.schema_arrow}
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self._starts = np.cumsum([0, *sizes])
            lists = {name: kind for name, kind in types.items() if is_number_list(kind)}
            self._is_list = bool(lists)
            if lists:
                dim, dtype = self._choose_list(file, lists, request)
            else:
                dim, dtype = self._choose_features(file, types, request)
            super().__init__(str(path), self._starts[-1], dim, dtype)
            if lists or _decoding_bytes(file, dim) <= _MOST_DECODING_BYTES:
                self.grain = max(1, _BATCH_VALUES // self.dim)
            else:
                self._unpacked = self._unpack(file)
                self.grain = self._unpacked.grain

    def _choose_list(self, file: Any, lists: dict[str, Any], request: Request) -> tuple[int, Any]:
        arrow = optional_module("pyarrow", "tables")
        floats = [name for name, kind in lists.items() if arrow.types.is_floating(kind.value_type)]
        names = lists if request.key or not floats else floats
        self._columns = [request.choose(Path(self.name), "column", names)]
        kind = lists[self._columns[0]]
        dim = getattr(kind, "list_size", None) or self._first_width(file)
        return dim, arrow.array([], kind.value_type).to_numpy().dtype

    def _choose_features(
        self, file: Any, types: dict[str, Any], request: Request
    ) -> tuple[int, Any]:
        kinds = optional_module("pyarrow", "tables").types
        for name, kind in types.items():
            if (
                request.key is None
                and kinds.is_nested(kind)
                and re.search("float|double", str(kind))
            ):
                raise InputError(
                    f"the column {name!r} of {self.name} is a {kind}, which vqkit can't read."
                    " Save vectors as plain lists, or list other features in key= (--key)."
                )
        integers = [name for name, kind in types.items() if kinds.is_integer(kind)]
        numeric = [n for n, kind in types.items() if kinds.is_floating(kind) or n in integers]
        ids = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        ids = [name for name in ids if isinstance(name, str)]
        if 0 < len(integers) < len(numeric):
            for head in itertools.islice(file.iter_batches(200, columns=integers[:8]), 1):
                ids += row_numbers({n: np.asarray(head[n]) for n in head.column_names}, numeric)
        self._columns = choose_features(Path(self.name), request, list(types), numeric, (), ids)
        self.feature_names = tuple(self._columns)
        is_narrow = all(kinds.is_float32(types[name]) for name in self._columns)
        return len(self._columns), np.float32 if is_narrow else np.float64

    def _unpack(self, file: Any) -> MappedVectors:
        """Decode one column at a time into a temporary file."""
        batches = (
            np.ascontiguousarray(np.asarray(batch.column(0)), self.dtype).data
            for name in self._columns
            for batch in file.iter_batches(_BATCH_VALUES, columns=[name], use_threads=False)
        )
        self._spool, self.portable, size = Spool(batches, self._path), False, self.dtype.itemsize
        strides = size, len(self) * size
        return MappedVectors(self._spool.path, self.shape, self.dtype, 0, strides, self.name)

    def _reading(self) -> Any:
        return reading(
            self._path, "a Parquet file", optional_module("pyarrow", "tables").ArrowException
        )

    def _open(self) -> Any:
        parquet = optional_module("pyarrow.parquet", "tables")
        return parquet.ParquetFile(self._path, buffer_size=1 << 16, pre_buffer=False)

    def _first_width(self, file: Any) -> int:
        for batch in file.iter_batches(1, columns=self._columns):
            first = getattr(batch.column(0), "storage", batch.column(0))[0]
            if not first.is_valid or not len(first):
                raise InputError(f"{self.locate(0)} has no vector")
            return len(first)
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
                batch.column(0), self.dim, counted_from(cursor.start, self.locate)
            )
        else:
            columns = [batch.column(n).to_numpy(zero_copy_only=False) for n in self._columns]
            cursor.block = np.stack(columns, axis=1)

    def stored(self, rows: Selection) -> Array:
        if self._unpacked is not None:
            return self._unpacked.stored(rows)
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

    def column_parts(self, name: str) -> Iterator[Array]:
        with self._reading(), self._open() as file:
            name, start = find_name(self._path, "column", name, file.schema_arrow.names), 0
            for batch in file.iter_batches(COLUMN_PART, columns=[name], use_threads=False):
                yield arrow_values(batch.column(0), name, counted_from(start, self.locate))
                start += len(batch)

    def files(self) -> list[Path]:
        return [self._path]
