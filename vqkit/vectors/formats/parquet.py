"""Parquet files."""

import functools
import threading
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet

from vqkit.errors import InputError
from vqkit.vectors.base import Selection
from vqkit.vectors.request import Request
from vqkit.vectors.tables.cells import Batch
from vqkit.vectors.tables.table import CountedTable, arrow_rows

_MOST_DECODING_BYTES = 1 << 24


@dataclass
class _Cursor:
    """A row group that is partly decoded. `batch` holds its rows from `start`."""

    owner: tuple[uuid.UUID, int, Sequence[str]]
    batches: Iterator[Any]
    start: int = 0
    batch: Any = ()


# A row group can only be decoded from its start, so a read leaves its place for the next one.
_PARKED: deque[_Cursor] = deque(maxlen=6)
_PARKED_LOCK = threading.Lock()


@functools.lru_cache(maxsize=8)
def _footer(path: Path, opening: uuid.UUID) -> Any:
    """A wide table's is slow to parse for each column, and too large to keep for each shard."""
    return parquet.read_metadata(path)


class ParquetTable(CountedTable):
    is_encoded = True
    format_name, faults = "a Parquet file", (pyarrow.ArrowException, UnicodeDecodeError)

    path: Path

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self._token, self.name = path.absolute(), uuid.uuid4(), str(path)
        with self.reading(), self._open() as file:
            schema, groups = file.schema_arrow, range(file.num_row_groups)
            sizes = [file.metadata.row_group(group).num_rows for group in groups]
        super().__init__(str(path), schema.names, sizes)
        if len(set(schema.names)) < len(schema.names):
            raise InputError(f"{path} has two columns of one name. Rename one of them.")
        self._take_schema(schema)

    def _open(self) -> Any:
        footer = _footer(self.path, self._token)
        return parquet.ParquetFile(
            self.path, metadata=footer, buffer_size=1 << 16, pre_buffer=False
        )

    def is_too_wide(self, columns: int) -> bool:
        # pyarrow holds each column's dictionary and page.
        rows = int(np.diff(self._starts).max())
        return columns > 1 and columns * min(24 * rows + 10_000, 1 << 22) > _MOST_DECODING_BYTES

    def scan(self, names: Sequence[str], size: int) -> Iterator[Batch]:
        for group in range(len(self._starts) - 1):
            for batch in self._batches(names, group, size):
                yield batch.columns

    def _batches(self, names: Sequence[str], group: int, size: int) -> Iterator[Any]:
        with self._open() as file:
            for batch in file.iter_batches(size, [group], list(names), use_threads=False):
                yield batch.select(names)

    def _cursor(self, names: Sequence[str], group: int, row: int) -> _Cursor:
        owner = self._token, group, names
        with _PARKED_LOCK:
            usable = [i for i, c in enumerate(_PARKED) if c.owner == owner and c.start <= row]
            if usable:
                cursor = _PARKED[nearest := max(usable, key=lambda i: _PARKED[i].start)]
                del _PARKED[nearest]
                return cursor
        return _Cursor(owner, self._batches(names, group, self.batch_rows))

    def _group_rows(self, names: Sequence[str], group: int, rows: Selection) -> Iterator[Batch]:
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        cursor, done = self._cursor(names, group, ids[0]), 0
        while done < len(ids):
            while ids[done] >= cursor.start + len(cursor.batch):
                cursor.start += len(cursor.batch)
                cursor.batch = next(cursor.batches, None)
                if cursor.batch is None:
                    raise InputError(f"{self.name} is damaged: it has fewer rows than it claims")
            stop = int(np.searchsorted(ids, cursor.start + len(cursor.batch)))
            places = ids[done:stop] - cursor.start
            is_run = places[-1] - places[0] == len(places) - 1
            yield arrow_rows(cursor.batch, slice(places[0], places[-1] + 1) if is_run else places)
            done = stop
        if ids[-1] < self._starts[group + 1] - self._starts[group] - 1:
            with _PARKED_LOCK:
                _PARKED.append(cursor)
