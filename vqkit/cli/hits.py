"""Writing search results, and judging them."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.cli.tables import (
    TABLE_SUFFIXES,
    Blocks,
    checked_suffix,
    line_blocks,
    write_table,
    write_text,
)
from vqkit.errors import InputError
from vqkit.index.index import Index, names_of_rows
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, check_output, replacing
from vqkit.vectors.formats.texmex import write_texmex
from vqkit.vectors.id_files import read_neighbors


def check_hits_path(path: str, inputs: Iterable[PathLike], names_queries: bool) -> None:
    suffix = checked_suffix(path, (".npy", ".ivecs", ".npz", *TABLE_SUFFIXES))
    if names_queries and suffix in (".npy", ".ivecs"):
        raise InputError(f"{path} has no place for the queries' ids. Write .npz, .csv or .parquet.")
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
    """Numbers as they are, and anything else, such as a date, as text."""
    return [v if isinstance(v, int | float) else str(v) for v in values.tolist()]


def _as_table(values: Array, ids: Array, queries: Array | None, blocks: list[slice]) -> Blocks:
    """A line for each hit that was found."""
    for rows in blocks:
        lines, places = np.nonzero(ids[rows] != -1)
        lines += rows.start
        yield {
            "query": lines if queries is None else queries[lines],
            "rank": places + 1,
            "id": ids[lines, places],
            "value": values[lines, places],
        }


def print_hits(values: Array, ids: Array, queries: Array | None) -> None:
    write_text(sys.stdout, _as_table(values, ids, queries, line_blocks(ids)), "\t")


def write_hits(path: str, values: Array, ids: Array, queries: Array | None) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in TABLE_SUFFIXES:
        # Parquet takes its types from the first block, which must not be one without hits.
        blocks = [slice(0, len(ids))] if suffix == ".parquet" else line_blocks(ids)
        write_table(path, _as_table(values, ids, queries, blocks))
        return
    if suffix == ".ivecs" and ids.dtype == object:
        raise InputError(".ivecs needs integer ids, but this index has strings")
    if suffix == ".ivecs" and ids.max(initial=0) >= 2**31:
        raise InputError(f"the id {ids.max()} doesn't fit in .ivecs. Write .npy.")
    plain = ids.astype(str) if ids.dtype == object else ids
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npy":
            np.save(file, plain)
        elif suffix == ".ivecs":
            write_texmex(file, ids.astype(np.int32))
        else:
            named: dict[str, Any] = {} if queries is None else {"queries": plain_values(queries)}
            np.savez(file, ids=plain, values=values, **named)
