"""Rows that come once, in batches, such as a model's output."""

import itertools
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from typing import Any

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.vectors.base import Selection, Vectors, join_values
from vqkit.vectors.mapped import spool_rows
from vqkit.vectors.request import Request, find_name
from vqkit.vectors.tensors import as_array, is_tensor

STREAM_NAME = "the stream"
_GATHERED_ROWS = 1024  # single rows are opened this many at a time
_READ_IN_PLACE = ("__array__", "__dlpack__", "__arrow_c_stream__", "columns", "toarray")


def is_stream(data: Any) -> bool:
    """Whether the rows can only be had by iterating, as from a generator or a DataLoader."""
    if isinstance(data, Iterator):
        return True
    if isinstance(data, Sequence | Mapping | Set | os.PathLike) or not isinstance(data, Iterable):
        return False
    form = getattr(data, "format", None)  # a Hugging Face dataset's
    is_table = isinstance(form, dict) and form.get("type") != "custom"
    return not is_table and not any(hasattr(type(data), name) for name in _READ_IN_PLACE)


def stream_batches(
    data: Iterable[Any], request: Request, open_batch: Callable[[Any, Request], Vectors]
) -> Iterator[Vectors]:
    """The stream's batches that have rows, all of one width. Each is valid until the next."""
    first, rows = None, 0
    for batch in _gathered(data):
        try:
            vectors = open_batch(batch, request)
            if not len(vectors):
                continue
            first = first or vectors
            vectors.require_dim(first.dim, "the first batch")
        except InputError as error:
            raise InputError(f"{STREAM_NAME}, from row {rows}: {error}") from error
        request = request.after(first.feature_names)
        yield _Batch(vectors, rows)
        rows += len(vectors)
    if first is None:
        raise InputError(f"{STREAM_NAME} has no rows. An iterator can be read only once.")


def _gathered(items: Iterable[Any]) -> Iterator[Any]:
    """The items as batches. Those that are single rows are gathered into lists."""
    rows: list[Any] = []
    for item in items:
        if isinstance(item, list | tuple) and not item:
            continue
        if isinstance(item, list | tuple) and _are_parts(item):
            item = item[0] if len(item) == 1 else {str(n): p for n, p in enumerate(item, 1)}
        if is_row := _is_one_row(item):
            is_record = isinstance(item, Mapping)
            rows.append({k: _kept(v) for k, v in item.items()} if is_record else _kept(item))
        if rows and (not is_row or len(rows) == _GATHERED_ROWS):
            yield rows
            rows = []
        if not is_row:
            yield item
    if rows:
        yield rows


def _axes(value: Any) -> int:
    if hasattr(value, "shape"):
        return len(value.shape)
    if isinstance(value, list | tuple):
        return 1 + _axes(value[0]) if value else 1
    return 0 if value is None or isinstance(value, numbers.Number | str | bytes) else 2


def _are_parts(items: Sequence[Any]) -> bool:
    """Whether these are inputs beside labels or ids, as a DataLoader gives, and not rows."""
    axes = set(map(_axes, items[:4]))
    return len(axes) > 1 or (axes == {2} and hasattr(items[0], "shape"))


def _is_one_row(item: Any) -> bool:
    if isinstance(item, Mapping):
        axes = list(map(_axes, item.values()))
        return 0 in axes or axes == [1]
    return _axes(item) == 1 and not hasattr(item, "__arrow_c_stream__")


def _kept(value: Any) -> Any:
    """A copy, since the producer may fill the same memory again."""
    if is_tensor(value) or isinstance(value, np.ndarray):
        return np.array(as_array(value))[()]
    return list(value) if isinstance(value, list) else value


class _Batch(Vectors):
    """A batch that names its rows by their place in the stream."""

    def __init__(self, rows: Vectors, start: int) -> None:
        super().__init__(STREAM_NAME, len(rows), rows.dim, rows.dtype)
        self._rows, self._start, self.feature_names = rows, start, rows.feature_names
        self.read_column = rows.column_parts

    def stored(self, rows: Selection) -> Array:
        return self._rows.gather(rows)

    def locate(self, row: int) -> str:
        return super().locate(self._start + row)


def spool_stream(batches: Iterator[Vectors], request: Request) -> Vectors:
    """A whole stream in a temporary file, for work that reads rows more than once."""
    first = next(batches)
    sides: dict[str, list[Array]] = {name: [] for name in request.side_columns}

    def blocks() -> Iterator[Array]:
        for batch in itertools.chain([first], batches):
            for name, parts in sides.items():
                parts.append(np.array(batch.column(name)))
            yield from map(batch.stored, row_blocks(*batch.shape))

    # Whole numbers in the first batch say nothing of the later ones.
    vectors = spool_rows(blocks(), first.dim, np.result_type(first.dtype, np.float32), STREAM_NAME)
    vectors.feature_names, vectors.read_column = first.feature_names, partial(_kept_column, sides)
    return vectors


def _kept_column(sides: dict[str, list[Array]], name: str) -> list[Array]:
    return [join_values(sides[find_name(STREAM_NAME, "kept column", name, sides)])]
