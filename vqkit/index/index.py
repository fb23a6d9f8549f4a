"""The Index type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.errors import InputError, whole_number
from vqkit.index.growth import outgrown
from vqkit.index.ids import ids_of_rows, listed_ids
from vqkit.index.querying import few_rows, search_few, search_many, stored_rows
from vqkit.index.store.lists import list_sizes
from vqkit.index.store.reading import pickled, read_index, unpickled
from vqkit.index.store.saving import sole_writer, write_index
from vqkit.index.store.stored import Stored
from vqkit.index.store.tuning import Tuning
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.runtime.locks import ReadWriteLock
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import RowValues, side_columns

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook


class Index:
    """A stock faiss index, with the users' ids and the rules that it was filled by.

    Any mix of calls from threads is safe: searches run side by side, and a change runs alone and
    is all or nothing. `len(index)` counts its rows, and `id in index` looks one up. A pickle or a
    copy is independent of it.
    """

    def __init__(self, stored: Stored) -> None:
        self._stored, self._lock = stored, ReadWriteLock()
        self.dim = int(stored.index.d)
        """The width of the rows that it takes."""

    @property
    def faiss(self) -> Any:
        """The stock faiss index. Calls on it go past this object's lock and its string ids."""
        return self._stored.index

    @property
    def codebook(self) -> Codebook | None:
        """The one that it was built with, or None if plain faiss or vqkit 0.1 wrote its file."""
        return self._lock.read(self._stored.codebook)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it was built from, by which tables are matched to it."""
        return () if (book := self.codebook) is None else book.columns

    @property
    def tuning(self) -> Tuning | None:
        """What `build` measured, or None as for `codebook`."""
        return self._stored.tuning()

    def __len__(self) -> int:
        """The number of rows, not counting spilled copies."""
        return self._lock.read(self._stored.rows)

    def __contains__(self, id: Any) -> bool:
        try:
            return bool(np.isscalar(id)) and bool(self.has(id)[0])
        except InputError:  # no row could have such an id
            return False

    def has(self, ids: RowValues) -> Array:
        """`id in index` for many ids at once.

        Args:
            ids: One id, several, or the `Path` of a file of them.

        Returns:
            Whether each is in the index, of shape (ids,).
        """
        given = listed_ids(ids)
        if given.dtype == object and self._stored.names is None:
            return np.zeros(len(given), bool)
        return self._lock.read(self._stored.numbers, given) >= 0

    @property
    def ids(self) -> Array:
        """Every row's id: integers in ascending order, or strings in the order of adding."""
        return self._lock.read(self._stored.ids)

    @property
    def factory(self) -> str | None:
        """Its faiss factory string, or None if vqkit didn't build it."""
        return self._stored.settings.factory

    @property
    def distance(self) -> str:
        """The distance that it searches by."""
        return self._stored.settings.distance

    @property
    def nprobe(self) -> int | None:
        """The lists that a search reads by default, if there are lists. It is saved."""
        layers = self._stored.layers
        return int(layers.core.nprobe) if layers.has_lists else None

    @nprobe.setter
    def nprobe(self, lists: int) -> None:
        if not self._stored.layers.has_lists:
            raise InputError("this index has no lists to probe")
        nprobe = min(whole_number("nprobe", lists), self._stored.layers.core.nlist)
        self._lock.write(lambda: setattr(self._stored.layers.core, "nprobe", nprobe))

    @property
    def list_sizes(self) -> Array | None:
        """The entries in each list, copies included."""
        if not self._stored.layers.has_lists:
            return None
        return self._lock.read(lambda: list_sizes(self._stored.layers.core))

    @property
    def outgrown(self) -> str | None:
        """Why the index should be built again, if its rows have outgrown its layout."""
        return outgrown(self._stored.settings, len(self), self.list_sizes)

    def check(self) -> None:
        """Check the bytes that `load_index(mmap=True)` left unread. Damage is an InputError."""
        self._lock.read(self._stored.check)

    @public
    def search(
        self,
        queries: Data,
        k: int = 10,
        nprobe: int | None = None,
        *,
        only: RowValues | None = None,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: bool = False,
    ) -> tuple[Array, Array]:
        """Find each query's k best rows, each id once.

        Args:
            queries: Of shape (queries, dim), in any form that `build` takes, or one flat row.
            k: The number of hits for each query. The recall was tuned for up to `recall_at` of
                them, so raise `nprobe` for many more.
            nprobe: The number of lists to read. By default it is the index's own `nprobe`.
            only: The ids to search among, or the `Path` of a file of them. More lists are read, so
                that the recall holds. Ids that the index lacks are passed over.

        Returns:
            The values and the ids, each of shape (queries, k). Values are squared distances,
            ascending, or similarities, descending. A missing hit has the id -1.
        """
        k, nprobe = whole_number("k", k), None if nprobe is None else whole_number("nprobe", nprobe)
        is_plain = only is None and key is None and memory is None and threads in (None, 1)
        if is_plain and (block := few_rows(queries, self.dim, k)) is not None:
            return self._lock.read(search_few, self._stored, block, k, nprobe)
        vectors = self._open(queries, key, role="query", threads=threads)
        among = None if only is None else listed_ids(only)
        with Run(0, threads, memory, progress) as run:
            return self._lock.read(search_many, self._stored, vectors, k, nprobe, among, run)

    def _open(self, data: Data, key: str | None, **request: Any) -> Vectors:
        vectors = open_vectors(data, key, like=self, **request)
        vectors.require_dim(self.dim, "the index")
        return vectors

    def get(self, ids: RowValues) -> Array:
        """The rows as they are stored: exactly for Flat codes and RFlat, and else decoded.

        Args:
            ids: One id, several, or the `Path` of a file of them.

        Returns:
            float32 of shape (ids, dim), in the data's units. Under cosine they have length 1.
        """
        return self._lock.read(stored_rows, self._stored, listed_ids(ids))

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
            ids: A new id for each row, or the name of a column or a file of them. One flat
                row takes its id by itself. Without ids, rows are numbered on from the largest id
                that the index has ever had.

        Returns:
            The rows' ids, of shape (rows,).
        """
        return self._put(data, ids, key, False, Run(0, threads, memory, progress))

    @public
    def upsert(
        self,
        data: Data,
        ids: RowValues,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        progress: bool = False,
    ) -> Array:
        """Replace the rows that have these ids, and add the others, in one change.

        Args:
            ids: An id for each row, or the name of a column or a file of them. One flat row takes
                its id by itself.

        Returns:
            The rows' ids, of shape (rows,).
        """
        if ids is None:
            raise InputError("upsert needs the rows' ids (--ids)")
        return self._put(data, ids, key, True, Run(0, threads, memory, progress))

    def _put(self, data: Data, ids: Any, key: str | None, may_replace: bool, run: Run) -> Array:
        from vqkit.index.updating import put_rows  # it loads the compiler

        vectors = self._open(data, key, side_columns=side_columns(ids))
        given = None if ids is None else ids_of_rows(data, vectors, ids, run.memory)
        if len(vectors) == 0:
            return np.empty(0, np.int64)
        with run:
            return self._lock.write(
                lambda: put_rows(self._stored, vectors, given, may_replace, run), run.__exit__
            )

    @public
    def remove(
        self,
        ids: RowValues,
        missing_ok: bool = False,
        *,
        threads: int | None = None,
        memory: int | str | None = None,
    ) -> int:
        """Remove rows with their copies.

        Args:
            ids: One id, several, or the `Path` of a file of them. A string is always an id.
            missing_ok: Whether to pass over ids that the index lacks. By default such an id is an
                error, and nothing is removed.

        Returns:
            The number of rows that were removed.
        """
        from vqkit.index.updating import remove_rows

        given = listed_ids(ids)
        with Run(0, threads, memory) as run:
            return self._lock.write(
                lambda: remove_rows(self._stored, given, missing_ok, run), run.__exit__
            )

    def save(self, path: PathLike) -> None:
        """Write the file `path`, which plain `faiss.read_index` opens, as one atomic commit.

        On-disk lists lie beside it. If this index came from `path`, and another writer has changed
        the file since, the save is refused.
        """
        with sole_writer(path) as target:
            if (mapped := self._stored.mapped) is not None and mapped.path == target:
                # Windows can't rename over a mapped file.
                self._lock.write(lambda: self._stored.unmap(Memory()))
            self._lock.read(write_index, path, self._stored)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._lock.read(pickled, self._stored),)

    def __repr__(self) -> str:
        return (
            f"<Index {self.factory or type(self.faiss).__name__},"
            f" {len(self):,} rows, {self.distance}>"
        )


def names_of_rows(index: Index, rows: Array, source: str) -> Array:
    """The string ids of rows, by their numbers in the data that was indexed."""
    names = index._stored.names
    if names is None or rows.max(initial=0) >= len(names):
        raise InputError(f"{source} holds neither ids of the index nor numbers of its rows")
    return index._lock.read(names.at, rows)


def _restore(state: tuple[Any, ...]) -> Index:
    return Index(unpickled(state))


@public
def load_index(path: PathLike, memory: int | str | None = None, *, mmap: bool = False) -> Index:
    """Open an index that `Index.save`, or plain faiss, wrote. A damaged one is an InputError.

    Args:
        path: The index's file.
        mmap: Whether to map the file in place of reading it. That is quick, and processes share
            its pages, but only its record is checked. The first change reads and checks it all.

    Returns:
        The index, ready to search and update.
    """
    return Index(read_index(path, Memory(memory), mmap))
