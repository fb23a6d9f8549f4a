"""HDF5 files: the ann-benchmarks layout, or any other with a table of numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vqkit.errors import SYNONYMS, InputError, reading
from vqkit.runtime.arrays import Array, spans
from vqkit.vectors.axes import choose_array
from vqkit.vectors.base import COLUMN_PART, Selection, Vectors
from vqkit.vectors.mapped import MappedVectors, spool_rows
from vqkit.vectors.request import Request, find_name

CODEBOOK_FORMAT = "vqkit-codebook"


@contextmanager
def open_hdf5(path: Path, what: str = "an HDF5 file") -> Iterator[Any]:
    faults = ValueError, KeyError, RuntimeError, TypeError
    with reading(path, what, *faults), h5py.File(path, "r") as file:
        yield file


def _datasets(file: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def _has_numbers(dataset: Any) -> bool:
    """Also in a form that is then refused, so that the ids beside it aren't read in its place."""
    return getattr(h5py.check_vlen_dtype(dataset.dtype) or dataset.dtype, "kind", "S") in "fiubc"


class Hdf5Vectors(Vectors):
    portable = True

    def __init__(self, path: Path, request: Request) -> None:
        self._path = path.absolute()
        with open_hdf5(path) as file:
            if request.key is None and str(file.attrs.get("format")) == CODEBOOK_FORMAT:
                raise InputError(
                    f"{path} is a codebook. For its centers, give the key coarse/centers."
                )
            datasets = _datasets(file)
            self.dataset_names = list(datasets)
            shapes = {n: d.shape or () for n, d in datasets.items() if _has_numbers(d)}
            self._key, shape = choose_array(path, "dataset", shapes, request)
            dataset, self.key = datasets[self._key], request.key
            super().__init__(str(path), *shape, dataset.dtype)
            self.has_distances = self._key == "neighbors" and "distances" in datasets
            named = file.attrs.get("distance")
            if named is not None:
                named = (named.decode() if isinstance(named, bytes) else str(named)).lower()
                self.distance = SYNONYMS.get(named, named)
            self._mapped = self._mapping(dataset)
            self.grain = None if self._mapped is not None else (dataset.chunks or (1024,))[0]

    def _mapping(self, dataset: Any) -> MappedVectors | None:
        """h5py reads on one thread at a time, so rows that lie plainly in the file are mapped."""
        is_native = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        # A dataset that was never written has no bytes, though it may claim an offset.
        is_whole = not dataset.external and dataset.id.get_storage_size() == dataset.nbytes
        if is_native and is_whole and (offset := dataset.id.get_offset()) is not None:
            return MappedVectors(Path(self.name), self.shape, dataset.dtype, offset)
        if dataset.shape == self.shape:
            return None
        # Its rows aren't along its first axis, so it is unpacked along the first that is long.
        lead = (0,) * next((axis for axis, n in enumerate(dataset.shape) if n != 1), 0)
        length = dataset.shape[len(lead)]
        parts = spans(length, max(1, (1 << 20) * length // max(1, dataset.size)))
        blocks = (dataset[(*lead, part)] for part in parts)
        self.portable = False
        return spool_rows(blocks, self.dim, self.dtype, self.name)

    def stored(self, rows: Selection) -> Array:
        if self._mapped is not None:
            return self._mapped.stored(rows)
        with open_hdf5(self._path) as file:
            dataset = file[self._key]
            if isinstance(rows, slice):
                return np.asarray(dataset[rows])
            grain, out = self.grain or 1, np.empty((len(rows), self.dim), self.dtype)
            for window in spans(len(self), grain * max(1, (1 << 16) // (grain * self.dim))):
                first, last = np.searchsorted(rows, [window.start, window.stop])
                if last > first:
                    ids = rows[first:last]
                    out[first:last] = dataset[ids[0] : ids[-1] + 1][ids - ids[0]]
            return out

    def column_parts(self, name: str) -> Iterator[Array]:
        with open_hdf5(self._path) as file:
            dataset = file[find_name(self._path, "dataset", name, self.dataset_names)]
            values = dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset
            for part in spans(len(dataset), COLUMN_PART) if dataset.ndim else [()]:
                yield np.asarray(values[part])

    def files(self) -> list[Path]:
        return [self._path]

    def prefetch(self, rows: slice) -> None:
        if self._mapped is not None:
            self._mapped.prefetch(rows)
