"""From whatever the caller gives to `Vectors`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from vqkit.errors import InputError, reading, unknown, whole_number
from vqkit.runtime.output import PathLike
from vqkit.runtime.processor import available_threads
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.file_kinds import is_readable as is_readable, open_file
from vqkit.vectors.folders import find_files, split_for
from vqkit.vectors.held import held_vectors
from vqkit.vectors.held_tables import with_names
from vqkit.vectors.request import HasColumns, Request, Role
from vqkit.vectors.shards import join_shards
from vqkit.vectors.streams import is_stream, spool_stream, stream_batches
from vqkit.vectors.tables.reader import table_vectors
from vqkit.vectors.views import with_key

Data = ArrayLike | Vectors | PathLike | Sequence[PathLike] | Iterable[Any]
"""An array, a tensor or a table; a path, a glob or a list of paths; batches; or `Vectors`."""

_MOST_PARSING_THREADS = 8  # each holds about 10 MB, which a memory limit's reserve must cover


def open_vectors(
    data: Data,
    key: str | None = None,
    *,
    role: Role = "base",
    side_columns: Sequence[str] = (),
    like: HasColumns | None = None,
    threads: int | None = None,
) -> Vectors:
    """Open files for lazy reading, or wrap data that is in memory.

    Args:
        data: An array, a tensor, a table or a dataset; a file, a folder, a glob or a list of
            files; or an iterator of batches, which is written to a temporary file.
        key: The split, dataset, array or columns to read, where the input has several.
        role: The part of a benchmark set to take: "base", "query" or "groundtruth".
        side_columns: A table's columns of ids or labels, which are then not features.
        like: The codebook or index that the rows are for. A table's columns are matched to its
            own by name, and a flat array is taken as one row.
        threads: The number of threads that parse text. By default all cores are used.

    Returns:
        The rows, of shape (rows, columns). Slicing them reads just that slice.
    """
    if key is None:  # small calls feel every step
        if type(data) is np.ndarray and data.dtype.kind == "f" and data.ndim == 2:
            return ArrayVectors(data)
        if isinstance(data, Vectors) and not data.feature_names:
            return data
    request = _request(key, role, side_columns, like, threads)
    if data is None or isinstance(data, io.IOBase):
        raise InputError(f"the data must be rows, or the name of a file, not {data!r}")
    return _open(data, request)


def open_stream(
    data: Iterable[Any], key: str | None = None, like: HasColumns | None = None
) -> Iterator[Vectors]:
    """A stream's batches, to be read once. Each is valid only until the next is asked for."""
    return stream_batches(data, _request(key, "base", (), like, 1), _open)


def _request(
    key: Any, role: Role, side_columns: Sequence[str], like: HasColumns | None, threads: int | None
) -> Request:
    if not isinstance(key, str | None):
        raise InputError(f'key must be text, such as "embedding" or "a,b,c", not {key!r}')
    if role not in get_args(Role):
        raise unknown("role", str(role), get_args(Role))
    if not (like is None or hasattr(like, "columns")):
        raise InputError(f"like must be a codebook or an index, not {like!r}")
    threads = available_threads() if threads is None else whole_number("threads", threads)
    return Request(
        key,
        role,
        (side_columns,) if isinstance(side_columns, str) else tuple(side_columns),
        like=like,
        flat_is_row=like is not None or role == "query",
        threads=min(threads, _MOST_PARSING_THREADS),
    )


def _open(data: Any, request: Request) -> Vectors:
    named = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(named, list | tuple) and named and isinstance(named[0], str | os.PathLike):
        vectors = _open_paths(named, request)
    elif is_stream(data):
        vectors = spool_stream(stream_batches(data, request, _open), request)
    elif isinstance(data, Mapping) and set(map(_is_dataset, data.values())) == {True}:
        vectors = _open_split(data, request)
    else:
        vectors = held_vectors(with_names(data, request), request)
    if vectors is not data:
        vectors.key = request.key or vectors.key
    return vectors


def _open_paths(names: Sequence[Any], request: Request) -> Vectors:
    files: list[tuple[Path, str | None]] = []
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise InputError(f"a list of files can't also hold a {type(name).__name__}")
        with reading(name, "readable"):
            paths, narrowed = find_files(name, request)
        files += [(path, narrowed.key) for path in paths]

    def open_part(number: int, request: Request) -> Vectors:
        path, key = files[number]
        opened = open_file(path, request := replace(request, key=key))
        if isinstance(opened, Vectors):
            return with_key(opened, request)
        return table_vectors(opened, request)

    name = str(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")
    return join_shards(len(files), open_part, request, name)


def _is_dataset(value: Any) -> bool:
    return hasattr(value, "column_names")


def _open_split(splits: Mapping[Any, Any], request: Request) -> Vectors:
    """One of the datasets in a mapping such as Hugging Face's `DatasetDict`."""
    first, _, rest = (request.key or "").partition("/")
    if first in splits:
        name, request = first, replace(request, key=rest or None)
    else:
        name = split_for("the data", splits.keys(), request.role)
    return _open(splits[name], request)
