"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import warnings
import zipfile
from collections.abc import Iterator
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

    def layout(self, name: str, shape: tuple[int, int], start: int) -> dict[str, Any]:
        """MappedVectors's arguments, for the array as rows of this shape."""
        if self.fortran_order and sum(length > 1 for length in self.shape) > 2:
            raise InputError(f"{name} is in Fortran order. Save it as rows by columns.")
        item = self.dtype.itemsize
        strides = (item, item * shape[0]) if self.fortran_order else None
        offset = start + self.size
        return {"shape": shape, "dtype": self.dtype, "offset": offset, "strides": strides}


class NpyVectors(MappedVectors):
    def __init__(self, path: Path, request: Request) -> None:
        with reading(path, "a .npy file", *NUMPY_FAULTS), path.open("rb") as file:
            header = _Header.read(file)
        rest, width = split_width(request.key)
        shape = rows_by_columns(path, header.shape, width)
        super().__init__(path, **header.layout(str(path), shape, 0))
        self.key = request.key if rest is None else None
        self.require_no_more()


class _Archived(Vectors):
    """Rows of an archive, whose other arrays are their columns."""

    _archive: Path

    def files(self) -> list[Path]:
        return [self._archive]

    def column_parts(self, name: str) -> Iterator[Array]:
        with reading(self._archive, "a .npz file", *NUMPY_FAULTS), np.load(self._archive) as arrays:
            yield np.asarray(arrays[find_name(self._archive, "array", name, arrays.files)])


class SparseNpzVectors(_Archived, MatrixVectors):
    """The matrix that `scipy.sparse.save_npz` wrote. It is read whole."""

    def __init__(self, path: Path) -> None:
        self._archive, load = path.absolute(), optional_module("scipy.sparse", "sklearn").load_npz
        faults = KeyError, TypeError, AttributeError, NotImplementedError, *NUMPY_FAULTS
        with reading(path, "a sparse matrix", *faults):
            super().__init__(load(path), str(path))


class NpzVectors(_Archived, MappedVectors):
    """One array of an archive. Its checksum is checked when it is opened."""

    def __init__(self, path: Path, request: Request) -> None:
        self._archive = path.absolute()
        holder: Path | Spool
        with reading(path, "a .npz file", *NUMPY_FAULTS), zipfile.ZipFile(path) as archive:
            headers = {}
            for name in archive.namelist():
                with archive.open(name) as file:
                    if name.endswith(".npy"):
                        headers[name.removesuffix(".npy")] = _Header.read(file)
            shapes = {n: h.shape for n, h in headers.items() if h.dtype.kind in "fiub"}
            key, shape = choose_array(path, "array", shapes, request)
            member, header = archive.getinfo(f"{key}.npy"), headers[key]
            if (
                header.size + np.prod(header.shape, dtype=object) * header.dtype.itemsize
                != member.file_size
            ):
                raise ValueError(f"the shape of {key}, {header.shape}, doesn't fit its size")
            with archive.open(member) as file:
                chunks = iter(lambda: file.read(1 << 22), b"")
                if member.compress_type == zipfile.ZIP_STORED:
                    for _ in chunks:
                        pass
                    holder, start = path, _data_offset(path, member)
                else:
                    holder, start = Spool(chunks, path), 0
        super().__init__(holder, name=str(path), **header.layout(str(path), shape, start))
        self.key = request.key


def open_npz(path: Path, request: Request) -> Vectors:
    """An archive's sparse matrix, if it has one and the key names no other array."""
    with reading(path, "a .npz file", *NUMPY_FAULTS), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    has_matrix = {"data", "format", "shape"} < names or {"data", "indices", "indptr"} <= names
    if has_matrix and request.key not in names - _SPARSE_ARRAYS:
        return SparseNpzVectors(path)
    return NpzVectors(path, request)


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow its 30-byte local header, its name and its extra field."""
    lengths = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
    return member.header_offset + 30 + int(lengths.sum())
