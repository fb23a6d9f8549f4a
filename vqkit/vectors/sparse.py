"""SciPy's sparse matrices and arrays as `Vectors`."""

from dataclasses import replace
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, read_only
from vqkit.vectors.base import Selection, Vectors
from vqkit.vectors.csr import Csr


def is_sparse(data: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices or arrays."""
    return hasattr(data, "tocsr")


class SparseVectors(Vectors):
    """Rows that are held by their non-zeros. Reading them fills in the zeros."""

    def __init__(self, rows: Csr, name: str) -> None:
        super().__init__(name, len(rows), rows.dim, rows.values.dtype)
        self.entries = self._floats = rows
        """The rows in their own number type."""

    @property
    def sparse(self) -> Csr | None:
        return self._floats

    def stored(self, rows: Selection) -> Array:
        return self.gather(rows)

    def gather(self, rows: Selection) -> Array:
        return self.entries.take(rows).dense()


class MatrixVectors(SparseVectors):
    """A SciPy matrix or array of any format. Float32 CSR isn't copied, and none is changed."""

    def __init__(self, matrix: Any, name: str) -> None:
        if len(matrix.shape) != 2:
            raise InputError(
                f"{name} must be two-dimensional, rows by columns, but its shape is {matrix.shape}"
            )
        Vectors.__init__(self, name, matrix.shape[0], matrix.shape[1], matrix.dtype)
        self.entries = rows = _as_csr(matrix, name)
        with np.errstate(over="ignore", invalid="ignore"):
            self._floats = replace(rows, values=np.require(rows.values, np.float32, ["C", "A"]))
        self.read(np.flatnonzero(~np.isfinite(self._floats.norms))[:1])  # names a bad value

    @property
    def sparse(self) -> Csr | None:
        return self._floats if self._floats.is_thin else None


def _as_csr(matrix: Any, name: str) -> Csr:
    from vqkit.kernels.csr import repeats_a_column

    if matrix.format in ("csr", "csc", "bsr"):
        _require_sound(matrix, name)
    matrix = matrix.tocsr()
    starts, dim = matrix.indptr.astype(np.int64), matrix.shape[1]
    columns = np.require(matrix.indices[: starts[-1]], np.int32, ["C", "A"])
    if repeats_a_column(read_only(starts), read_only(columns), dim):
        matrix = matrix.copy()
        matrix.has_canonical_format = matrix.has_sorted_indices = False
        matrix.sum_duplicates()
        return _as_csr(matrix, name)
    return Csr(starts, columns, matrix.data[: starts[-1]], dim)


def _require_sound(matrix: Any, name: str) -> None:
    """SciPy makes a compressed matrix without looking at its indices, and then follows them."""
    lines, width = np.floor_divide(matrix.shape, getattr(matrix, "blocksize", 1))
    lines, width = (width, lines) if matrix.format == "csc" else (lines, width)
    starts, indices = matrix.indptr, matrix.indices
    if (
        len(starts) != lines + 1
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(matrix.data))
        or (starts[1:] < starts[:-1]).any()
        or (
            starts[-1]
            and not 0 <= indices[: starts[-1]].min() <= indices[: starts[-1]].max() < width
        )
    ):
        raise InputError(f"{name} is a damaged sparse matrix: its indices don't fit its shape")
