"""Users' ids: integers, which faiss stores, or strings, which are numbered for it."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.memory import Memory
from vqkit.vectors.base import Vectors
from vqkit.vectors.id_files import read_ids
from vqkit.vectors.values import as_values, row_values

LARGEST_ID = 2**63 - 2


def listed_ids(given: Any) -> Array:
    """From one id, several, or the Path of a file of them. A string is always an id."""
    if isinstance(given, os.PathLike):
        values = read_ids(given)
    elif isinstance(given, str | bytes):
        values = np.array([given], object)
    elif isinstance(given, np.ndarray) or np.isscalar(given):
        values = np.atleast_1d(given)
    elif isinstance(given, Iterable) and not hasattr(given, "__array__"):
        items = list(given)
        is_text = items and isinstance(items[0], str)
        values = np.fromiter(items, object, len(items)) if is_text else as_values(items)
    else:
        values = as_values(given)
    return checked_ids(values, unique=False) if values.size else np.empty(0, np.int64)


def ids_of_rows(data: Any, vectors: Vectors, ids: Any, memory: Memory) -> Array:
    """An id for each row of `data`, which is open as `vectors`. A flat row takes a bare id."""
    shape = (len(data),) if isinstance(data, list | tuple) else getattr(data, "shape", None)
    is_flat_row = len(vectors) == 1 and shape == (vectors.dim,)
    if isinstance(ids, int | np.integer) or (is_flat_row and isinstance(ids, str)):
        ids = [ids]
    return checked_ids(row_values(vectors, ids, "ids", memory))


def checked_ids(values: Array, unique: bool = True) -> Array:
    """The ids as int64, or as objects that are all str."""
    if values.ndim != 1:
        raise InputError(f"ids must be a flat list, but their shape is {values.shape}")
    items = values.tolist() if values.dtype.kind in "OUST" else None
    if items is not None and set(map(type, items)) == {str} and all(items):
        values = values.astype(object, copy=False)
    elif items is not None:
        try:
            values = _from_objects(
                [item.decode() if isinstance(item, bytes) else item for item in items]
            )
        except UnicodeDecodeError as error:
            raise InputError(
                f"the id {error.object!r} isn't UTF-8 text. Give it in hex."
            ) from error
    if values.dtype != object:
        values = _from_numbers(values)
    if unique:
        _refuse_repeats(values)
    return values


def _from_objects(items: list[Any]) -> Array:
    for row, item in enumerate(items):
        if (
            item is None
            or (isinstance(item, float) and np.isnan(item))
            or (isinstance(item, str) and not item)
        ):
            raise InputError(f"the id of row {row} is missing")
    if all(isinstance(item, str) for item in items):
        return np.array(list(map(str, items)), object)
    for row, item in enumerate(items):
        if not isinstance(item, int | np.integer) or not 0 <= item <= LARGEST_ID:
            raise InputError(
                "ids must be all strings or all integers from 0 to 2^63 - 2, but"
                f" that of row {row} is {item!r}"
            )
    return np.array(items, np.int64)


def _from_numbers(values: Array) -> Array:
    if values.dtype.kind not in "iuf":
        raise InputError(f"ids must be integers or strings, not {values.dtype}")
    if values.dtype.kind == "f":  # a larger float may already have been rounded
        is_exact = values < 2.0 ** (np.finfo(values.dtype).nmant + 1)
        bad = ~((values >= 0) & is_exact & (values == np.floor(values)))
    else:
        bad = (values < 0) | (values > LARGEST_ID)
    if bad.any():
        row = int(bad.argmax())
        fault = (
            "is missing"
            if np.isnan(values[row])
            else f"is {values[row]}, not an exact integer from 0 to 2^63 - 2"
        )
        raise InputError(f"the id of row {row} {fault}")
    return values.astype(np.int64)


def _refuse_repeats(ids: Array) -> None:
    distinct = (
        len(set(ids.tolist()))
        if ids.dtype == object
        else 1 + np.count_nonzero(np.diff(np.sort(ids)))
    )
    if distinct < len(ids):
        rows: dict[Any, int] = {}
        for row, value in enumerate(ids.tolist()):
            if rows.setdefault(value, row) != row:
                raise InputError(
                    f"the id {value!r} is repeated: rows {rows[value]} and {row} both have it"
                )
