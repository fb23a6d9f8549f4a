"""HDF5 files: those of ann-benchmarks, and any other with a table of numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
def open_hdf5(path: Path, what: str = "an HDF5 file", **options: Any) -> Iterator[Any]:
    faults = ValueError, KeyError, RuntimeError, TypeError
    with reading(path, what, *faults), h5py.File(path, "r", **options) as file:
        yield file


def _datasets(file: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    file.visititems(found.__setitem__)
    return {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}


def _has_numbers(dataset: Any) -> bool:
    """Also in a form that is then refused, so that the ids beside it aren't read in its place."""
    return getattr(h5py.check_vlen_dtype(dataset.dtype) or dataset.dtype, "kind", "S") in "fiubcV"


def open_dataset(path: Path, request: Request) -> Vectors:
    """One dataset of a file. The others serve as columns."""
    with open_hdf5(path) as file:
        if request.key is None and str(file.attrs.get("format")) == CODEBOOK_FORMAT:
            raise InputError(f"{path} is a codebook. For its centers, give the key coarse/centers.")
        datasets = _datasets(file)
        shapes = {n: d.shape or () for n, d in datasets.items() if _has_numbers(d)}
        name, shape = choose_array(path, "dataset", shapes, request)
        vectors = _rows(path, datasets[name], shape)
        if (named := file.attrs.get("distance")) is not None:
            named = (named.decode() if isinstance(named, bytes) else str(named)).lower()
            vectors.distance = SYNONYMS.get(named, named)
    vectors.key, vectors.has_distances = request.key, name == "neighbors" and "distances" in shapes
    vectors.paths, vectors.read_column = [path.absolute()], partial(_column, path.absolute())
    return vectors


def _rows(path: Path, dataset: Any, shape: tuple[int, int]) -> Vectors:
    """h5py reads on one thread at a time, so rows that lie plainly in the file are mapped."""
    is_native = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    # A dataset that was never written has no bytes, though it may claim an offset.
    is_whole = not dataset.external and dataset.id.get_storage_size() == dataset.nbytes
    if is_native and is_whole and (offset := dataset.id.get_offset()) is not None:
        return MappedVectors(path, shape, dataset.dtype, offset)
    if dataset.shape == shape:
        return _DecodedRows(path, dataset)
    # Its rows aren't along its first axis, so it is unpacked along the first that is long.
    lead = (0,) * next((axis for axis, n in enumerate(dataset.shape) if n != 1), 0)
    length = dataset.shape[len(lead)]
    parts = spans(length, max(1, (1 << 20) * length // max(1, dataset.size)))
    blocks = (dataset[(*lead, part)] for part in parts)
    return spool_rows(blocks, shape[1], dataset.dtype, str(path))


def _column(path: Path, name: str) -> Iterator[Array]:
    with open_hdf5(path) as file:
        dataset = file[find_name(path, "dataset", name, _datasets(file))]
        values = dataset.asstr() if h5py.check_string_dtype(dataset.dtype) else dataset
        for part in spans(len(dataset), COLUMN_PART) if dataset.ndim else [()]:
            yield np.asarray(values[part])


class _DecodedRows(Vectors):
    portable = has_costly_reads = True

    def __init__(self, path: Path, dataset: Any) -> None:
        super().__init__(str(path), len(dataset), dataset.shape[1], dataset.dtype)
        self._path, self._dataset = path.absolute(), dataset.name
        self.grain = (dataset.chunks or (1024,))[0]

    def stored(self, rows: Selection) -> Array:
        with open_hdf5(self._path) as file:
            dataset = file[self._dataset]
            if isinstance(rows, slice):
                return np.asarray(dataset[rows])
            grain, out = self.grain or 1, np.empty((len(rows), self.dim), self.dtype)
            for window in spans(len(self), grain * max(1, (1 << 16) // (grain * self.dim))):
                first, last = np.searchsorted(rows, [window.start, window.stop])
                if last > first:
                    ids = rows[first:last]
                    out[first:last] = dataset[ids[0] : ids[-1] + 1][ids - ids[0]]
            return out

    def _store(self, rows: slice, out: Array) -> bool:
        with open_hdf5(self._path, rdcc_nbytes=0) as file:  # no chunk is read twice
            file[self._dataset].read_direct(out, rows)
        return True
