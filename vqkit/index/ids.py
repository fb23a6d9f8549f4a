"""Users' ids: integers, which faiss stores, or strings, which are numbered for it."""

from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array

_LARGEST = 2**63 - 2


def checked_ids(values: Array, unique: bool = True) -> Array:
    """The ids as int64, or as objects that are all str."""
    if values.ndim != 1:
        raise InputError(f"ids must be a flat list, but their shape is {values.shape}")
    if values.dtype.kind in "OUST":
        items = values.tolist()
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
        return np.array(items, object)
    for row, item in enumerate(items):
        if not isinstance(item, int | np.integer) or not 0 <= item <= _LARGEST:
            raise InputError(
                "ids must be all strings or all integers from 0 to 2^63 - 2, but"
                f" that of row {row} is {item!r}"
            )
    return np.array(items, np.int64)


def _from_numbers(values: Array) -> Array:
    if values.dtype.kind not in "iuf":
        raise InputError(f"ids must be integers or strings, not {values.dtype}")
    bad = (values < 0) | (values > _LARGEST) if values.dtype.kind != "f" else None
    if bad is None:  # a float this large may already have been rounded
        bad = ~(
            (values >= 0)
            & (values < 2.0 ** (np.finfo(values.dtype).nmant + 1))
            & (values == np.floor(values))
        )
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


def numbers_of(names: Array, ids: Array) -> Array:
    """Where each id is among the names, or -1. Integers are taken as their text."""
    wanted = {str(value): -1 for value in ids.tolist()}
    for number, name in enumerate(names.tolist()):
        if name in wanted:
            wanted[name] = number
    return np.array([wanted[str(value)] for value in ids.tolist()], np.int64)
