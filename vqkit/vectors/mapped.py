"""Rows that lie uncompressed in a file."""

import io
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import Selection, Vectors
from vqkit.vectors.spool import Spool

_WINDOW_BYTES = 1 << 24


class MappedVectors(Vectors):
    """Each read maps the file anew, so pages that were read don't stay in the process's memory."""

    portable = True

    def __init__(
        self,
        path: Path | Spool,
        shape: tuple[int, int],
        dtype: Any,
        offset: int = 0,
        strides: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(path, Spool):
            self._spool, self.portable, path = path, False, path.path
        else:
            self.paths = [path.absolute()]
        super().__init__(name or str(path), *shape, dtype)
        self._path, self._offset, self._stored_type = path.absolute(), offset, np.dtype(dtype)
        size = self._stored_type.itemsize
        self._strides = strides or (self.dim * size, size)
        self.end = offset
        """Where the rows end in the file."""
        if len(self):
            self.end += (
                (len(self) - 1) * self._strides[0] + (self.dim - 1) * self._strides[1] + size
            )
        self._require_size(path.stat().st_size)
        self._window = max(1, _WINDOW_BYTES // (self.dim * size))
        self._by_columns = self._strides[0] < self._strides[1] and len(self) > self._window
        self.grain = -(-self._window // 2) if self._by_columns else None

    def _require_size(self, size: int) -> None:
        if size < self.end:
            raise InputError(
                f"{self.name} is truncated: {len(self):,} rows of {self.dim:,} values need"
                f" {self.end:,} bytes, but it has {size:,}"
            )

    def require_no_more(self) -> None:
        """Refuse a file that goes on after the rows, since its header must be wrong."""
        if (size := self._path.stat().st_size) != self.end:
            raise InputError(
                f"{self.name} is damaged: its header says {len(self):,} rows of {self.dim:,}"
                f" values, which end at byte {self.end:,}, but it has {size:,}"
            )

    @contextmanager
    def _opened(self) -> Iterator[io.FileIO]:
        with reading(self._path, "readable"), self._path.open("rb", buffering=0) as file:
            self._require_size(os.fstat(file.fileno()).st_size)
            yield file

    def _map(self) -> Array:
        with self._opened() as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self._stored_type, memory, self._offset, self._strides)

    def _read_columns(self, start: int, stop: int) -> Array:
        """Rows of a file in column order. Mapping would bring in up to 2 MB around each column."""
        columns = np.empty((self.dim, stop - start), self._stored_type)
        with self._opened() as file:
            for number, column in enumerate(columns.view(np.uint8)):
                file.seek(self._offset + start * self._strides[0] + number * self._strides[1])
                file.readinto(column)
        return columns.T

    def stored(self, rows: Selection) -> Array:
        if isinstance(rows, slice):
            return self._select(rows)
        windows = rows // self._window
        parts = [self._select(ids) for ids in np.split(rows, np.flatnonzero(np.diff(windows)) + 1)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _select(self, rows: Selection) -> Array:
        if not self._by_columns:
            return self._map()[rows]
        if isinstance(rows, slice):
            return self._read_columns(rows.start, rows.stop)
        return np.asarray(self._read_columns(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]])

    def _store(self, rows: slice, out: Array) -> bool:
        if self._stored_type != out.dtype or self._strides != out.strides:
            return False
        with self._opened() as file:
            file.seek(self._offset + rows.start * self._strides[0])
            return file.readinto(out.data) == out.nbytes

    def prefetch(self, rows: slice) -> None:
        if hasattr(os, "posix_fadvise") and self._strides[0] > self._strides[1]:
            start, size = rows.start * self._strides[0], (rows.stop - rows.start) * self._strides[0]
            with reading(self._path, "readable"), self._path.open("rb") as file:
                os.posix_fadvise(file.fileno(), self._offset + start, size, os.POSIX_FADV_WILLNEED)


def spool_rows(blocks: Iterable[Array], dim: int, dtype: Any, name: str) -> MappedVectors:
    """Blocks of rows that can be had only once, or only in order, in a temporary file."""
    spool = Spool((np.ascontiguousarray(block, dtype).data for block in blocks), name)
    count = spool.path.stat().st_size // (dim * np.dtype(dtype).itemsize)
    return MappedVectors(spool, (count, dim), dtype, name=name)
