"""Writing rows' labels together with their ids and distances."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.errors import InputError, optional_module
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import replacing, spreadsheet_text
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import lengths
from vqkit.vectors.values import row_values

Found = Iterable[tuple[Array, Array]]
"""Blocks of squared distances and labels, each of shape (rows, top)."""

_SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")
_BLOCK_LINES = 1 << 16


def holds_distances(path: str | None, ids: str | None) -> bool:
    """Whether an output takes ids and distances. A .npy file takes only the labels."""
    suffix = Path(path or "").suffix.lower()
    if suffix not in (*_SUFFIXES, ".npy", ""):
        raise InputError(f"can't write {path}: its name must end in .npy, {', '.join(_SUFFIXES)}")
    if ids is not None and suffix not in _SUFFIXES:
        raise InputError(f"--ids needs an output that ends in {', '.join(_SUFFIXES)}")
    if suffix == ".parquet":
        optional_module("pyarrow", "tables")
    return suffix in _SUFFIXES


def read_ids(vectors: Vectors, ids: str | None, memory: str | None) -> Array | None:
    return None if ids is None else row_values(vectors, ids, "ids", Memory(memory))


def in_blocks(distances: Array, labels: Array) -> Found:
    parts = spans(len(labels), max(1, _BLOCK_LINES // labels.shape[1]))
    return [(distances[rows], labels[rows]) for rows in parts or [slice(0)]]


def with_distances(book: Codebook, vectors: Vectors, labels: Array) -> Found:
    """These labels, each with the squared distance to its center, as `Codebook.nearest` has it."""
    view, centers = book.space.for_labels().view(vectors), book.require_centers()
    if view.sparse is not None:
        from vqkit.engine.sparse import labelled_distances  # it loads the compiler

        distances = labelled_distances(view.sparse, centers, labels)
        yield from in_blocks(distances[:, None], np.asarray(labels)[:, None])
        return
    for rows in spans(len(labels), min(_BLOCK_LINES, max(1, (1 << 21) // view.dim))):
        gaps = np.subtract(view.read(rows), centers[labels[rows]], dtype=np.float64)
        yield lengths(gaps)[:, None] ** 2, np.asarray(labels[rows])[:, None]


def _columns(found: Found, ids: Array | None) -> Iterator[dict[str, Array]]:
    """Blocks of a table with a line for each row and center."""
    start = 0
    for distances, labels in found:
        (count, top), stop = labels.shape, start + len(labels)
        names = np.arange(start, stop) if ids is None else ids[start:stop]
        ranks = {"rank": np.tile(np.arange(1, top + 1), count)} if top > 1 else {}
        yield {
            "id": names.repeat(top),
            **ranks,
            "label": labels.ravel(),
            "distance": distances.ravel(),
        }
        start = stop


def _write_text(file: IO[bytes], blocks: Iterable[dict[str, Array]], delimiter: str) -> None:
    with io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
        for number, columns in enumerate(blocks):
            if number == 0:
                writer.writerow(columns)
            names, *others = (column.tolist() for column in columns.values())
            writer.writerows(zip(map(spreadsheet_text, names), *others, strict=True))


def _write_parquet(file: IO[bytes], blocks: Iterable[dict[str, Array]]) -> None:
    tables = map(optional_module("pyarrow", "tables").table, blocks)
    first = next(tables)
    with optional_module("pyarrow.parquet", "tables").ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_labels(path: str, found: Found, ids: Array | None) -> None:
    suffix = Path(path).suffix.lower()
    with replacing(path) as temporary, temporary.open("wb") as file:
        if suffix == ".npz":
            distances, labels = map(np.concatenate, zip(*found, strict=True))
            named: dict[str, Any] = {}
            if ids is not None:
                named["ids"] = ids.astype(str) if ids.dtype == object else ids
            np.savez(file, labels=labels, distances=distances, **named)
        elif suffix == ".parquet":
            _write_parquet(file, _columns(found, ids))
        else:
            _write_text(file, _columns(found, ids), "," if suffix == ".csv" else "\t")
