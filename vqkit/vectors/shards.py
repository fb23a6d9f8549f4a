"""Several files or batches read as one."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import Selection, Vectors, split_selection
from vqkit.vectors.csr import Csr
from vqkit.vectors.request import Request
from vqkit.vectors.sparse import SparseVectors


def join_shards(
    count: int, open_part: Callable[[int, Request], Vectors], request: Request, name: str
) -> Vectors:
    """Open parts as one table. The later ones' columns are matched to the first's by name."""
    parts = []
    for number in range(count):
        parts.append(open_part(number, request))
        request = request.after(parts[-1].feature_names)
    return parts[0] if len(parts) == 1 else Shards(parts, name)


class Shards(Vectors):
    def __init__(self, parts: list[Vectors], name: str) -> None:
        self.paths = [path for part in parts for path in part.files()]
        self._parts = parts = [part for part in parts if len(part)] or parts[:1]
        for part in parts:
            part.require_dim(parts[0].dim, parts[0].name)
            if part.distance != parts[0].distance:
                raise InputError(f"{part.name} and {parts[0].name} name different distances")
        self._starts = np.cumsum([0, *map(len, parts)], dtype=np.int64)
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(name, self._starts[-1], parts[0].dim, dtype)
        self.distance, self.feature_names = parts[0].distance, parts[0].feature_names
        self.grain = max(part.grain or 0 for part in parts) or None
        self.portable = all(part.portable for part in parts)

    def _pieces(self, rows: Selection) -> Iterator[tuple[Vectors, Selection]]:
        return ((self._parts[n], piece) for n, piece in split_selection(self._starts, rows))

    def stored(self, rows: Selection) -> Array:
        blocks = [part.stored(piece) for part, piece in self._pieces(rows)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    @cached_property
    def sparse(self) -> Csr | None:
        parts = [part.entries for part in self._parts if isinstance(part, SparseVectors)]
        if len(parts) < len(self._parts):
            return None
        rows = Csr.joined(parts)
        return rows if rows.is_thin else None

    def locate(self, row: int) -> str:
        number = int(np.searchsorted(self._starts, row, "right")) - 1
        return self._parts[number].locate(row - int(self._starts[number]))

    def column_parts(self, name: str) -> Iterator[Array]:
        for part in self._parts:
            yield from part.column_parts(name)

    def prefetch(self, rows: slice) -> None:
        for part, piece in self._pieces(rows):
            assert isinstance(piece, slice)
            part.prefetch(piece)
