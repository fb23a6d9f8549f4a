"""Vectors that are made from other vectors, as lazily."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import Selection, Vectors, shifted
from vqkit.vectors.csr import Csr
from vqkit.vectors.request import Request, key_columns, listed, match_columns


class Subset(Vectors):
    """Some rows of other vectors."""

    def __init__(self, source: Vectors, ids: Selection) -> None:
        count = ids.stop - ids.start if isinstance(ids, slice) else len(ids)
        super().__init__(source.name, count, source.dim, source.dtype)
        self._source, self._ids = source, ids
        self.grain, self.portable = source.grain, source.portable

    def _in_source(self, rows: Selection) -> Selection:
        ids = self._ids
        return shifted(rows, ids.start) if isinstance(ids, slice) else ids[rows]

    def locate(self, row: int) -> str:
        return self._source.locate(int(self._in_source(np.array([row]))[0]))  # type: ignore[index]

    def in_memory(self) -> Array | None:
        held = self._source.in_memory()
        return held[self._ids] if held is not None and isinstance(self._ids, slice) else None

    @cached_property
    def sparse(self) -> Csr | None:
        rows = self._source.sparse
        return None if rows is None else rows.take(self._ids)

    def stored(self, rows: Selection) -> Array:
        return self._source.gather(self._in_source(rows))

    def read(self, rows: Selection, check: bool = True) -> Array:
        return self._source.read(self._in_source(rows), check)


class _Columns(Vectors):
    """Some columns of other vectors."""

    def __init__(self, source: Vectors, places: list[int]) -> None:
        super().__init__(source.name, len(source), len(places), source.dtype)
        self._source, self._places = source, np.array(places)
        self.grain, self.portable, self.distance = source.grain, source.portable, source.distance
        self.paths, self.read_column = source.paths, source.column_parts
        self.feature_names = tuple(source.feature_names[p] for p in places if source.feature_names)

    def stored(self, rows: Selection) -> Array:
        return self._source.stored(rows).take(self._places, axis=1)

    def locate(self, row: int) -> str:
        return self._source.locate(row)


def with_key(vectors: Vectors, request: Request) -> Vectors:
    """The columns that the key lists, if nothing has used it yet, in the order that is asked."""
    key, own = request.key, vectors.feature_names
    is_used = key is None or key == vectors.key
    if is_used and not (own and request.columns):
        return vectors
    names = own or [str(number + 1) for number in range(vectors.dim)]
    if key is not None and not is_used and not own and any(map(str.isalpha, key)):
        raise InputError(
            f"the key is {key!r}, but {vectors.name} has no named parts or columns."
            ' Leave it out, or give columns by number, such as "1-8".'
        )
    chosen = names if key is None or is_used else key_columns(vectors.name, key, names)
    matched = match_columns(request.columns, chosen) if own else []
    if matched and all(matched):
        chosen = list(filter(None, matched))
    elif any(matched) and key is None and vectors.key is None:
        raise InputError(
            f"{vectors.name} has the columns {listed(own)}, not {listed(request.columns)}"
        )
    if list(chosen) == list(names):
        return vectors
    places = {name: place for place, name in enumerate(names)}
    columns = _Columns(vectors, [places[name] for name in chosen])
    columns.key = key or vectors.key
    return columns


class Transformed(Vectors):
    """Other vectors, passed through a function of float32 blocks as they are read."""

    def __init__(self, source: Vectors, function: Callable[[Array], Array], dim: int) -> None:
        super().__init__(source.name, len(source), dim, np.float32)
        self._source, self._function = source, function
        self.grain, self.portable = source.grain, source.portable

    def stored(self, rows: Selection) -> Array:
        return self.read(rows)

    def read(self, rows: Selection, check: bool = True) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return self._function(self._source.read(rows, check))

    def locate(self, row: int) -> str:
        return self._source.locate(row)

    def prefetch(self, rows: slice) -> None:
        self._source.prefetch(rows)
