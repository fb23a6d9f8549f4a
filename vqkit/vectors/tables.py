"""What tables have in common, whether CSV, Parquet or data frames: which columns are features."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.errors import ColumnWarning, InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.vectors.request import Request, find_name

SIDE_NAME = re.compile(
    r"(?i:|#|no\.?|nr\.?|row|rowid|key|pk|uid|uuid|idx|unnamed: ?\d+|__index_level_\d+__"
    r"|(doc|user|item|product|customer|client|record|sample|image|movie|patient|order|chunk)ids?"
    r"|(.*[ _.-])?(ids?|index|labels?|class|target|category|cluster|species))|.*[a-z](Id|ID|Label)"
)
_RANGE = re.compile(r"\s*(\d+)\s*-\s*(\d+)\s*")


def find_column(source: Path, wanted: str, names: list[str]) -> str:
    """The column with this name or, failing that, with this number, counted from 1."""
    if wanted not in names and wanted.strip().isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    return find_name(source, "column", wanted, names)


def choose_features(
    source: Path,
    request: Request,
    names: list[str],
    numeric: list[str],
    blank: Collection[str] = (),
    known_ids: Collection[str] = (),
) -> list[str]:
    """The key's columns, or else the numeric ones that aren't ids, or named like ids or labels."""
    if request.key is not None:
        chosen = []
        for part in [request.key] if request.key in names else request.key.split(","):
            span = _RANGE.fullmatch(part)
            is_range = span and int(span[1]) <= int(span[2])
            wanted = (
                map(str, range(int(span[1]), int(span[2]) + 1)) if span and is_range else [part]
            )
            chosen += [find_column(source, name, names) for name in wanted]
        if text := [name for name in chosen if name not in numeric]:
            raise InputError(f"the column {text[0]!r} of {source} doesn't hold numbers")
        return chosen
    asked = {find_column(source, name, names) for name in request.side_columns}
    sides = {*asked, *known_ids}
    chosen = [n for n in numeric if n not in sides and not SIDE_NAME.fullmatch(n.strip())]
    if not chosen:
        raise InputError(f"{source} has no columns of features. It has: {', '.join(names)}.")
    expected = {*chosen, *asked, *blank}
    if left_out := [name for name in names if name not in expected]:
        warnings.warn(
            f"{source}: left out as text, ids or labels: {', '.join(map(repr, left_out))}."
            " To choose the features yourself, list them in key= (--key).",
            ColumnWarning,
            stacklevel=2,
        )
    return chosen


def counts_up(values: Any) -> bool:
    return len(values) > 4 and bool((np.diff(values) == 1).all())


def row_numbers(whole: Mapping[str, Any], numeric: list[str]) -> list[str]:
    """The columns that count up beside columns of decimals. `whole` has the first values of those
    with whole numbers."""
    return [name for name in whole if counts_up(whole[name]) and len(whole) < len(numeric)]


def counted_from(start: int, locate: Callable[[int], str]) -> Callable[[int], str]:
    """`locate` for the rows of a batch that starts here."""
    return lambda row: locate(start + row)


def is_number_list(kind: Any) -> bool:
    types = optional_module("pyarrow", "tables").types
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return bool(
        listed and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type))
    )


def lists_as_rows(column: Any, dim: int, locate: Callable[[int], str]) -> Array:
    """An Arrow array of lists as a table. Every list must be there, whole, with `dim` values."""
    column = getattr(column, "storage", column)  # a tensor is stored as a list
    _require_present(column, lambda row: f"{locate(row)} has no vector")
    widths = column.value_lengths().to_numpy()
    if (widths != dim).any():
        row = int((widths != dim).argmax())
        raise InputError(f"{locate(row)} has {widths[row]} values, but the first row has {dim}")
    values = column.flatten()
    _require_present(values, lambda at: f"{locate(at // dim)}: column {at % dim} is missing")
    return np.asarray(values.to_numpy().reshape(-1, dim))


def arrow_values(column: Any, name: str, locate: Callable[[int], str]) -> Array:
    """An Arrow column of ids or labels, none of which may be missing."""
    _require_present(column, lambda row: f"{locate(row)} has no value in the column {name!r}")
    return np.asarray(column)


def _require_present(values: Any, message: Callable[[int], str]) -> None:
    if values.null_count:
        raise InputError(message(int(np.asarray(values.is_null()).argmax())))
