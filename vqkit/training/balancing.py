"""Clusters of limited size: Lloyd's passes in which an auction does the labelling."""

from dataclasses import dataclass, replace

import numpy as np

from vqkit.engine.balancing import BYTES_PER_ROW, Auction
from vqkit.engine.sums import Sums, sum_rows
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, collect
from vqkit.training.coarse import Fit, fit_centers
from vqkit.training.job import Job
from vqkit.training.sampling import sample_size
from vqkit.vectors.base import Vectors

_LEAST_GAIN = 0.001  # of the error; the auction's own steps blur less than this
_MOST_PASSES = 40
_STALE = 0.01  # once the error has fallen by this share, centers have moved past rows' choices
_COSTLY = 0.03  # a cap that adds this share to the error may call for other centers altogether
_MOST_STARTS, _STARTS_WORK = 8, 1e8  # further starts get this many multiply-adds a pass in all


def is_capped(job: Job) -> bool:
    cap = job.options.max_cluster_size
    return cap is not None and cap < len(job.vectors)


def _require_room(job: Job, k: int | None) -> None:
    cap, count = job.options.max_cluster_size, len(job.vectors)
    if cap is not None and k is not None and cap * k < count:
        raise InputError(
            f"{k:,} clusters of at most {cap:,} rows can't hold {count:,}. Raise max_cluster_size"
            f" to {-(-count // k):,} or more, or raise k."
        )


@dataclass(frozen=True)
class _State:
    centers: Array
    labels: Array
    sums: Sums
    prices: Array
    history: list[float]


class _Capped:
    """Some of the job's rows, with their share of the cap."""

    def __init__(self, job: Job, k: int, raw: Vectors, weights: Array | None) -> None:
        assert job.options.max_cluster_size is not None
        job.run.memory.require(len(raw) * BYTES_PER_ROW, f"balancing {len(raw):,} rows")
        self._job, self._weights, self._points = job, weights, job.space.view(raw)
        self.rows, self._run = job.rows(raw, weights), job.run.child("idle")
        share = -(-job.options.max_cluster_size * len(raw) // len(job.vectors))
        self._room = np.full(k, min(share, len(raw)))

    def hold(self) -> None:
        """Keep the rows in memory, if there is room, since every pass reads them twice."""
        job = self._job
        if job.run.memory.has_room(8 * len(self.rows) * self.rows.dim):
            self.rows.array()
            if job.space.for_labels() is job.space:
                self._points = self.rows.vectors

    def settle(self, centers: Array, passes: int, prices: Array | None = None) -> _State:
        """The best state within so many passes. It stops when a pass gains little."""
        run, best, history, at_scan = self._run, None, list[float](), np.inf
        auction = Auction(self.rows.vectors, self.rows.weights, self._room, run, prices)
        for _ in range(passes):
            is_fresh = len(history) > 0 and history[-1] >= (1 - _STALE) * at_scan
            labels = auction.labels(centers, keep_choices=is_fresh)
            sums = sum_rows(self._points, labels, len(centers), self._weights, run)
            centers = sums.centers(self.rows.unit_centers, idle=centers)
            error, least = sums.distortion(centers), min(history, default=np.inf)
            history.append(error)
            at_scan = at_scan if is_fresh else error
            if error < least or best is None:
                best = _State(centers, labels, sums, auction.prices, history.copy())
            idle = np.flatnonzero(sums.masses == 0)
            has_gained = error < (1 - _LEAST_GAIN) * least
            if not auction.prices.any() or not (has_gained or (len(idle) and error < least)):
                break
            if len(idle):  # they go to share the rows of the dearest clusters
                dearest = np.argsort(-auction.prices[labels] * run.rng.random(len(labels)))
                centers, at_scan = centers.copy(), np.inf
                centers[idle] = self.rows.at(dearest[: len(idle)])
        assert best is not None
        return best

    def start_by_size(self, fit: Fit, labels: Array, rng: np.random.Generator) -> Array:
        """Centers that are shared among the uncapped clusters by their rows, not by their error."""
        k, order = len(fit.centers), np.lexsort((rng.random(len(labels)), labels))
        picks = order[((np.arange(k) + rng.random()) * (len(order) / k)).astype(int)]
        is_alone = np.bincount(labels[picks], minlength=k)[labels[picks]] == 1
        return np.where(is_alone[:, None], fit.centers[labels[picks]], self.rows.at(picks))


def capped_clusters(job: Job, k: int | None, out: PathLike | None) -> Fit:
    """Train under the cap, and label every row within it."""
    job.run.memory.require(len(job.vectors) * BYTES_PER_ROW, "keeping all rows within the cap")
    fit = capped_centers(job, k, max(1, job.options.full_passes))
    return replace(fit, labels=collect([fit.labels], fit.labels.shape, np.int32, out))


def capped_centers(job: Job, k: int | None, full_passes: int) -> Fit:
    """Train without the cap, then move the centers to suit it: on a sample, then on all rows."""
    _require_room(job, k)
    fit, run = fit_centers(job, k, 0), job.run.child("balance")
    (count, dim), k = job.vectors.shape, len(fit.centers)
    _require_room(job, k)  # the seeder may have chosen k
    # The cap counts rows, so this sample is drawn evenly whatever their weights and errors.
    size = sample_size(count, k, dim, job.options.sample, run.memory)
    ids = None if size == count else np.sort(run.rng.choice(count, size, replace=False))
    weights = job.weights if ids is None or job.weights is None else job.weights[ids]
    sample = _Capped(job, k, job.workers.take(job.vectors, ids), weights)
    sample.hold()
    state = sample.settle(fit.centers, _MOST_PASSES)
    is_costly = min(state.history) > (1 + _COSTLY) * fit.sums.distortion(fit.centers)
    if is_costly and state.prices.any() and job.given_centers is None:
        labels = sample.rows.nearest(fit.centers)[0]
        starts = int(np.clip(_STARTS_WORK / (size * k * (dim + 32)), 1, _MOST_STARTS))
        others = [
            sample.settle(sample.start_by_size(fit, labels, run.rng), _MOST_PASSES)
            for _ in range(starts)
        ]
        state = min([state, *others], key=lambda other: min(other.history))
    history = [*fit.partition.history, *state.history]
    if full_passes and ids is not None:
        everything = _Capped(job, k, job.vectors, job.weights)
        state = everything.settle(state.centers, full_passes, state.prices)
    return replace(
        fit,
        centers=state.centers,
        labels=state.labels,
        sums=state.sums,
        sizes=np.bincount(state.labels, minlength=k),
        partition=replace(fit.partition, history=history),
    )
