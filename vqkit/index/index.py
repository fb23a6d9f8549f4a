"""The Index type."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.codebook.layers import Layers
from vqkit.errors import InputError, whole_number
from vqkit.index.file import Stored, read_index, write_index
from vqkit.index.ids import checked_ids, numbers_of
from vqkit.index.searching import search
from vqkit.index.settings import Settings
from vqkit.index.storage import list_sizes, stored_ids
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike
from vqkit.runtime.run import Run
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import (
    RowValues,
    as_values,
    is_values_file,
    read_values,
    row_values,
    side_columns,
)
from vqkit.workers.local import Workers

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook
    from vqkit.index.tuning import Tuning


def _as_rows(data: Data) -> Data:
    """One row may be given as a flat array."""
    is_flat = (
        isinstance(data, np.ndarray | list)
        and len(data)
        and isinstance(data[0], int | float | np.number)
    )
    return np.asarray(data)[None] if is_flat else data


class Index:
    """A stock faiss index, with the users' ids and the rules that it was filled by."""

    def __init__(
        self, stored: Stored, codebook: Codebook | None = None, tuning: Tuning | None = None
    ) -> None:
        self.faiss: Any = stored.index
        """The stock faiss index. `add` and `remove` may replace it."""
        self._settings, self._names, self._lists_file = stored[1:]
        self.codebook, self.tuning = codebook, tuning
        """What `build` trained and measured. A loaded index has neither."""
        self._taken_apart = self.faiss, Layers.of(self.faiss, with_ids=False)
        self._counted = None if self._settings.factory is None else self.faiss.ntotal

    @property
    def _layers(self) -> Layers:
        if self._taken_apart[0] is not self.faiss:
            self._taken_apart = self.faiss, Layers.of(self.faiss, with_ids=False)
        return self._taken_apart[1]

    def _current(self) -> Settings:
        """The settings, with the rows counted again if plain faiss has written or changed them."""
        if self._counted != self.faiss.ntotal:
            ids = np.sort(stored_ids(Layers.of(self.faiss)))
            next_id = max(self._settings.next_id, int(ids[-1]) + 1 if len(ids) else 0)
            rows = int(np.count_nonzero(np.diff(ids))) + bool(len(ids))
            self._settings = replace(self._settings, rows=rows, next_id=next_id)
            self._counted = self.faiss.ntotal
        return self._settings

    def __len__(self) -> int:
        """The number of rows, not counting spilled copies."""
        return self._current().rows

    @property
    def dim(self) -> int:
        """The width of the rows that it takes."""
        return int(self.faiss.d)

    @property
    def factory(self) -> str | None:
        """Its faiss factory string, or None if vqkit didn't build it."""
        return self._settings.factory

    @property
    def distance(self) -> str:
        """The distance that it searches by."""
        return self._settings.distance

    @property
    def nprobe(self) -> int | None:
        """The lists that a search reads by default, if there are lists. It is saved."""
        return int(self._layers.core.nprobe) if self._layers.has_lists else None

    @nprobe.setter
    def nprobe(self, lists: int) -> None:
        if not self._layers.has_lists:
            raise InputError("this index has no lists to probe")
        self._layers.core.nprobe = min(whole_number("nprobe", lists), self._layers.core.nlist)

    @property
    def list_sizes(self) -> Array | None:
        """The entries in each list, copies included."""
        return list_sizes(self._layers.core) if self._layers.has_lists else None

    @public
    def search(
        self,
        queries: Data,
        k: int = 10,
        nprobe: int | None = None,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: bool = False,
    ) -> tuple[Array, Array]:
        """Find each query's k best rows, each id once.

        Args:
            queries: Of shape (queries, dim), in any form that `build` takes, or one flat row.
            k: The number of hits for each query.
            nprobe: The number of lists to read. By default it is the index's own `nprobe`.

        Returns:
            The values and the ids, each of shape (queries, k). Values are squared distances,
            ascending, or similarities, descending. A missing hit has the id -1.
        """
        k, nprobe = whole_number("k", k), None if nprobe is None else whole_number("nprobe", nprobe)
        vectors = open_vectors(_as_rows(queries), key, role="query")
        vectors.require_dim(self.dim, "the index")
        with Run(0, threads, memory, progress) as run:
            run.memory.require(
                24 * k * len(vectors),
                f"keeping {k:,} hits for {len(vectors):,} queries",
                "Search fewer at a time",
            )
            values, ids = search(
                self.faiss,
                self._layers,
                vectors.held(run),
                k,
                len(self) < self.faiss.ntotal,
                run,
                nprobe,
            )
        if self._names is None:
            return values, ids
        if ids.max(initial=-1) >= len(self._names):
            raise InputError(
                "this index has string ids, but plain faiss has added rows without one"
            )
        return values, np.where(ids < 0, np.array(-1, object), self._names[ids])

    @public
    def add(
        self,
        data: Data,
        ids: RowValues | None = None,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: bool = False,
    ) -> Array:
        """Add rows, with copies and within the cap as in the build.

        Args:
            ids: A new id for each row, or the name of a column or a file of them. Without ids,
                rows are numbered on from the largest id that the index has ever had.

        Returns:
            The rows' ids, of shape (rows,).
        """
        from vqkit.index.filling import add_rows, require_searchable

        vectors = open_vectors(_as_rows(data), key, side_columns=side_columns(ids))
        vectors.require_dim(self.dim, "the index")
        if len(vectors) == 0:
            return np.empty(0, np.int64)
        first = self._current().next_id
        numbers = np.arange(first, first + len(vectors))
        if ids is None and self._names is not None:
            raise InputError("this index has string ids, so new rows need theirs")
        given = (
            numbers if ids is None else checked_ids(row_values(vectors, ids, "ids", Memory(memory)))
        )
        if ids is not None and (taken := self._numbers(given) >= 0).any():
            raise InputError(f"the id {given[taken].tolist()[0]!r} is already in the index")
        with Run(0, threads, memory, progress) as run:
            layers = self._writable()
            require_searchable(vectors.read(slice(0, min(len(vectors), 64))), vectors.name)
            entry = layers.core.code_size * (self._lists_file is None) + 4 * self.dim * (
                layers.exact is not None
            )
            run.memory.require(
                len(vectors) * (entry + 48) * (1 + self._settings.spill),
                f"adding {len(vectors):,} rows",
            )
            filled = add_rows(
                layers,
                self._settings,
                vectors,
                given if self._names is None else numbers,
                Workers(run),
                self._lists_file,
            )
        self._adopt(filled.layers)
        self._settings = filled.settings
        if self._names is None:
            return given
        self._names = np.concatenate(
            [self._names, np.array(list(map(str, given.tolist())), object)]
        )
        return self._names[first:].copy()

    def remove(self, ids: RowValues) -> int:
        """Remove rows with their copies. If an id is unknown, nothing is removed.

        Args:
            ids: One id, several, or a .npy or .txt file of them.

        Returns:
            The number of rows that were removed.
        """
        from vqkit.index.filling import remove_rows

        given = (
            read_values(Path(str(ids)))
            if is_values_file(ids)
            else as_values([ids] if np.isscalar(ids) else ids)
        )
        if given.size == 0:
            return 0
        given = checked_ids(given, unique=False)
        numbers = self._numbers(given)
        if (numbers < 0).any():
            raise InputError(
                f"the id {given[numbers < 0].tolist()[0]!r} isn't in the"
                " index, so nothing was removed"
            )
        numbers, rows = np.unique(numbers), len(self)
        self._adopt(remove_rows(self._writable(), numbers, self._lists_file))
        self._settings = replace(self._settings, rows=rows - len(numbers))
        if self._names is not None:
            self._names[numbers] = None
        return len(numbers)

    def _numbers(self, ids: Array) -> Array:
        """faiss's number for each id, or -1 if it isn't in the index."""
        if self._names is not None:
            return numbers_of(self._names, ids)
        if ids.dtype == object:
            raise InputError(f"this index has integer ids, but {ids[0]!r} is a string")
        return np.where(np.isin(ids, stored_ids(Layers.of(self.faiss))), ids, -1)

    def _writable(self) -> Layers:
        layers = replace(self._layers, ids=Layers.of(self.faiss).ids).thawed()
        if self.factory is None and not layers.is_fillable:
            raise InputError("vqkit didn't build this index and can't update it. Use index.faiss.")
        return layers

    def _adopt(self, layers: Layers) -> None:
        # Taking the new index apart again would tie it to the old one, which would never be freed.
        layers = layers.frozen()
        self.faiss = layers.assemble()
        self._taken_apart = self.faiss, replace(layers, ids=None)
        self._counted = self.faiss.ntotal

    def save(self, path: PathLike) -> None:
        """Write the file `path`, which plain `faiss.read_index` opens.

        String ids and on-disk lists lie beside it.
        """
        write_index(path, Stored(self.faiss, self._current(), self._names, self._lists_file))

    def __repr__(self) -> str:
        return (
            f"<Index {self.factory or type(self.faiss).__name__},"
            f" {len(self):,} rows, {self.distance}>"
        )


@public
def load_index(path: PathLike, memory: int | str | None = None) -> Index:
    """Open an index that `Index.save`, or plain faiss, wrote.

    Args:
        path: The index's file.

    Returns:
        The index, ready to search and update.
    """
    return Index(read_index(path, Memory(memory)))
