"""big-ann .fbin, .u8bin, .i8bin and .ibin: the row count and dimension as uint32, then the
values."""

import re
from pathlib import Path
from typing import IO

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.mapped import MappedVectors
from vqkit.vectors.request import Request

TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}
CROPPED = re.compile(r"\.crop_nb_(\d+)$")
"""How the benchmark's scripts name the first rows of a larger file."""
_TRUTH_NAME = re.compile(r"(?<![a-z])(gt|groundtruth)(?![a-z])|^[a-z][a-z0-9-]*-\d+[kmb]$")


def _header(path: Path) -> tuple[int, int]:
    if (size := path.stat().st_size) < 8:
        raise InputError(f"{path} is truncated: its header needs 8 bytes, but it has {size}")
    count, dim = map(int, np.fromfile(path, "<u4", 2))
    return count, dim


def is_ground_truth(path: Path, request: Request) -> bool:
    """Ground truths are published under any name, so their size has to show what they are."""
    is_expected = request.role == "groundtruth" or _TRUTH_NAME.search(path.name.lower())
    if not is_expected or path.stat().st_size < 8:
        return False
    (count, dim), size = _header(path), path.stat().st_size - 8
    return size == 8 * count * dim or (size == 4 * count * dim and path.suffix.lower() != ".fbin")


class BigAnnVectors(MappedVectors):
    def __init__(self, path: Path, request: Request, kind: str) -> None:
        count, dim = _header(path)
        if cropped := CROPPED.search(path.name):  # whose header may still be the whole file's
            count = min(count, int(cropped[1]))
        # A ground-truth file goes on with a float32 distance for each id.
        has_distances = kind == ".ibin" and path.stat().st_size == 8 + 8 * count * dim
        if has_distances and request.key == "distances":
            super().__init__(path, (count, dim), "<f4", 8 + 4 * count * dim)
            self.key = request.key
        else:
            super().__init__(path, (count, dim), TYPES[kind], 8)
        if not has_distances:
            self.require_no_more()
        self.has_distances = has_distances


def write_fbin(file: IO[bytes], rows: Array) -> None:
    file.write(np.array(rows.shape, "<u4").data)
    file.write(np.ascontiguousarray(rows, "<f4").data)
