"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from vqkit.errors import NUMPY_FAULTS, InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.vectors.mapped import MappedVectors, Spool
from vqkit.vectors.request import Request, find_name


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

    def layout(self, name: str, start: int) -> dict[str, Any]:
        if len(self.shape) != 2 or min(self.shape) < 0:
            raise InputError(f"{name} must hold rows by columns, but its shape is {self.shape}")
        item = self.dtype.itemsize
        strides = (item, item * self.shape[0]) if self.fortran_order else None
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "offset": start + self.size,
            "strides": strides,
        }


class NpyVectors(MappedVectors):
    def __init__(self, path: Path, request: Request) -> None:
        with reading(path, "a .npy file", *NUMPY_FAULTS), path.open("rb") as file:
            header = _Header.read(file)
        super().__init__(path, **header.layout(str(path), 0))
        self.require_no_more()


class NpzVectors(MappedVectors):
    """One array of an archive. Its checksum is checked when it is opened."""

    def __init__(self, path: Path, request: Request) -> None:
        self._archive = path.absolute()
        with reading(path, "a .npz file", *NUMPY_FAULTS), zipfile.ZipFile(path) as archive:
            headers = {}
            for name in archive.namelist():
                with archive.open(name) as file:
                    if name.endswith(".npy"):
                        headers[name.removesuffix(".npy")] = _Header.read(file)
            tables = [n for n, h in headers.items() if len(h.shape) == 2 and h.dtype.kind in "fiub"]
            key = request.choose(
                path, "array", (n for n in tables if n not in request.side_columns)
            )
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
                    self._spool, self.portable = Spool(chunks, path), False
                    holder, start = self._spool.path, 0
        super().__init__(holder, name=str(path), **header.layout(str(path), start))

    def files(self) -> list[Path]:
        return [self._archive]

    def column_parts(self, name: str) -> Iterator[Array]:
        with reading(self._archive, "a .npz file", *NUMPY_FAULTS), np.load(self._archive) as arrays:
            yield np.asarray(arrays[find_name(self._archive, "array", name, arrays.files)])


def _data_offset(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow its 30-byte local header, its name and its extra field."""
    lengths = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26)
    return member.header_offset + 30 + int(lengths.sum())
