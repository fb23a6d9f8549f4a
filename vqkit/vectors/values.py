"""Values that go with the rows, one each: weights, ids and class labels."""

import os
from collections.abc import Iterator, Set, ValuesView
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.errors import InputError, reading
from vqkit.vectors.base import Vectors
from vqkit.vectors.numpy_files import NUMPY_FAULTS


def is_values_file(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and given.lower().endswith((".npy", ".txt"))
    )


def side_columns(*given: Any) -> list[str]:
    """Those of some ids, weights or labels that are given as the name of a column."""
    return [name for name in given if isinstance(name, str) and not is_values_file(name)]


def read_values(path: Path) -> Array:
    """A .npy file's array, or the lines of a text file that aren't empty."""
    if path.suffix.lower() == ".npy":
        with reading(path, "a .npy file of numbers or text", *NUMPY_FAULTS):
            return np.array(np.load(path, mmap_mode="r"))
    with reading(path, "UTF-8 text", UnicodeDecodeError):
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    return integers_if_plain(np.array([line.strip() for line in lines if line.strip()], object))


def integers_if_plain(texts: Array) -> Array:
    """The texts as int64, if each is just how that number is written. "007" stays text."""
    try:
        numbers = texts.astype(np.int64)
    except (ValueError, OverflowError):
        return texts
    return numbers if (numbers.astype(np.dtypes.StringDType()) == texts).all() else texts


def row_values(vectors: Vectors, given: Any, what: str) -> Array:
    """One value for each row, from an array, a file, or the name of a column of the data."""
    if is_values_file(given):
        values = read_values(Path(given).expanduser())
    elif isinstance(given, str):
        values = vectors.column(given)
    else:
        values = as_values(given)
    if values.shape not in ((len(vectors),), (len(vectors), 1)):
        found = f"{len(values):,} {what}" if values.ndim == 1 else f"{what} of shape {values.shape}"
        raise InputError(f"{vectors.name} has {len(vectors):,} rows, but there are {found}")
    return values.ravel()


def reading_bytes(vectors: Vectors, given: Any) -> int:
    """About the memory that `row_values` takes at its peak, judged by the first few values."""
    if is_values_file(given):
        path = Path(given).expanduser()
        size = path.stat().st_size if path.is_file() else 0
        return 2 * size if path.suffix.lower() == ".npy" else text_bytes(len(vectors), size)
    first = vectors.first_values(given).ravel() if isinstance(given, str) else np.empty(0)
    if first.dtype != object or len(first) == 0:
        return 16 * len(vectors)
    return text_bytes(len(vectors), len(vectors) * np.mean([len(str(item)) for item in first]))


def text_bytes(count: int, characters: float) -> int:
    """The memory for values as Python's strings, with a set of them and a copy of their text."""
    return int(160 * count + 4 * characters)


def as_values(given: Any) -> Array:
    """An array in which a list's items keep their types. NumPy would turn [1, "a"] into text."""
    if isinstance(given, list | tuple | Set | Iterator | ValuesView):
        given = list(given)
        if not all(isinstance(item, int | float | np.number) for item in given):
            return np.array(given, object)
    return np.asarray(given)
