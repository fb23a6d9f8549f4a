"""Rows that are held by their non-zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vqkit.runtime.arrays import Array, read_only

_FULLEST = 1 / 8  # fuller rows take no more room as eight-bit codes, which are scored sooner


@dataclass(frozen=True, eq=False)
class Csr:
    """Compressed sparse rows. A row lists each of its columns once, in any order."""

    starts: Array
    """int64. Row i has the entries from `starts[i]` up to `starts[i + 1]`."""
    columns: Array
    """int32."""
    values: Array
    """Finite float32, wherever the engine sees them."""
    dim: int

    @classmethod
    def of_dense(cls, points: Array) -> "Csr":
        """The non-zeros of an array, as float32."""
        rows, columns = np.nonzero(points)
        starts, values = np.searchsorted(rows, np.arange(len(points) + 1)), points[rows, columns]
        return cls(starts, columns.astype(np.int32), values.astype(np.float32), points.shape[1])

    @classmethod
    def joined(cls, parts: Sequence["Csr"]) -> "Csr":
        """The rows of all parts, in order, as float32."""
        counts = np.concatenate([[0], *(part.counts for part in parts)])
        columns = np.concatenate([part.columns for part in parts])
        values = np.concatenate([part.values for part in parts], dtype=np.float32)
        return cls(np.cumsum(counts), columns, values, parts[0].dim)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Array:
        """The number of entries in each row."""
        return np.diff(self.starts)

    @property
    def is_thin(self) -> bool:
        """Whether so few values are non-zero that the rows are best worked on as they are."""
        return len(self.values) < _FULLEST * len(self) * self.dim

    @property
    def nbytes(self) -> int:
        """The memory that the rows take."""
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @cached_property
    def norms(self) -> Array:
        """Each row's squared length, as float64."""
        from vqkit.kernels.csr import measure_rows

        norms = np.empty(len(self))
        measure_rows(read_only(self.starts), read_only(self.values), norms)
        return norms

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        """The rows as kernels take them."""
        return tuple(map(read_only, (self.starts, self.columns, self.values, self.norms)))

    @cached_property
    def unit(self) -> "Csr":
        """The rows at length 1. Zero rows stay zero."""
        from vqkit.kernels.csr import scale_rows

        values, scales = np.empty_like(self.values), np.where(self.norms, self.norms, 1) ** -0.5
        scale_rows(read_only(self.starts), read_only(self.values), scales, values)
        return replace(self, values=values)

    def take(self, rows: slice | Array) -> "Csr":
        """Some rows. A slice, which has a start and a stop, shares their memory."""
        entries: slice | Array
        if isinstance(rows, slice):
            if rows.stop - rows.start == len(self):
                return self
            starts = self.starts[rows.start : rows.stop + 1]
            starts, entries = starts - starts[0], slice(starts[0], starts[-1])
        else:
            counts = self.starts[1:][rows] - self.starts[:-1][rows]
            starts = np.concatenate([[0], np.cumsum(counts)])
            entries = np.repeat(self.starts[:-1][rows] - starts[:-1], counts)
            entries += np.arange(starts[-1])
        return Csr(starts, self.columns[entries], self.values[entries], self.dim)

    def entry_rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), self.counts)

    def dense(self) -> Array:
        """The rows with their zeros."""
        array = np.zeros((len(self), self.dim), self.values.dtype)
        array[self.entry_rows(), self.columns] = self.values
        return array

    def narrowed(self) -> tuple["Csr", Array]:
        """The rows with only the columns that they use, or else the first, and those columns."""
        is_used, places = np.zeros(self.dim, bool), np.empty(self.dim, np.int32)
        is_used[self.columns if len(self.columns) else 0] = True
        used = np.flatnonzero(is_used)
        places[used] = np.arange(len(used))
        return replace(self, columns=places[self.columns], dim=len(used)), used

    def times(self, point: Array) -> Array:
        """Each row's product with a dense point, as float64."""
        products = np.multiply(self.values, point[self.columns], dtype=np.float64)
        return np.bincount(self.entry_rows(), products, len(self))
