"""Data that the caller holds: arrays, lists of rows and data frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.request import Request
from vqkit.vectors.tables import choose_features, find_column, row_numbers

_FRAME = Path("the data frame")


def as_array(data: Any, name: str = "the data") -> Array:
    if hasattr(data, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass it as a dense one: data.toarray()")
    if np.ma.is_masked(data):
        raise InputError(f"{name} has masked values. Fill them in, or drop their rows.")
    try:
        array = np.asarray(data)
        if array.dtype == object and array.ndim:  # rows as lists, or numbers as objects
            array = np.array(array.tolist(), np.float64)
        elif array.dtype.kind == "V" and array.dtype.names is None:  # such as bfloat16
            array = array.astype(np.float32)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} isn't rows of numbers, all of one length: {error}") from error
    return array


class FrameVectors(ArrayVectors):
    """A pandas or Polars frame, or an Arrow table."""

    def __init__(self, frame: Any, request: Request) -> None:
        labels = getattr(frame, "column_names", None) or list(frame.columns)
        self._columns = {str(label): np.asarray(frame[label]) for label in labels}
        lists = [
            name
            for name, values in self._columns.items()
            if values.ndim == 2 or (len(values) and isinstance(values[0], list | np.ndarray))
        ]
        if lists:
            array = as_array(self._columns[request.choose(_FRAME, "column", lists)])
        else:
            numeric = [
                name for name, values in self._columns.items() if values.dtype.kind in "fiub"
            ]
            whole = {
                n: self._columns[n][:200] for n in numeric if self._columns[n].dtype.kind != "f"
            }
            numbering = row_numbers(whole, numeric)
            names = choose_features(_FRAME, request, list(self._columns), numeric, (), numbering)
            array = np.array([self._columns[name] for name in names]).T
        super().__init__(array, str(_FRAME))

    def column_parts(self, name: str) -> Iterator[Array]:
        yield self._columns[find_column(_FRAME, name, list(self._columns))]


def held_vectors(data: Any, request: Request) -> Vectors:
    return FrameVectors(data, request) if hasattr(data, "columns") else ArrayVectors(as_array(data))
