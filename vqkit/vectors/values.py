"""Values that go with the rows, one each: weights, ids and class labels."""

import os
from collections.abc import Iterable, Iterator, Set, ValuesView
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vqkit.errors import NUMPY_FAULTS, InputError, reading
from vqkit.runtime.arrays import Array
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike
from vqkit.vectors.base import Vectors, join_values

RowValues = ArrayLike | Iterable[int | float | str] | PathLike
"""A value for each row, or the name of a column or a file of them."""

_WORKING_BYTES = 40  # for each row: to check ids, to draw by weights, or to score classes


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


def row_values(vectors: Vectors, given: Any, what: str, memory: Memory) -> Array:
    """One value for each row, from an array, a file, or the name of a column of the data."""
    count = len(vectors)

    def require(size: float) -> None:
        memory.require(size + _WORKING_BYTES * count, f"reading {count:,} {what}")

    require(0)
    if is_values_file(given):
        path = Path(given).expanduser()
        size = path.stat().st_size if path.is_file() else 0
        require(2 * size if path.suffix.lower() == ".npy" else text_bytes(count, size))
        values = read_values(path)
    elif isinstance(given, str):
        parts, rows, size = [], 0, 0
        for part in vectors.column_parts(given):
            parts.append(part)
            rows += part.size
            if part.dtype == object:
                size += text_bytes(part.size, sum(map(len, map(str, part.flat))))
            else:
                size += part.nbytes
            require(size * max(1, count / max(rows, 1)))  # as if the rest were like these
        values = join_values(parts)
    else:
        values = as_values(given)
    if values.shape not in ((count,), (count, 1)):
        found = f"{len(values):,} {what}" if values.ndim == 1 else f"{what} of shape {values.shape}"
        raise InputError(f"{vectors.name} has {count:,} rows, but there are {found}")
    return values.ravel()


def class_numbers(values: Array) -> Array:
    """Classes of any type, numbered from 0 in their sorted order."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    numbers = {text: number for number, text in enumerate(sorted(set(map(str, values))))}
    return np.fromiter((numbers[str(value)] for value in values), np.int64, len(values))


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
