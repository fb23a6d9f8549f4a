"""The Index type."""

from __future__ import annotations

import dataclasses
import json
import math
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.codebook.in_index import packed_codebook, unpacked_codebook
from vqkit.errors import InputError, whole_number
from vqkit.index.fetching import keys_of, raw_rows, stored_points
from vqkit.index.file import pickled, read_index, unpickled
from vqkit.index.filtering import search_among
from vqkit.index.growth import outgrown
from vqkit.index.id_tables import distinct
from vqkit.index.ids import checked_ids, listed_ids
from vqkit.index.saving import sole_writer, write_index
from vqkit.index.searching import parameters, search, search_block
from vqkit.index.storage import list_sizes
from vqkit.index.stored import Stored
from vqkit.runtime.arrays import Array
from vqkit.runtime.keywords import public
from vqkit.runtime.locks import ReadWriteLock
from vqkit.runtime.memory import Memory
from vqkit.runtime.output import PathLike
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.values import RowValues, row_values, side_columns

if TYPE_CHECKING:
    from vqkit.codebook.book import Codebook
    from vqkit.index.tuning import Tuning

_FEW_QUERIES, _FEW_HITS = 16, 10_000  # below these, a search needs no threads and no memory check
_FLOAT32 = np.dtype(np.float32)


class Index:
    """A stock faiss index, with the users' ids and the rules that it was filled by.

    Any mix of calls from threads is safe: searches run side by side, and a change runs alone and
    is all or nothing. `len(index)` counts its rows, and `id in index` looks one up. A pickle or a
    copy is independent of it.
    """

    def __init__(
        self, stored: Stored, codebook: Codebook | None = None, tuning: Tuning | None = None
    ) -> None:
        self._stored, self._codebook, self._tuning = stored, codebook, tuning
        self._lock = ReadWriteLock()
        self.dim = int(stored.index.d)
        """The width of the rows that it takes."""

    @property
    def faiss(self) -> Any:
        """The stock faiss index. Calls on it go past this object's lock and its string ids."""
        return self._stored.index

    @property
    def codebook(self) -> Codebook | None:
        """What it was trained to, or None if plain faiss or vqkit 0.1 wrote its file."""
        if self._codebook is None and (data := self._stored.parts.get("codebook")):
            from vqkit.codebook.book import Codebook

            contents = self._lock.read(lambda: unpacked_codebook(data, self._stored.layers))
            self._codebook = Codebook(**vars(contents))
        return self._codebook

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it was built from, by which tables are matched to it."""
        return () if self.codebook is None else self.codebook.columns

    @property
    def tuning(self) -> Tuning | None:
        """What `build` measured, or None as for `codebook`."""
        if self._tuning is None and (data := self._stored.parts.get("tuning")):
            from vqkit.index.tuning import Tuning

            self._tuning = Tuning(**json.loads(zlib.decompress(data)))
        return self._tuning

    def __len__(self) -> int:
        """The number of rows, not counting spilled copies."""
        return self._lock.read(self._stored.rows)

    def __contains__(self, id: object) -> bool:
        try:
            ids = listed_ids(id) if np.isscalar(id) else None
        except InputError:  # no row could have such an id
            return False
        return ids is not None and bool(self._holds(ids)[0])

    def has(self, ids: RowValues) -> Array:
        """`id in index` for many ids at once.

        Args:
            ids: One id, several, or the `Path` of a file of them.

        Returns:
            Whether each is in the index, of shape (ids,).
        """
        return self._holds(listed_ids(ids))

    def _holds(self, ids: Array) -> Array:
        if ids.dtype == object and self._stored.names is None:
            return np.zeros(len(ids), bool)
        return self._lock.read(self._stored.numbers, ids) >= 0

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
            k: The number of hits for each query.
            nprobe: The number of lists to read. By default it is the index's own `nprobe`.
            only: The ids to search among, or the `Path` of a file of them. More lists are read, so
                that the recall holds. Ids that the index lacks are passed over.

        Returns:
            The values and the ids, each of shape (queries, k). Values are squared distances,
            ascending, or similarities, descending. A missing hit has the id -1.
        """
        k, nprobe = whole_number("k", k), None if nprobe is None else whole_number("nprobe", nprobe)
        is_plain = only is None and key is None and memory is None and threads in (None, 1)
        if is_plain and k < _FEW_HITS and (block := self._few_rows(queries)) is not None:
            return self._lock.read(self._search_few, block, k, nprobe)
        vectors = self._open(queries, key, role="query", threads=threads)
        among = None if only is None else listed_ids(only)
        with Run(0, threads, memory, progress) as run:
            return self._lock.read(self._search, vectors, k, nprobe, among, run)

    def _few_rows(self, queries: Any) -> Array | None:
        """The queries, if they are few and ready for faiss. A service sends them so."""
        if type(queries) is not np.ndarray or queries.dtype != _FLOAT32:
            return None
        block = queries[None] if queries.ndim == 1 else queries
        fits = block.ndim == 2 and block.shape[1] == self.dim and 0 < len(block) < _FEW_QUERIES
        return block if fits and math.isfinite(np.vdot(block, block)) else None

    def _search_few(self, block: Array, k: int, nprobe: int | None) -> tuple[Array, Array]:
        stored, layers = self._stored, self._stored.layers
        overrides = None if nprobe is None else parameters(layers, nprobe)
        has_copies = stored.rows() < layers.core.ntotal
        values, found = search_block(stored.index, layers, block, k, has_copies, overrides)
        return stored.as_hits(values, found)

    def _search(
        self, queries: Vectors, k: int, nprobe: int | None, among: Array | None, run: Run
    ) -> tuple[Array, Array]:
        stored, layers = self._stored, self._stored.layers
        stored.count_against(run.memory, looks_up=among is not None)
        run.memory.require(
            (24 if stored.names is None else 160) * k * len(queries),
            f"keeping {k:,} hits for {len(queries):,} queries",
            "Search fewer at a time",
        )
        queries, has_copies = queries.held(run), stored.rows() < layers.core.ntotal
        if among is None:
            values, found = search(
                stored.index, layers, queries, k, has_copies, run, nprobe, steady=False
            )
        else:
            numbers = stored.numbers(among)
            numbers = distinct(numbers[numbers >= 0])
            values, found = search_among(layers, numbers, queries, k, has_copies, run, nprobe)
        return stored.as_hits(values, found)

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
        return self._lock.read(self._get, listed_ids(ids))

    def _get(self, ids: Array) -> Array:
        layers, numbers = self._stored.layers, self._stored.numbers(ids)
        if (numbers < 0).any():
            raise InputError(f"the id {ids[numbers < 0].tolist()[0]!r} isn't in the index")
        if len(ids) == 0:
            return np.empty((0, self.dim), np.float32)
        return raw_rows(layers, stored_points(layers, keys_of(layers, numbers)))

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
        if len(vectors) == 0:
            return np.empty(0, np.int64)
        shape = (len(data),) if isinstance(data, list | tuple) else getattr(data, "shape", None)
        is_flat_row = len(vectors) == 1 and shape == (self.dim,)
        if isinstance(ids, int | np.integer) or (is_flat_row and isinstance(ids, str)):
            ids = [ids]
        given = None if ids is None else checked_ids(row_values(vectors, ids, "ids", run.memory))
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
            self._lock.read(lambda: write_index(path, self._with_parts()))

    def _with_parts(self) -> Stored:
        stored = self._stored
        if self._codebook is not None and "codebook" not in stored.parts:
            stored.parts["codebook"] = packed_codebook(self._codebook, stored.layers)
        if self._tuning is not None and "tuning" not in stored.parts:
            text = json.dumps(
                dataclasses.asdict(self._tuning), default=lambda value: value.tolist()
            )
            stored.parts["tuning"] = zlib.compress(text.encode())
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._lock.read(lambda: pickled(self._with_parts())),)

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
