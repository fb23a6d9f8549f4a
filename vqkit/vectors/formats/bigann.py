"""big-ann .fbin, .u8bin, .i8bin and .ibin: the row count and dimension as uint32, then the
values."""

from pathlib import Path
from typing import IO

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.mapped import MappedVectors
from vqkit.vectors.request import Request

TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}


class BigAnnVectors(MappedVectors):
    def __init__(self, path: Path, request: Request) -> None:
        size, suffix = path.stat().st_size, path.suffix.lower()
        if size < 8:
            raise InputError(f"{path} is truncated: its header needs 8 bytes, but it has {size}")
        count, dim = map(int, np.fromfile(path, "<u4", 2))
        # A ground-truth file goes on with a float32 distance for each id.
        has_distances = suffix == ".ibin" and size == 8 + 8 * count * dim
        if has_distances and request.key == "distances":
            super().__init__(path, (count, dim), "<f4", 8 + 4 * count * dim)
        else:
            super().__init__(path, (count, dim), TYPES[suffix], 8)
        if not has_distances:
            self.require_no_more()
        self.has_distances = has_distances


def write_fbin(file: IO[bytes], rows: Array) -> None:
    file.write(np.array(rows.shape, "<u4").data)
    file.write(np.ascontiguousarray(rows, "<f4").data)
