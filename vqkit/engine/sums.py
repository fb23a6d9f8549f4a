"""Exact means and squared errors of labelled rows, from their original values."""

from typing import Any, NamedTuple

import numpy as np

from vqkit.engine.tiles import Tiles, cluster_sizes
from vqkit.kernels.means import absorb_rows, merge_clusters
from vqkit.kernels.sparse import sum_clusters
from vqkit.runtime.arrays import NOTHING, Array, read_only, row_blocks, row_products, spans
from vqkit.runtime.run import Run
from vqkit.vectors.base import Vectors
from vqkit.vectors.csr import Csr
from vqkit.vectors.space import unit_rows

_STRIPES = 8
_STRIPE_BYTES = 1 << 25  # for all stripes' means together


class Sums(NamedTuple):
    """Each cluster's mean, total weight and squared error about that mean, in float64."""

    means: Array
    masses: Array
    errors: Array

    @classmethod
    def zeros(cls, k: int, dim: int) -> "Sums":
        """The sums of k clusters without rows."""
        return cls(np.zeros((k, dim)), np.zeros(k), np.zeros(k))

    def merge(self, other: "Sums") -> None:
        """Take in the sums of other rows."""
        merge_clusters(*self, *map(read_only, other))

    def centers(self, unit: bool, idle: Array | None = None) -> Array:
        """Float32 centers.

        A cluster without weight keeps its `idle` one, or copies the largest's.
        """
        centers = self.means.astype(np.float32)
        empty = self.masses == 0
        centers[empty] = centers[self.masses.argmax()] if idle is None else idle[empty]
        if unit:
            centers = unit_rows(centers)
            centers[~centers.any(axis=1), 0] = 1  # rows that cancel out fit any direction
        return centers

    def first_twins(self) -> Array:
        """For each cluster itself or, if it and others hold only copies of one row, their first."""
        firsts = np.arange(len(self.means), dtype=np.int32)
        pure = np.flatnonzero((self.errors == 0) & (self.masses > 0))
        if len(pure) > 1:
            seen: dict[bytes, int] = {}
            firsts[pure] = [seen.setdefault(self.means[j].tobytes(), j) for j in pure.tolist()]
        return firsts

    def has_spare(self) -> bool:
        """Whether a cluster is empty, or the twin of another."""
        return not self.masses.all() or bool(
            (self.first_twins() != np.arange(len(self.means))).any()
        )

    def far_mean(self) -> Array | None:
        """The mean of all rows, if it is so far from the origin that faiss would lose precision."""
        total = self.masses.sum()
        mean = np.einsum("j,jd->d", self.masses / total, self.means)
        is_far = row_products(mean, mean) > 200 * self.errors.sum() / total
        return mean.astype(np.float32) if is_far else None

    def distortion(self, centers: Array) -> float:
        """The weighted mean squared distance from a row to its cluster's center."""
        blocks = (self.means[part] - centers[part] for part in row_blocks(*centers.shape))
        offsets = np.concatenate([row_products(gaps, gaps) for gaps in blocks])
        return float((self.errors.sum() + (self.masses * offsets).sum()) / self.masses.sum())


def sum_sparse(
    rows: Csr, ids: Array, labels: Array, k: int, weights: Array, run: Run, kind: Any = np.float64
) -> Sums:
    """Sum sparse row `ids[i]` into cluster `labels[i]`, with means of the type `kind`."""
    ordered, arrays = Tiles.grouped(ids, labels, k).ids, rows.arrays
    bounds = np.concatenate([[0], np.cumsum(cluster_sizes(labels, k))])
    sums = Sums(np.zeros((k, rows.dim), kind), *np.zeros((2, k)))

    def sum_part(part: slice) -> None:
        own = bounds[part.start : part.stop + 1]
        sum_clusters(arrays, weights, ordered, own, *(values[part] for values in sums))

    run.map(sum_part, run.split(k, 4 * len(ids) * len(rows.values) / max(1, len(rows))))
    return sums


def sum_rows(vectors: Vectors, labels: Array, k: int, weights: Array | None, run: Run) -> Sums:
    """Sum the rows by label. Fixed stripes of rows are summed apart and merged in order."""
    count, dim = vectors.shape
    if vectors.sparse is not None:
        ids, weights = np.arange(count, dtype=np.int32), NOTHING if weights is None else weights
        return sum_sparse(vectors.sparse, ids, np.asarray(labels, np.int32), k, weights, run)
    blocks = row_blocks(count, dim)
    # A stripe costs a table of means, so each must have several times more rows than that.
    stripes = min(_STRIPES, len(blocks), count // (64 * k), _STRIPE_BYTES // (8 * k * dim))
    stripes = max(stripes // 2 * 2, min(2, len(blocks)) if count >= 8 * k else 1)
    places = np.arange(blocks[0].stop, dtype=np.int32)

    with run.progress("Averaging", len(blocks)) as advance:

        def sum_stripe(stripe: slice) -> Sums:
            sums = Sums.zeros(k, dim)
            for rows in blocks[stripe]:
                run.checkpoint()
                block = read_only(vectors.read(rows, check=False))
                weighing = NOTHING if weights is None else weights[rows]
                absorb_rows(block, weighing, places[: len(block)], labels[rows], 0, k, *sums)
                advance()
            return sums

        total, *others = run.map(sum_stripe, spans(len(blocks), -(-len(blocks) // stripes)))
    if not all(np.isfinite(sums.errors).all() for sums in (total, *others)):
        run.map(lambda rows: len(vectors.read(rows)), blocks)  # names the bad value
    for other in others:
        total.merge(other)
    return total
