"""Sets of rows with held-out queries and their true neighbors."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vqkit.bench.download import cache_folder, download
from vqkit.bench.synthetic import Topics
from vqkit.errors import InputError
from vqkit.index.recall import Truth
from vqkit.runtime.arrays import Array, spans
from vqkit.runtime.faiss_loader import load_faiss
from vqkit.runtime.output import collect
from vqkit.runtime.run import Run
from vqkit.vectors.opening import Data, open_vectors
from vqkit.vectors.space import unit_rows

# The address, the name in the cache, the size and, where it is known, the SHA-256.
DOWNLOADS: dict[str, tuple[str, str, int, str | None]] = {
    "sift1m": (
        "https://ann-benchmarks.com/sift-128-euclidean.hdf5",
        "sift-128-euclidean.hdf5",
        525_128_288,
        "dd6f0a6ed6b7ebb8934680f861a33ed01ff33991eaee4fd60914d854a0ca5984",
    ),
    "yfcc10m": (
        "https://dl.fbaipublicfiles.com/billion-scale-ann-benchmarks/yfcc100M/base.10M.u8bin",
        "yfcc10m/base.10M.u8bin",
        8 + 10_000_000 * 192,
        None,
    ),
}


@dataclass(frozen=True)
class Dataset:
    name: str
    base: Array
    queries: Array
    distance: str = "l2"
    given_truth: Truth | None = None

    @cached_property
    def truth(self) -> Truth:
        if self.given_truth is not None:
            return self.given_truth
        origin = self.base.mean(axis=0, dtype=np.float64).astype(np.float32)
        costs, ids = load_faiss().knn(
            self.queries - origin, self.base - origin, min(20, len(self.base))
        )
        return Truth.of(ids, costs, min(10, len(self.base)))

    def __str__(self) -> str:
        return f"{self.name}, {len(self.base):,} × {self.base.shape[1]}"


def synthetic(count: int, dim: int, queries: int = 5000) -> Dataset:
    topics = Topics(dim)
    return Dataset("synthetic", topics.rows(count, 1), topics.rows(queries, 2))


def stand_in(count: int, dim: int) -> Path:
    """Synthetic float16 rows on disk. A shorter file holds the first rows of a longer one."""
    path = cache_folder() / f"synthetic-{count}x{dim}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        topics, parts = Topics(dim, topics=20_000), spans(count, 50_000)
        with Run() as run:

            def rows(part: slice) -> Array:
                return topics.rows(part.stop - part.start, part.start).astype(np.float16)

            rounds = (run.map(rows, parts[turn]) for turn in spans(len(parts), run.threads))
            collect(
                (block for blocks in rounds for block in blocks), (count, dim), np.float16, path
            )
    return path


def locate(name: str) -> str:
    """The path for a set's name, downloaded if need be. A path or a glob is itself."""
    if Path(name).exists():
        return name
    if name in DOWNLOADS:
        return str(download(*DOWNLOADS[name]))
    if name.replace("-", "").isalnum():
        for path in (cache_folder() / name, *cache_folder().glob(f"{name}-*.hdf5")):
            if path.exists():
                return str(path)
        raise InputError(
            f"{name} is no file, and no set in {cache_folder()}."
            " bench/make_datasets.py makes the real sets."
        )
    return name


def default_lists(count: int) -> int:
    """The power of two nearest to 4√n, with at least 64 rows in a list. It suits Flat codes."""
    return 1 << min(round(math.log2(4 * math.sqrt(count))), max(0, (count // 64).bit_length() - 1))


def _read_truth(source: Data, queries: int, at: int) -> Truth:
    """From a file of true neighbors. Ties count where the file has distances."""
    table = open_vectors(source, role="groundtruth")
    if table.dtype.kind not in "iu":
        raise InputError(f"{table.name} holds {table.dtype} values, not the ids of true neighbors")
    if len(table) != queries or table.dim < at:
        raise InputError(
            f"{table.name} has {table.dim} neighbors for {len(table):,} queries,"
            f" but {at} are needed for {queries:,}"
        )
    costs = open_vectors(table.files(), "distances")[:] if table.has_distances else None
    return Truth.of(table[:], costs, at)


def load_dataset(name: str, key: str | None = None, distance: str | None = None) -> Dataset:
    """A set with its own queries if it has them, or else with some rows held out."""
    path = locate(name)
    vectors, truth = open_vectors(path, key), None
    own_distance, distance = vectors.distance or "l2", distance or vectors.distance or "l2"
    if distance not in ("l2", "cosine"):
        raise InputError(f"peers are raced under l2 or cosine, not {distance}")
    with Run() as run:
        base, queries = vectors.load(run), None
        with suppress(InputError):  # it isn't a benchmark set
            table = (
                _read_truth(path, len(candidates := open_vectors(path, role="query")), 10)
                if key is None
                else None
            )
            if table is not None and candidates.shape != vectors.shape:
                queries, truth = candidates.load(run), table
    if queries is None:
        if len(base) < 20:
            raise InputError(f"{name} has {len(base)} rows, too few to hold any out")
        order, held = np.random.default_rng(0).permutation(len(base)), min(5000, len(base) // 10)
        queries, base = base[order[:held]], base[np.sort(order[held:])]
    if distance != own_distance and not np.allclose(np.vecdot(base, base), 1, atol=1e-3):
        truth = None  # the file's neighbors are those under another distance
    if distance == "cosine":
        base, queries = unit_rows(base), unit_rows(queries)
    return Dataset(Path(name).name, base, queries, distance, truth)
