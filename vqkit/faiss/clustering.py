"""One k-means problem as faiss's options describe it, solved by our engine."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from vqkit.engine.exact import nearest
from vqkit.engine.sums import sum_rows
from vqkit.errors import InputError, whole_number
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.run import Run
from vqkit.training.coarse import checked_k, fit_centers
from vqkit.training.job import Job
from vqkit.training.options import DEFAULT_REFINER, Options
from vqkit.vectors.base import ArrayVectors, Vectors
from vqkit.vectors.space import lengths, unit_rows
from vqkit.vectors.views import Subset, Transformed
from vqkit.vectors.weights import checked_weights

USUAL_ITERATIONS, USUAL_ROWS = 25, 256  # faiss's defaults, which ours are measured against
_ITERATIONS_PER_PASS = 4  # one of our passes gains more than so many of faiss's late iterations
# From so many iterations on, faiss ends within 1% of the engine's own schedule, on either side.
# With few rows the engine also searches for a better optimum, which leaves it well ahead.
_CLOSE_ITERATIONS, _SEARCHED_ROWS = 20, 1 << 14


def best_centers(
    vectors: Vectors, centers: Array, spherical: bool, run: Run
) -> tuple[Array, Array]:
    """Each row's best center, and its squared distance or its inner product."""
    if not spherical or len(vectors) == 0:
        return nearest(vectors, centers, run)
    # Another column gives all centers one length, so that the nearest has the greatest product.
    sizes = lengths(centers).astype(np.float64)
    is_padded = not np.allclose(sizes, sizes[0], rtol=1e-6, atol=0)
    padded = np.c_[centers, np.sqrt(sizes.max() ** 2 - sizes**2)] if is_padded else centers

    def directions(rows: Array) -> Array:
        return np.pad(unit_rows(rows), ((0, 0), (0, 1))) if is_padded else unit_rows(rows)

    view = Transformed(vectors, directions, padded.shape[1])
    labels = nearest(view, padded.astype(np.float32), run)[0]
    products = run.map(
        lambda rows: np.vecdot(vectors.read(rows), centers[labels[rows]]),
        row_blocks(*vectors.shape),
    )
    return labels, np.concatenate(products).astype(np.float64)


@dataclass(frozen=True)
class Attempt:
    centers: Array
    objectives: Array
    error: float
    """The weighted objective, with the sign that makes less better."""
    imbalance: float


@dataclass(frozen=True)
class Problem:
    """One call of `train`."""

    vectors: Vectors
    weights: Array | None
    sample: Vectors
    """As many rows as faiss would train on. The objective is summed over these."""
    sample_weights: Array | None
    k: int
    cp: Any
    given: Array
    run: Run

    @classmethod
    def of(cls, vectors: Vectors, k: int, cp: Any, weights: Any, init: Any, run: Run) -> "Problem":
        given = np.empty((0, vectors.dim), np.float32)
        if init is not None:
            start = ArrayVectors(np.asarray(init), "init_centroids")
            start.require_dim(vectors.dim, "this Kmeans")
            given = start.load(run).copy()
            if len(given) > k:
                raise InputError(f"init_centroids has {len(given):,} rows, but k = {k:,}")
        whole_number("niter", cp.niter, least=0)
        weights = checked_weights(weights, vectors, run)
        size = k * whole_number("max_points_per_centroid", cp.max_points_per_centroid)
        if size >= len(vectors):
            vectors = vectors.held(run)
            return cls(vectors, weights, vectors, weights, k, cp, given, run)
        ids = np.sort(run.rng.choice(len(vectors), size, replace=False, shuffle=False))
        sample, shares = Subset(vectors, ids).held(run), None if weights is None else weights[ids]
        return cls(vectors, weights, sample, shares, k, cp, given, run)

    def solve(self) -> Attempt:
        """The best of `nredo` runs. Each is also tried with more passes, if `niter` is high."""
        refiners = [DEFAULT_REFINER]
        is_close = self.cp.niter >= _CLOSE_ITERATIONS and len(self.sample) > _SEARCHED_ROWS
        if is_close or self.cp.niter > USUAL_ITERATIONS:
            refiners.append(f"{DEFAULT_REFINER}:passes={self.cp.niter // _ITERATIONS_PER_PASS}")
        runs = itertools.product(range(whole_number("nredo", self.cp.nredo)), refiners)
        return min(itertools.starmap(self._attempt, runs), key=lambda attempt: attempt.error)

    def _attempt(self, redo: int, refiner: str) -> Attempt:
        cp, run, given = self.cp, self.run.child(redo), self.given
        history: list[float] = []
        frozen = len(given) if cp.frozen_centroids else 0
        if len(self.vectors) == self.k and not len(given):
            centers = self.vectors.load(run).copy()
        elif cp.niter == 0 or frozen == self.k:
            others = run.rng.choice(len(self.vectors), self.k - len(given), replace=False)
            centers = np.concatenate([given, self.vectors.read(others)])
        else:
            centers = given
            if len(given) < self.k:
                centers, history = self._by_engine(None, refiner, run)
                centers = _starting_with(given, centers, run)
            if len(given) and not frozen:
                centers, history = self._by_engine(centers, refiner, run)
        centers = self._allowed(centers)
        labels, values = best_centers(self.sample, centers, cp.spherical, run)
        for _ in range(cp.niter if 0 < frozen < self.k or cp.int_centroids else 0):
            # The engine knows neither constraint, so Lloyd's algorithm finishes under them.
            sums = sum_rows(self.sample, labels, self.k, self.sample_weights, run)
            moved = self._allowed(sums.centers(cp.spherical, idle=centers))
            moved[:frozen], history = centers[:frozen], []
            if np.array_equal(moved, centers):
                break
            centers, (labels, values) = moved, best_centers(self.sample, moved, cp.spherical, run)
        error = float(values.sum() if self.sample_weights is None else values @ self.sample_weights)
        shares = np.bincount(labels) / len(labels)
        return Attempt(
            centers,
            self._objectives(history, float(values.sum())),
            -error if cp.spherical else error,
            float(self.k * shares @ shares),
        )

    def _allowed(self, centers: Array) -> Array:
        centers = unit_rows(centers) if self.cp.spherical else centers
        return np.rint(centers) if self.cp.int_centroids else centers

    def _by_engine(self, init: Array | None, refiner: str, run: Run) -> tuple[Array, list[float]]:
        """The centers, and the distortion in each pass."""
        cp, per_center = self.cp, self.cp.max_points_per_centroid
        options = Options(
            refiner=refiner,
            distance="inner-product" if cp.spherical else "l2",
            weights=self.weights,
            init=init,
            sample=None if per_center == USUAL_ROWS else self.k * per_center,
            seed=int(run.rng.integers(1 << 31)),
            threads=run.threads,
            progress=cp.verbose,
        )
        with Job(self.vectors, options) as job:
            fit = fit_centers(job, checked_k(job, self.k), 0)
        return fit.centers, list(fit.partition.history)

    def _objectives(self, history: list[float], last: float) -> Array:
        """faiss's objective for each pass whose distortion was the least so far."""
        if self.cp.niter == 0:
            return np.empty(0)
        least = np.unique(np.minimum.accumulate(history or [0.0]))[::-1]
        ratios = least / least[-1] if least[-1] > 0 and last else np.ones(1)
        ratios = np.concatenate([ratios[:-1][: self.cp.niter - 1], [1]])
        if not self.cp.spherical:
            return np.asarray(last * ratios)
        # The distortion of directions is in proportion to what the products lack of the lengths.
        blocks = row_blocks(*self.sample.shape)
        most = sum(self.run.map(lambda rows: float(lengths(self.sample.read(rows)).sum()), blocks))
        return np.asarray(last - (most - last) * (ratios - 1))


def _starting_with(given: Array, centers: Array, run: Run) -> Array:
    """The given centers, and then the others less those that the given ones stand in for."""
    waiting = given
    while len(waiting):
        replaced, served = np.unique(nearest(ArrayVectors(waiting), centers, run)[0], True)
        centers, waiting = np.delete(centers, replaced, 0), np.delete(waiting, served, 0)
    return np.concatenate([given, centers])
