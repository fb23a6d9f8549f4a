"""The Codebook type: its contents, with a method for each thing that users do with them."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from vqkit.codebook.codec import codec_of
from vqkit.codebook.contents import Contents
from vqkit.codebook.in_index import NO_CODEBOOK, codebook_in
from vqkit.codebook.level_use import LevelUse
from vqkit.codebook.to_faiss import make_layers
from vqkit.engine.exact import nearest, nearest_few
from vqkit.errors import InputError, whole_number
from vqkit.runtime.arrays import Array
from vqkit.runtime.index_file import is_index_file
from vqkit.runtime.keywords import public
from vqkit.runtime.output import PathLike
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, is_readable, open_vectors
from vqkit.vectors.space import Space
from vqkit.workers.starting import RowTask


@dataclass(frozen=True, eq=False, repr=False)
class Codebook(Contents):
    """Centers (centroids) and quantizer tables, with the space that they lie in.

    It is plain data, and holds no threads, files or faiss objects. `train` makes one, and
    `load_codebook` opens one.

    Attributes:
        centers: The IVF centers, float32 of shape (k, columns), or None if it has none.
        factory: The faiss factory string of the index that it makes.
        distance: The distance that it was trained under.
        dim: The width of the rows that it takes.
        space: The map from rows to the points that the centers lie among.
        provenance: How it was made: the plugins, the seed, the rows and the sample.
        statistics: The list sizes and errors of its training rows.
    """

    @public
    def assign(
        self,
        data: Data,
        out: PathLike | None = None,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        ray: str | None = None,
        progress: bool = False,
    ) -> Array:
        """Find each row's exactly nearest center.

        Args:
            data: The rows, of shape (rows, dim), in any form that `train` takes.

        Returns:
            The centers' numbers, int32 of shape (rows,).

        Example:
            >>> book = vqkit.train([[0, 0], [0, 1], [9, 9], [9, 8]], 2)
            >>> book.centers[book.assign([[8, 8]])].tolist()
            [[9.0, 8.5]]
        """
        on_block = partial(_assign_block, self.space.for_labels(), self.require_centers())
        task = self._search_task(on_block, np.dtype(np.int32))
        return task.run(self._open(data, key, threads), out, Run(0, threads, memory, progress), ray)

    @public
    def nearest(
        self,
        data: Data,
        top: int = 1,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        ray: str | None = None,
        progress: bool = False,
    ) -> tuple[Array, Array]:
        """Find each row's `top` nearest centers exactly, with their distances.

        Args:
            data: The rows, of shape (rows, dim), in any form that `train` takes.
            top: How many centers to find for each row, from 1 to all.

        Returns:
            The squared distances (float64) and the centers' numbers (int32), each of shape
            (rows, top), nearest first. Under cosine and inner product, distances are from the row
            at length 1, so they are 2 - 2 cos.

        Example:
            >>> book = vqkit.train([[0, 0], [0, 2], [9, 9], [9, 7]], 2)
            >>> book.nearest([[0, 0]], top=2)[0].tolist()
            [[1.0, 145.0]]
        """
        centers, top = self.require_centers(), whole_number("top", top)
        if top > len(centers):
            raise InputError(f"top is {top:,}, but the codebook has {len(centers):,} centers")
        kind = np.dtype(
            [("distances", np.float64, (top,)), ("labels", np.int32, (top,))], align=True
        )
        on_block = partial(_nearest_block, self.space.for_labels(), centers, kind)
        task = self._search_task(on_block, kind)
        vectors = self._open(data, key, threads)
        run = Run(0, threads, memory, progress)
        run.memory.reserve(len(vectors) * kind.itemsize, "keeping the result")  # it is held twice
        found = task.run(vectors, None, run, ray)
        return np.ascontiguousarray(found["distances"]), np.ascontiguousarray(found["labels"])

    @public
    def encode(
        self,
        data: Data,
        out: PathLike | None = None,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        ray: str | None = None,
        progress: bool = False,
    ) -> Array:
        """Compress rows to codes, which `decode` turns back into rows.

        Args:
            data: The rows, of shape (rows, dim), in any form that `train` takes.

        Returns:
            uint8 of shape (rows, bytes): the number of the row's list, if there are lists, and
            then its code, as in faiss's `sa_encode`.

        Example:
            >>> rows = np.random.default_rng(0).normal(size=(500, 8))
            >>> vqkit.train(rows, "IVF4,PQ2").encode(rows).shape
            (500, 3)
        """
        codec = codec_of(self)
        code = np.dtype((np.uint8, (codec.standalone_size,)))
        task = RowTask("Encoding", codec.standalone_codes, code, self._search_bytes)
        return task.run(self._open(data, key, threads), out, Run(0, threads, memory, progress), ray)

    def decode(self, codes: ArrayLike) -> Array:
        """Reconstruct rows from their codes.

        Args:
            codes: What `encode` gave, uint8 of shape (rows, bytes).

        Returns:
            float32 of shape (rows, dim), in the data's units.
        """
        points = codec_of(self).decode(np.asarray(codes), self)
        return self.space.restore(points)

    @public
    def levels(
        self,
        data: Data,
        unique: bool = False,
        out: PathLike | None = None,
        *,
        key: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        ray: str | None = None,
        progress: bool = False,
    ) -> Array:
        """Find each row's center at each level of a residual (RQ) codebook: its semantic id.

        Args:
            data: The rows, of shape (rows, dim), in any form that `train` takes.
            unique: Whether to give no two of these rows one id. Of the rows that share an id, the
                nearest keeps it, and each of the others takes its best id that is still free.

        Returns:
            int32 of shape (rows, levels). If there are lists, they are the first level.

        Example:
            >>> rows = np.random.default_rng(0).normal(size=(500, 8))
            >>> ids = vqkit.train(rows, "RQ1x5_2x4").levels(rows, unique=True)
            >>> ids.shape, len(np.unique(ids, axis=0))
            ((500, 3), 500)
        """
        from vqkit.codebook.levels import find_levels  # it loads the compiler

        run = Run(0, threads, memory, progress)
        return find_levels(self, self._open(data, key, threads), unique, out, run, ray)

    def level_use(self, ids: ArrayLike) -> LevelUse:
        """Count the collisions among semantic ids, and the rows at each center.

        Args:
            ids: What `levels` gave, of shape (rows, levels).

        Returns:
            The `collisions`, and for each level its `sizes`, `used` and `perplexity`.
        """
        return LevelUse.of(self, np.asarray(ids))

    def to_faiss(self) -> Any:
        """A trained, empty faiss index that takes raw rows."""
        return make_layers(self).frozen().assemble()

    def save(self, path: PathLike) -> None:
        """Write the HDF5 file `path`. An earlier file there is replaced only by a whole one."""
        from vqkit.codebook.file import write_codebook  # h5py is slow to load

        write_codebook(self, path)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it was trained on, by which tables are matched to it."""
        return tuple(self.provenance.get("columns", ()))

    def _open(self, data: Data, key: str | None, threads: int | None) -> Vectors:
        vectors = open_vectors(data, key, like=self, threads=threads)
        vectors.require_dim(self.dim, "the codebook")
        return vectors

    def _search_task(self, on_block: Callable[[Vectors, Run], Array], kind: Any) -> RowTask:
        keeps_zeros = not self.space.arrays()
        return RowTask("Assigning", on_block, kind, self._search_bytes, keeps_zeros)

    @property
    def _search_bytes(self) -> int:
        return 16 * self.parsed_factory.lists * self.dim

    def __repr__(self) -> str:
        return f"<Codebook {self.factory}, {self.dim} columns, {self.distance}>"


def _assign_block(space: Space, centers: Array, block: Vectors, run: Run) -> Array:
    return nearest(space.view(block), centers, run)[0]


def _nearest_block(space: Space, centers: Array, kind: Any, block: Vectors, run: Run) -> Array:
    found = np.empty(len(block), kind)
    top = found["labels"].shape[1]
    found["labels"], found["distances"] = nearest_few(space.view(block), centers, top, run)
    return found


def load_codebook(path: PathLike) -> Codebook:
    """Open the file that `Codebook.save` wrote, or an index's codebook. Damage is an InputError."""
    from vqkit.codebook.file import read_codebook

    source = Path(path).expanduser()
    return Codebook(**vars(codebook_in(source) if is_index_file(source) else read_codebook(path)))


class HasCodebook(Protocol):
    """An index or a clustering."""

    @property
    def codebook(self) -> Codebook | None: ...


def as_codebook(given: object) -> Codebook:
    """A codebook itself, that of an index or a clustering, or the one at a path."""
    if (given := getattr(given, "codebook", given)) is None:
        raise InputError(f"the index {NO_CODEBOOK}")
    if not isinstance(given, Codebook | str | os.PathLike):
        raise InputError(f"a codebook must be a Codebook or its path, not {type(given).__name__}")
    return given if isinstance(given, Codebook) else load_codebook(given)


def is_codebook_file(path: PathLike) -> bool:
    """Whether a path is for a codebook, and not for a table of centers."""
    return Path(path).suffix.lower() in (".h5", ".hdf5") or not is_readable(Path(path))
