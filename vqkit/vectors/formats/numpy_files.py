"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from vqkit.errors import NUMPY_FAULTS, InputError, optional_module, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.axes import choose_array, rows_by_columns, split_width
from vqkit.vectors.base import Vectors
from vqkit.vectors.mapped import MappedVectors
from vqkit.vectors.request import Request, find_name
from vqkit.vectors.sparse import MatrixVectors
from vqkit.vectors.spool import Spool

_SPARSE_ARRAYS = {"format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets"}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    size: int

    @classmethod
    def read(cls, file: IO[bytes]) -> "_Header":
        formats = np.lib.format
        old = formats.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):  # about Python 2 and old type names
            fields = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(file)
        return cls(*fields, file.tell())

    def mapped(
        self, holder: Path | Spool, name: str, shape: tuple[int, int], start: int
    ) -> MappedVectors:
        """The array as rows of this shape. Its header begins at the byte `start`."""
        if self.fortran_order and sum(length > 1 for length in self.shape) > 2:
            raise InputError(f"{name} is in Fortran order. Save it as rows by columns.")
        item = self.dtype.itemsize
        strides = (item, item * shape[0]) if self.fortran_order else None
        return MappedVectors(holder, shape, self.dtype, start + self.size, strides, name)


def open_npy(path: Path, request: Request) -> Vectors:
    with reading(path, "a .npy file", *NUMPY_FAULTS), path.open("rb") as file:
        header = _Header.read(file)
    rest, width = split_width(request.key)
    vectors = header.mapped(path, str(path), rows_by_columns(path, header.shape, width), 0)
    vectors.key = request.key if rest is None else None
    vectors.require_no_more()
    return vectors


def open_npz(path: Path, request: Request) -> Vectors:
    """An archive's sparse matrix, or one of its arrays. The others serve as columns."""
    vectors: Vectors
    with reading(path, "a .npz file", *NUMPY_FAULTS), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        has_matrix = {"data", "format", "shape"} < names or {"data", "indices", "indptr"} <= names
        if has_matrix and request.key not in names - _SPARSE_ARRAYS:
            with reading(path, "a sparse matrix", KeyError, AttributeError, *NUMPY_FAULTS):
                matrix = optional_module("scipy.sparse", "sklearn").load_npz(path)
                vectors = MatrixVectors(matrix, str(path))
        else:
            vectors = _archived_rows(path, archive, request)
    vectors.paths, vectors.read_column = [path.absolute()], partial(_column, path.absolute())
    return vectors


def _archived_rows(path: Path, archive: zipfile.ZipFile, request: Request) -> Vectors:
    headers = {}
    for name in archive.namelist():
        with archive.open(name) as file:
            if name.endswith(".npy"):
                headers[name.removesuffix(".npy")] = _Header.read(file)
    # What we can't read is a candidate too, or the ids beside it would be taken as one row.
    shapes = {
        name: header.shape[:1] if header.dtype.hasobject else header.shape
        for name, header in headers.items()
        if header.dtype.kind in "fiubcVO"
    }
    key, shape = choose_array(path, "array", shapes, request)
    member, header = archive.getinfo(f"{key}.npy"), headers[key]
    if header.dtype.hasobject:
        raise InputError(f"{key} in {path} holds Python objects. Save it as one array of numbers.")
    if header.size + math.prod(header.shape) * header.dtype.itemsize != member.file_size:
        raise ValueError(f"the shape of {key}, {header.shape}, doesn't fit its size")
    with archive.open(member) as file:
        chunks = iter(lambda: file.read(1 << 20), b"")
        if member.compress_type == zipfile.ZIP_STORED:
            for _ in chunks:  # reading it to its end checks its checksum
                pass
            vectors = header.mapped(path, str(path), shape, _data_offset(path, member))
        else:
            vectors = header.mapped(Spool(chunks, path), str(path), shape, 0)
    vectors.key = request.key
    return vectors


def _column(path: Path, name: str) -> Iterator[Array]:
    with reading(path, "a .npz file", *NUMPY_FAULTS), np.load(path) as arrays:
        yield np.asarray(arrays[find_name(path, "array", name, arrays.files)])


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow its 30-byte local header, its name and its extra field."""
    lengths = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
    return member.header_offset + 30 + int(lengths.sum())
