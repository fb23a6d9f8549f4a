"""Vectors that are made from other vectors, as lazily."""

from collections.abc import Callable

import numpy as np

from vqkit.runtime.arrays import Array
from vqkit.vectors.base import Selection, Vectors


class Subset(Vectors):
    """Some rows of other vectors."""

    def __init__(self, source: Vectors, ids: Selection) -> None:
        count = ids.stop - ids.start if isinstance(ids, slice) else len(ids)
        super().__init__(source.name, count, source.dim, source.dtype)
        self._source, self._ids = source, ids
        self.grain, self.portable = source.grain, source.portable

    def _in_source(self, rows: Selection) -> Selection:
        if not isinstance(self._ids, slice):
            return self._ids[rows]
        first = self._ids.start
        return (
            slice(rows.start + first, rows.stop + first)
            if isinstance(rows, slice)
            else rows + first
        )

    def locate(self, row: int) -> str:
        return self._source.locate(int(self._in_source(np.array([row]))[0]))  # type: ignore[index]

    def in_memory(self) -> Array | None:
        held = self._source.in_memory()
        return held[self._ids] if held is not None and isinstance(self._ids, slice) else None

    def stored(self, rows: Selection) -> Array:
        return self._source.gather(self._in_source(rows))

    def read(self, rows: Selection, check: bool = True) -> Array:
        return self._source.read(self._in_source(rows), check)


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
