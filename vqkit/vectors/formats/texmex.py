"""TEXMEX .fvecs, .bvecs and .ivecs: each row is its dimension, as int32, and then its values."""

from pathlib import Path
from typing import IO

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import MAX_DIM, Selection
from vqkit.vectors.mapped import MappedVectors
from vqkit.vectors.request import Request

TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}


class TexmexVectors(MappedVectors):
    def __init__(self, path: Path, request: Request) -> None:
        dtype, size = np.dtype(TYPES[path.suffix.lower()]), path.stat().st_size
        if size < 4:
            raise InputError(f"{path} has no rows: it is {size} bytes long")
        dim = int(np.fromfile(path, "<i4", 1)[0])
        if not 1 <= dim <= MAX_DIM:
            raise InputError(f"{path} is damaged or not {path.suffix}: it claims {dim:,} columns")
        row_size = 4 + dim * dtype.itemsize
        if size % row_size:
            raise InputError(
                f"{path} is truncated or damaged: rows of {dim:,} values take {row_size:,} bytes"
                f" each, but row {size // row_size} has only {size % row_size:,}"
            )
        super().__init__(path, (size // row_size, dim), dtype, 4, (row_size, dtype.itemsize))

    def _select(self, rows: Selection) -> Array:
        values = self._map()
        claimed = np.ndarray(len(self), "<i4", values.base, 0, values.strides[:1])[rows]
        if (claimed != self.dim).any():
            place = int((claimed != self.dim).argmax())
            row = rows.start + place if isinstance(rows, slice) else rows[place]
            raise InputError(
                f"{self.locate(row)} claims {claimed[place]:,} columns, but row 0 has {self.dim:,}"
            )
        return values[rows]


def write_texmex(file: IO[bytes], rows: Array) -> None:
    """Write float32 or int32 rows."""
    words = np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")).view("<i4")
    file.write(np.insert(words, 0, rows.shape[1], axis=1).data)
