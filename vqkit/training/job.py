"""One call's inputs, checked and opened: its rows, their space, its plugins and its workers."""

import itertools
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from vqkit.codebook.book import Codebook, as_codebook, is_codebook_file, load_codebook
from vqkit.contracts import Partition, Refiner, Seeder
from vqkit.engine.rows import Rows
from vqkit.errors import SYNONYMS, InputError
from vqkit.registry import guard
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.run import Run
from vqkit.training.options import Options
from vqkit.training.sampling import draw_sample
from vqkit.training.stream import StreamSample, sample_stream, stream_sample_size
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.opening import Data, open_stream, open_vectors
from vqkit.vectors.space import Space, lengths
from vqkit.vectors.sparse import SparseVectors
from vqkit.vectors.streams import is_stream
from vqkit.vectors.tensors import as_array
from vqkit.vectors.values import side_columns
from vqkit.vectors.weights import checked_weights, normalized_weights
from vqkit.version import __version__
from vqkit.workers.starting import start_workers


@dataclass(frozen=True, eq=False)
class GivenCenters:
    """The seeder behind `init=`."""

    centers: Array

    takes_sparse = True

    def seed(self, rows: Rows, k: int, run: Run) -> Partition:
        if k != len(self.centers):
            raise InputError(
                f"init gives {len(self.centers):,} centers, but the refiner asks for {k:,}"
            )
        return Partition(self.centers, established=True)


class Job:
    """Use it in a `with` block. `codebook` is one whose space the job must keep.

    A job that needs only a sample gives the number of centers as `sample_for`, or 0 if it doesn't
    know that. A stream is then not kept whole: its sample becomes the job's weighted rows.
    """

    def __init__(
        self,
        data: Data,
        options: Options,
        codebook: Codebook | None = None,
        sample_for: int | None = None,
    ) -> None:
        self.options, registry = options, installed()
        self.seeder: Seeder = registry.resolve("seeder", options.seeder)
        self.refiner: Refiner = registry.resolve("refiner", options.refiner)
        self.run = Run(options.seed, options.threads, options.memory, options.progress)
        self.held_out: Array | None = None
        """Rows that no sample may have."""

        init: Any = as_codebook(options.init) if hasattr(options.init, "codebook") else options.init
        if isinstance(init, str) and not Path(init).expanduser().exists():
            raise InputError(
                f"init takes centers or a codebook, but {init} is no file. To"
                " name a method, use seeder."
            )
        if isinstance(init, str | os.PathLike) and is_codebook_file(init):
            init = load_codebook(init)
        self._init = init
        self._kept = codebook or (init if isinstance(init, Codebook) else None)
        self.count: int
        """The input's rows. Of a stream, `vectors` may be only a sample."""
        weights: Any
        if sample_for is not None and is_stream(data) and _needs_one_pass(options):
            self.vectors, weights, self.count = self._sample_stream(data, sample_for)
        else:
            sides = side_columns(options.weights)
            self.vectors = open_vectors(
                data, options.key, side_columns=sides, like=self._kept, threads=self.run.threads
            )
            weights, self.count = options.weights, len(self.vectors)
        if self.count == 0:
            raise InputError(f"{self.vectors.name} has no rows")
        _require_precision(self.vectors)
        self.weights = checked_weights(weights, self.vectors, self.run)
        self.columns = (self._kept and self._kept.columns) or self.vectors.feature_names
        """The features' names, if they have any."""
        self.distance, self._distance = self._choose_distance()
        self.workers = start_workers(self.run, options.ray)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.run.__exit__()
        self.workers.__exit__()

    def _sample_stream(self, data: Any, k: int) -> StreamSample:
        kept, batches = self._kept, open_stream(data, self.options.key, self._kept)
        _require_precision(first := next(batches))
        if not k and self._init is not None:
            k = kept.parsed_factory.lists if kept else len(open_vectors(self._init))
        distance = kept.distance if kept else self.options.distance
        by_direction = SYNONYMS.get(str(distance), distance) == "cosine"
        size = stream_sample_size(k, self.options.sample)
        return sample_stream(itertools.chain([first], batches), size, by_direction, self.run)

    def _choose_distance(self) -> tuple[str, Any]:
        asked, registry = self.options.distance, installed()
        if self._kept is not None:
            self.vectors.require_dim(self._kept.dim, "the codebook")
            if asked is not None and asked != self._kept.distance:
                name = registry.describe(registry.resolve("distance", asked))
                if name != self._kept.distance:
                    raise InputError(
                        f"the distance is {name}, but the codebook's is {self._kept.distance}"
                    )
            return self._kept.distance, None
        try:
            distance = registry.resolve("distance", asked or self.vectors.distance or "l2")
        except InputError as error:
            if asked is not None:
                raise
            raise InputError(f"{self.vectors.name} names an {error}") from None
        return registry.describe(distance), distance

    @cached_property
    def space(self) -> Space:
        if self._kept is not None:
            return self._kept.space
        fitted = self._distance.fit(self.vectors, self.weights, self.run.child("distance"))
        return guard.checked_space(self._distance, fitted, self.vectors.dim)

    @cached_property
    def given_centers(self) -> Array | None:
        """The centers of `init`, in the space."""
        if self._init is None:
            return None
        if isinstance(self._init, Codebook):
            return self._init.require_centers()
        is_path = isinstance(self._init, str | os.PathLike)
        given = (
            open_vectors(self._init)
            if is_path
            else ArrayVectors(as_array(self._init, "init"), "init")
        )
        given.require_dim(self.vectors.dim, self.vectors.name)
        return self.space.apply(given.load(self.run))

    def load_if_small(self) -> None:
        """Decode the input once, if it is compressed and takes little of the memory there is."""
        size = 4 * len(self.vectors) * self.vectors.dim
        unconstrained = self.options.ray is None and self.run.memory.limit is None
        if self.vectors.grain and unconstrained and self.run.memory.has_room(4 * size):
            self.vectors = self.vectors.held(self.run)

    def sample(self, size: int, key: str) -> tuple[Array | None, Vectors, Array | None]:
        """A seeded sample: its row numbers, or None for all, its raw rows and their weights."""
        rng, count = self.run.child(key).rng, len(self.vectors)
        spare = 0 if self.held_out is None else len(self.held_out)
        ids, weights = draw_sample(count, size + spare, self.weights, rng)
        if self.held_out is not None:
            ids = np.arange(count) if ids is None else ids
            kept = ~np.isin(ids, self.held_out)
            ids, weights = ids[kept], None if weights is None else weights[kept]
        return ids, self.workers.take(self.vectors, ids), weights

    def rows(self, sample: Vectors, weights: Array | None) -> Rows:
        """Raw rows as plugins see them."""
        if self.space.unit_centers and not self.space.normalize:
            # The sum of inner products is that of the directions, weighted by length.
            view = self.space.view(sample)
            if view.sparse is None:
                found = self.run.map(lambda rows: lengths(view.read(rows)), row_blocks(*view.shape))
            else:
                found = [np.sqrt(view.sparse.norms)]
            weights = normalized_weights(
                np.concatenate(found) * (1 if weights is None else weights)
            )
            weights = np.maximum(weights, np.float32(1e-12))
        return Rows(
            self.space.for_labels().view(sample), self.run, weights, self.space.unit_centers
        )

    def provenance(self) -> dict[str, Any]:
        registry, cap = installed(), self.options.max_cluster_size
        return {
            "seeder": "init" if self._init is not None else registry.describe(self.seeder, True),
            "refiner": registry.describe(self.refiner, True),
            "seed": self.run.seed,
            "rows": self.count,
            "weighted": self.options.weights is not None,
            "version": __version__,
            **({"columns": list(self.columns)} if self.columns else {}),
            **({"max_cluster_size": int(cap)} if cap else {}),
        }


def _needs_one_pass(options: Options) -> bool:
    return options.weights is None and options.sample != "all" and not options.full_passes


def _require_precision(vectors: Vectors) -> None:
    """Refuse rows whose differences would be lost in float32."""
    if np.can_cast(vectors.dtype, np.float32):
        return
    if isinstance(vectors, SparseVectors):
        some = vectors.entries.take(np.arange(0, len(vectors), -(-len(vectors) // 16)))
        stored = some.narrowed()[0].dense().astype(np.float64)
    else:
        stored = vectors[:: -(-len(vectors) // 128)].astype(np.float64)
    with np.errstate(all="ignore"):  # values that aren't finite are named when they are read
        unit = np.abs(stored).max()
        lost, spread = (
            ((part - part[0]) / unit).var(axis=0).sum()
            for part in (stored - stored.astype(np.float32), stored)
        )
    if np.inf > lost > 1e-4 * spread:
        raise InputError(
            f"{vectors.name} has values near {unit:.3g} that differ by less than float32 can tell."
            " Subtract the columns' means, and scale them to about 1."
        )
