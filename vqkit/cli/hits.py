"""Writing search results, and judging them."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.errors import InputError, optional_module
from vqkit.index.index import Index, names_of_rows
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, check_output, replacing, spreadsheet_text
from vqkit.vectors.formats.texmex import write_texmex
from vqkit.vectors.id_files import read_neighbors

_SUFFIXES = (".npy", ".ivecs", ".npz", ".csv", ".tsv", ".parquet")


def check_hits_path(path: PathLike, inputs: Iterable[PathLike], names_queries: bool) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"can't write hits to {path}: its name must end in {', '.join(_SUFFIXES)}")
    if names_queries and suffix in (".npy", ".ivecs"):
        raise InputError(f"{path} has no place for the queries' ids. Write .npz, .csv or .parquet.")
    if suffix == ".parquet":
        optional_module("pyarrow", "tables")
    check_output(path, inputs)


class TrueNeighbors:
    """A file of each query's true neighbors: their ids, or their numbers as rows of the data."""

    def __init__(self, path: str, queries: int, at: int) -> None:
        self._path, self._at = path, at
        self._ids, self._distances = read_neighbors(path)
        if len(self._ids) != queries or self._ids.shape[1] < at:
            raise InputError(
                f"{path} has {self._ids.shape[1]} neighbors for {len(self._ids):,} queries,"
                f" but {at} are needed for {queries:,}"
            )

    def recall(self, index: Index, found: Array) -> float:
        true = self._ids
        if true.dtype == object and not index.has(true[:, 0]).any():
            raise InputError(
                f"{self._path} holds ids such as {true[0, 0]!r}, which the index lacks"
            )
        if found.dtype == object:
            if true.dtype != object:
                true = self._as_strings(index)
            numbers = {name: number for number, name in enumerate(set(true.ravel().tolist()))}
            numbers[-1] = -1
            true, found = (
                np.array([[numbers.get(name, -1) for name in line] for line in ids.tolist()])
                for ids in (true, found)
            )
        return Truth.of(true, self._distances, self._at).recall(found)

    def _as_strings(self, index: Index) -> Array:
        """Integers are the text of ids if most of them are so, and else numbers of rows."""
        true = self._ids.astype(np.int64).clip(-1)
        if index.has(true[true >= 0]).mean() > 0.5:
            return true.astype(str).astype(object)
        return names_of_rows(index, true, self._path)


def plain_values(values: Array) -> list[Any]:
    """For JSON or a table: numbers as they are, and anything else, such as a date, as text."""
    return [v if isinstance(v, int | float) else str(v) for v in values.tolist()]


def write_table(
    file: IO[str], values: Array, ids: Array, queries: Array | None, delimiter: str
) -> None:
    """A line for each hit that was found."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(["query", "rank", "id", "value"])
    names = range(len(ids)) if queries is None else map(spreadsheet_text, plain_values(queries))
    for query, line, line_values in zip(names, ids, values, strict=True):
        found = enumerate(zip(line.tolist(), line_values, strict=True), 1)
        writer.writerows(
            (query, rank, spreadsheet_text(hit), value) for rank, (hit, value) in found if hit != -1
        )


def write_hits(path: PathLike, values: Array, ids: Array, queries: Array | None) -> None:
    suffix, plain = Path(path).suffix.lower(), ids.astype(str) if ids.dtype == object else ids
    with replacing(path) as temporary:
        if suffix in (".csv", ".tsv"):
            with temporary.open("w", encoding="utf-8", newline="") as text:
                write_table(text, values, ids, queries, "," if suffix == ".csv" else "\t")
            return
        with temporary.open("wb") as file:
            if suffix == ".npy":
                np.save(file, plain)
            elif suffix == ".npz":
                named: dict[str, Any] = (
                    {} if queries is None else {"queries": plain_values(queries)}
                )
                np.savez(file, ids=plain, values=values, **named)
            elif suffix == ".ivecs":
                if ids.dtype == object:
                    raise InputError(".ivecs needs integer ids, but this index has strings")
                if ids.max(initial=0) >= 2**31:
                    raise InputError(f"the id {ids.max()} doesn't fit in .ivecs. Write .npy.")
                write_texmex(file, ids.astype(np.int32))
            else:
                query, place = np.nonzero(ids != -1)
                columns = {
                    "query": query if queries is None else queries[query],
                    "rank": place + 1,
                    "id": ids[query, place],
                    "value": values[query, place],
                }
                table = optional_module("pyarrow", "tables").table(columns)
                optional_module("pyarrow.parquet", "tables").write_table(table, file)
