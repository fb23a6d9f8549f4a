"""Writing rows' labels together with their ids and distances."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from vqkit.cli.tables import (
    BLOCK_LINES,
    TABLE_SUFFIXES,
    Blocks,
    checked_suffix,
    line_blocks,
    write_table,
)
from vqkit.codebook.book import Codebook
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import replacing
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import lengths
from vqkit.vectors.values import row_values

Found = Iterable[tuple[Array, Array]]
"""Blocks of squared distances and labels, each of shape (rows, top)."""

_SUFFIXES = (*TABLE_SUFFIXES, ".npz")


def holds_distances(path: str | None, ids: str | None) -> bool:
    """Whether an output takes ids and distances. A .npy file takes only the labels."""
    suffix = checked_suffix(path or "", (".npy", "", *_SUFFIXES))
    if ids is not None and suffix not in _SUFFIXES:
        raise InputError(f"--ids needs an output that ends in {', '.join(_SUFFIXES)}")
    return suffix in _SUFFIXES


def read_ids(vectors: Vectors, ids: str | None, memory: str | None) -> Array | None:
    return None if ids is None else row_values(vectors, ids, "ids", Memory(memory))


def in_blocks(distances: Array, labels: Array) -> Found:
    return [(distances[rows], labels[rows]) for rows in line_blocks(labels)]


def with_distances(book: Codebook, vectors: Vectors, labels: Array) -> Found:
    """These labels, each with the squared distance to its center, as `Codebook.nearest` has it."""
    view, centers = book.space.for_labels().view(vectors), book.require_centers()
    if view.sparse is not None:
        from vqkit.engine.sparse import labelled_distances  # it loads the compiler

        distances = labelled_distances(view.sparse, centers, labels)
        yield from in_blocks(distances[:, None], np.asarray(labels)[:, None])
        return
    for rows in spans(len(labels), min(BLOCK_LINES, max(1, (1 << 21) // view.dim))):
        gaps = np.subtract(view.read(rows), centers[labels[rows]], dtype=np.float64)
        yield lengths(gaps)[:, None] ** 2, np.asarray(labels[rows])[:, None]


def _columns(found: Found, ids: Array | None) -> Blocks:
    """A table with a line for each row and center."""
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


def write_labels(path: str, found: Found, ids: Array | None) -> None:
    if Path(path).suffix.lower() in TABLE_SUFFIXES:
        write_table(path, _columns(found, ids))
        return
    distances, labels = map(np.concatenate, zip(*found, strict=True))
    named: dict[str, Any] = {}
    if ids is not None:
        named["ids"] = ids.astype(str) if ids.dtype == object else ids
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.savez(file, labels=labels, distances=distances, **named)
