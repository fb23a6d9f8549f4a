"""The training data as seeders and refiners see it."""

import heapq
from functools import cached_property
from typing import Any

import numpy as np

from vqkit.engine import precision
from vqkit.engine.backend import Backend
from vqkit.engine.bounds import are_below, check_numbers
from vqkit.engine.exact import nearest
from vqkit.engine.scorer import Scorer
from vqkit.engine.sparse import SparseScorer
from vqkit.engine.sums import Sums, sum_rows
from vqkit.errors import InputError
from vqkit.runtime.arrays import NOTHING, Array, read_only, row_blocks, row_products
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.space import lengths
from vqkit.vectors.views import Subset


def _numbers(chosen: Array | list[int], count: int) -> Array:
    """Numbers of some of `count` rows, from numbers or from a mask."""
    chosen = np.asarray(chosen)
    if chosen.dtype == bool and chosen.shape == (count,):
        return np.flatnonzero(chosen)
    if chosen.dtype.kind == "i" and chosen.min(initial=0) < 0:  # from the end, as in NumPy
        chosen = np.where(chosen < 0, chosen.astype(np.int64) + count, chosen)
    check_numbers("row numbers", chosen, count)
    return chosen.astype(np.int64, copy=False)


def _split_across(vectors: Vectors, mean: Array, run: Run) -> Array:
    """Which rows lie on the same side of their mean as the farthest one."""
    if (sparse := vectors.sparse) is not None:
        farthest = (sparse.norms - 2 * sparse.times(mean)).argmax()
        direction = vectors.read(np.array([farthest]))[0] - mean
        return np.asarray(sparse.times(direction) > row_products(mean, direction))
    blocks = row_blocks(*vectors.shape)
    radii = np.concatenate(run.map(lambda rows: lengths(vectors.read(rows) - mean), blocks))
    direction = vectors.read(np.array([radii.argmax()]))[0] - mean
    sides = run.map(lambda rows: np.vecdot(vectors.read(rows) - mean, direction) > 0, blocks)
    return np.concatenate(sides)


class Rows:
    """Training rows in the distance's space, with their weights and their cached codes."""

    def __init__(
        self, vectors: Vectors, run: Run, weights: Array | None = None, unit_centers: bool = False
    ) -> None:
        self.vectors, self._run = vectors, run
        self.weights = weights
        """A positive float32 weight for each row, or None if all count the same."""
        self.unit_centers = unit_centers
        """Whether centers have length 1. `means` and `scorer` see to that."""
        self.cache: dict[Any, Any] = {}
        """For a plugin to keep what it would otherwise work out twice for these rows."""
        self._array: Array | None = None
        self._codes: Scorer | None = None
        self._scorers: dict[int, Scorer] = {}
        self._dense: Rows | None = None

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def dim(self) -> int:
        """The number of columns."""
        return self.vectors.dim

    @property
    def is_sparse(self) -> bool:
        """Whether only the non-zeros are held. A plugin without `takes_sparse` never sees that."""
        return self.vectors.sparse is not None

    def dense(self, user: str) -> "Rows":
        """These rows with their zeros filled in, for the plugin that is called `user`."""
        if self.is_sparse and self._dense is None:
            work = f"{user} doesn't take sparse rows, and making {len(self):,} of them dense"
            remedy = "Or use the default methods, which take them as they are, or a smaller sample"
            self._run.memory.require(5 * len(self) * self.dim, work, remedy)  # with their codes
            vectors = ArrayVectors(self.vectors.load(self._run), self.vectors.name)
            self._dense = Rows(vectors, self._run, self.weights, self.unit_centers)
        return self._dense or self

    def array(self) -> Array:
        """All rows as a read-only float32 array, without NaN or infinity."""
        if self._array is None:
            self._array = read_only(self.vectors.load(self._run))
            if not self.is_sparse:
                self.vectors = ArrayVectors(self._array, self.vectors.name)
        return self._array

    def at(self, ids: Array | list[int]) -> Array:
        """Some rows, as a new float32 array."""
        return self.vectors.read(_numbers(ids, len(self)))

    def take(self, ids: Array) -> "Rows":
        """Some rows as a problem of their own, which reuses their codes."""
        ids = _numbers(ids, len(self))
        weights = None if self.weights is None else self.weights[ids]
        subset = Rows(Subset(self.vectors, ids), self._run, weights, self.unit_centers)
        if self._codes is not None:
            subset._codes = self._codes.take(ids)
        return subset

    def nearest(self, centers: Array) -> tuple[Array, Array]:
        """Each row's exactly nearest center, and its squared distance from it."""
        centers = np.ascontiguousarray(centers, np.float32)
        if centers.shape[1:] != (self.dim,) or not len(centers):
            raise InputError(f"centers must have the shape (k, {self.dim}), not {centers.shape}")
        return nearest(self.vectors, centers, self._run)

    def sums(self, labels: Array, k: int) -> Sums:
        """Each cluster's exact mean, weight and squared error."""
        return sum_rows(self.vectors, self._checked(labels, k), k, self.weights, self._run)

    def _checked(self, labels: Array, k: int) -> Array:
        labels = np.asarray(labels)
        with np.errstate(invalid="ignore"):
            whole = np.require(labels, np.int32, ["C", "W"])
        is_whole = whole is labels or np.array_equal(whole, labels)
        if not is_whole or whole.shape != (len(self),) or not are_below(whole, k):
            raise InputError(f"there must be {len(self):,} labels, each from 0 to {k - 1}")
        return whole

    def means(self, labels: Array, k: int, idle: Array | None = None) -> Array:
        """The float32 centers for these labels. An empty cluster keeps its `idle` center."""
        return self.sums(labels, k).centers(self.unit_centers, idle)

    def fill_empty(self, labels: Array, k: int) -> Array:
        """Labels in which no cluster is empty while another has different rows to share."""
        sizes = np.bincount(self._checked(labels, k), minlength=k)
        if sizes.all():
            return labels
        labels, sums = labels.astype(np.int32), self.sums(labels, k)
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
        queue = [(-sums.errors[j], int(j), sums.means[j]) for j in np.flatnonzero(sums.errors > 0)]
        heapq.heapify(queue)
        empty = np.flatnonzero(sizes == 0).tolist()[::-1]
        while empty and queue:
            _, cluster, mean = heapq.heappop(queue)
            ids, new = members[cluster], empty.pop()
            weights = None if self.weights is None else self.weights[ids]
            part = Subset(self.vectors, ids)
            beyond = _split_across(part, mean, self._run)
            halves = sum_rows(part, beyond.astype(np.int32), 2, weights, self._run)
            if not halves.masses.all():
                empty.append(new)
                continue
            members[cluster], members[new] = ids[~beyond], ids[beyond]
            labels[members[new]] = new
            for side, j in enumerate((cluster, new)):
                if halves.errors[side] > 0:
                    heapq.heappush(queue, (-halves.errors[side], j, halves.means[side]))
        return labels

    def scorer(self, k: int) -> Backend:
        """The rows for fast scoring: sparse, or in eight bits if that will do for k clusters.

        Every back end for training is made here.
        """
        if self.is_sparse:
            return self._sparse_scorer
        if k not in self._scorers:
            coded = precision.is_worth_coding(*self.vectors.shape) and self._coded_scorer(k)
            self._scorers[k] = coded or self.float_scorer
        return self._scorers[k]

    @cached_property
    def float_scorer(self) -> Scorer:
        """The rows for scoring in float32."""
        frame = precision.float_frame(self.array(), self.unit_centers, are_all=True)
        return precision.float_scorer(self.array(), self._weights, frame, self._run)

    @cached_property
    def _sparse_scorer(self) -> SparseScorer:
        assert self.vectors.sparse is not None
        return SparseScorer.of(self.vectors.sparse, self._weights, self.unit_centers, self._run)

    @property
    def _weights(self) -> Array:
        return NOTHING if self.weights is None else self.weights

    def _coded_scorer(self, k: int) -> Scorer | None:
        if self._codes is None:
            sample = precision.sample_rows(self.vectors, self._run)
            frame = precision.eight_bit_frame(sample, self.unit_centers)
            self._codes = precision.coded_scorer(self.vectors, self._weights, frame, self._run)
        # Rows beyond the codes' range are clipped, which the mean error shows.
        error = float(np.average(self._codes.errors.astype(np.float64), weights=self.weights))
        return precision.precise_enough(
            self._codes, error, precision.typical_distance(self._codes, k)
        )
