"""Several files read as one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.vectors.base import Selection, Vectors


class Shards(Vectors):
    def __init__(self, parts: list[Vectors], name: str) -> None:
        self._files = [path for part in parts for path in part.files()]
        self._parts = parts = [part for part in parts if len(part)] or parts[:1]
        for part in parts:
            part.require_dim(parts[0].dim, parts[0].name)
            names, first_names = (
                [n.strip().lower() for n in p.feature_names] for p in (part, parts[0])
            )
            if names and first_names and names != first_names:
                raise InputError(
                    f"{part.name} has the columns {', '.join(names)}, but {parts[0].name} has"
                    f" {', '.join(first_names)}. List the features, in order, in key= (--key)."
                )
            if part.distance != parts[0].distance:
                raise InputError(f"{part.name} and {parts[0].name} name different distances")
        self._starts = np.cumsum([0, *map(len, parts)])
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(name, self._starts[-1], parts[0].dim, dtype)
        self.distance = parts[0].distance
        self.grain = max(part.grain or 0 for part in parts) or None
        self.portable = all(part.portable for part in parts)

    def _part_of(self, row: int) -> int:
        return int(np.searchsorted(self._starts, row, "right")) - 1

    def _pieces(self, rows: Selection) -> Iterator[tuple[Vectors, Selection]]:
        first, last = (
            (rows.start, rows.stop - 1) if isinstance(rows, slice) else (rows[0], rows[-1])
        )
        for number in range(self._part_of(first), self._part_of(last) + 1):
            part, start = self._parts[number], int(self._starts[number])
            if isinstance(rows, slice):
                yield part, slice(max(first - start, 0), min(last + 1 - start, len(part)))
            elif len(ids := rows[slice(*np.searchsorted(rows, [start, start + len(part)]))]):
                yield part, ids - start

    def stored(self, rows: Selection) -> Array:
        blocks = [part.stored(piece) for part, piece in self._pieces(rows)]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def locate(self, row: int) -> str:
        number = self._part_of(row)
        return self._parts[number].locate(row - int(self._starts[number]))

    def column_parts(self, name: str) -> Iterator[Array]:
        for part in self._parts:
            yield from part.column_parts(name)

    def files(self) -> list[Path]:
        return self._files

    def prefetch(self, rows: slice) -> None:
        for part, piece in self._pieces(rows):
            assert isinstance(piece, slice)
            part.prefetch(piece)
