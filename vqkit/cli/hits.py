"""Writing search results."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, check_output, replacing
from vqkit.vectors.formats.texmex import write_texmex

_SUFFIXES = (".npy", ".ivecs", ".npz", ".csv", ".tsv", ".parquet")


def check_hits_path(path: PathLike, inputs: Iterable[PathLike]) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"can't write hits to {path}: its name must end in {', '.join(_SUFFIXES)}")
    if suffix == ".parquet":
        optional_module("pyarrow", "tables")
    check_output(path, inputs)


def integer_ids(ids: Array, purpose: str) -> Array:
    if ids.dtype == object:
        raise InputError(f"{purpose} needs integer ids, but this index has strings")
    return ids


def _as_text(value: Any) -> Any:
    """An id that a spreadsheet would run as a formula gets the quote that marks text."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def write_table(file: IO[str], values: Array, ids: Array, delimiter: str) -> None:
    """A line for each hit that was found."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(["query", "rank", "id", "value"])
    for query, (line, line_values) in enumerate(zip(ids, values, strict=True)):
        found = enumerate(zip(line.tolist(), line_values, strict=True), 1)
        writer.writerows(
            (query, rank, _as_text(hit), value) for rank, (hit, value) in found if hit != -1
        )


def write_hits(path: PathLike, values: Array, ids: Array) -> None:
    suffix, plain = Path(path).suffix.lower(), ids.astype(str) if ids.dtype == object else ids
    with replacing(path) as temporary:
        if suffix in (".csv", ".tsv"):
            with temporary.open("w", encoding="utf-8", newline="") as text:
                write_table(text, values, ids, "," if suffix == ".csv" else "\t")
            return
        with temporary.open("wb") as file:
            if suffix == ".npy":
                np.save(file, plain)
            elif suffix == ".npz":
                np.savez(file, ids=plain, values=values)
            elif suffix == ".ivecs":
                if integer_ids(ids, ".ivecs").max(initial=0) >= 2**31:
                    raise InputError(f"the id {ids.max()} doesn't fit in .ivecs. Write .npy.")
                write_texmex(file, ids.astype(np.int32))
            else:
                query, place = np.nonzero(ids != -1)
                columns = {
                    "query": query,
                    "rank": place + 1,
                    "id": ids[query, place],
                    "value": values[query, place],
                }
                table = optional_module("pyarrow", "tables").table(columns)
                optional_module("pyarrow.parquet", "tables").write_table(table, file)
