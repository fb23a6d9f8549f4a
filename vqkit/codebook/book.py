"""The Codebook type."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqkit.arrays import Array, even_spans
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.errors import InputError
from vqkit.job_options import ROW_OPTIONS, Options, require_known
from vqkit.nearest import nearest
from vqkit.output import PathLike, check_npy_output, collect
from vqkit.ray_workers import start_workers
from vqkit.run import Run
from vqkit.space import Space
from vqkit.vectors.base import Vectors
from vqkit.vectors.opening import Data, is_readable, open_vectors
from vqkit.workers import BLOCK_BYTES

if TYPE_CHECKING:
    from vqkit.codebook.codec import Codec


@dataclass(frozen=True, eq=False, repr=False)
class Codebook:
    """Centers and quantizer tables, with the space that they lie in. It is plain data."""

    distance: str
    dim: int
    """The width of the rows that it takes."""
    space: Space
    layout: Factory
    centers: Array | None = None
    """(k, d) float32, in the space, before any rotation."""
    offset: Array | None = None
    """Subtracted before coding and searching, where data lies far from the origin."""
    center_length: float = 1.0
    """Unit centers are scaled to this length before residuals are taken."""
    rotation: Array | None = None
    """OPQ's matrix A. A row x becomes `x @ A.T`."""
    pq: Array | None = None
    """(sub-vectors, centers, width)."""
    rq: Array | None = None
    """(stages, 256, d)."""
    calibration: Array | None = None
    """What faiss fits itself to: SQ8's ranges, RaBitQ's center, or squared lengths for RQ."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    statistics: Statistics = field(default_factory=Statistics)

    @property
    def factory(self) -> str:
        """The faiss factory string of the index that it makes."""
        return str(self.layout)

    def require_centers(self) -> Array:
        if self.centers is None:
            raise InputError(f"this codebook, {self.factory}, has no IVF centers")
        return self.centers

    def assign(self, data: Data, out: PathLike | None = None, **options: Any) -> Array:
        """Each row's exactly nearest center, as int32.

        With `out`, labels stream to that .npy file. The options are `key`, `threads`, `memory`,
        `ray` and `progress`.
        """
        task = partial(_assign_block, self.space.for_labels(), self.require_centers())
        return self._map_rows(task, data, (), np.int32, out, "Assigning", options)

    def encode(self, data: Data, out: PathLike | None = None, **options: Any) -> Array:
        """Each row's code as uint8, laid out as faiss's `sa_encode` does.

        Options as for `assign`.
        """
        codec = self.codec
        return self._map_rows(
            codec.standalone_codes,
            data,
            (codec.standalone_size,),
            np.uint8,
            out,
            "Encoding",
            options,
        )

    def decode(self, codes: Any) -> Array:
        """The float32 rows that codes stand for, in the data's units."""
        points = self.codec.decode(np.asarray(codes), self.rotation, self.offset)
        return self.space.restore(points)

    def to_faiss(self) -> Any:
        """A trained, empty faiss index that takes raw rows."""
        from vqkit.codebook.to_faiss import make_parts

        return make_parts(self).frozen().assemble()

    def save(self, path: PathLike) -> None:
        """Write the HDF5 file."""
        from vqkit.codebook.file import write_codebook

        write_codebook(self, path)

    @cached_property
    def codec(self) -> "Codec":
        """What turns raw rows into this codebook's codes."""
        from vqkit.codebook.codec import Codec
        from vqkit.codebook.to_faiss import make_parts

        plain = dataclasses.replace(self.layout, links=0, refined=False)
        return Codec(make_parts(dataclasses.replace(self, layout=plain)))

    def _map_rows(
        self,
        task: Any,
        data: Data,
        row_shape: tuple[int, ...],
        dtype: Any,
        out: PathLike | None,
        title: str,
        options: dict[str, Any],
    ) -> Array:
        require_known(options, ROW_OPTIONS)
        asked = Options(**options)
        vectors = open_vectors(data, asked.key)
        vectors.require_dim(self.dim, "the codebook")
        shape, k = (len(vectors), *row_shape), self.layout.lists
        with Run(0, asked.threads, asked.memory, asked.progress) as run:
            if out is None:
                size = int(np.prod(shape)) * np.dtype(dtype).itemsize
                run.memory.reserve(size, "keeping the result", "Or stream it to a file with out=")
            else:
                check_npy_output(out, vectors.files())
            run.memory.require(
                min(4 * BLOCK_BYTES, 16 * len(vectors) * self.dim) + 16 * k * self.dim,
                title.lower(),
            )
            blocks = even_spans(len(vectors), max(1, BLOCK_BYTES // (4 * self.dim + 64)))
            with start_workers(run, asked.ray) as workers:
                return collect(workers.map_blocks(task, vectors, blocks, title), shape, dtype, out)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "codec"}

    def __repr__(self) -> str:
        return f"<Codebook {self.factory}, {self.dim} columns, {self.distance}>"


def _assign_block(space: Space, centers: Array, block: Vectors, run: Run) -> Array:
    return nearest(space.view(block), centers, run)[0]


def load_codebook(path: PathLike) -> Codebook:
    """Open a file that `Codebook.save` wrote."""
    from vqkit.codebook.file import read_codebook

    return Codebook(**read_codebook(path))


def as_codebook(given: Any) -> Codebook:
    """A codebook itself, or the one at a path."""
    if not isinstance(given, Codebook | str | os.PathLike):
        raise InputError(f"a codebook must be a Codebook or its path, not {type(given).__name__}")
    return given if isinstance(given, Codebook) else load_codebook(given)


def is_codebook_file(path: PathLike) -> bool:
    """Whether a path is for a codebook, and not for a table of centers."""
    return Path(path).suffix.lower() in (".h5", ".hdf5") or not is_readable(Path(path))
