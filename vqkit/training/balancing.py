"""Clusters of limited size: Lloyd's passes in which an auction does the labelling."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vqkit import constants
from vqkit.engine.balancing import BYTES_PER_ROW, Auction, labels_within
from vqkit.engine.lloyd import lloyd_in_groups
from vqkit.engine.sharing import share_centers
from vqkit.engine.sums import Sums, sum_rows
from vqkit.engine.tiles import Tiles
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, collect
from vqkit.training.coarse import Fit, fit_centers
from vqkit.training.job import Job
from vqkit.training.sampling import draw_sample, sample_size
from vqkit.vectors.base import Vectors
from vqkit.vectors.views import Subset

_LEAST_GAIN = 0.001  # of the error; the auction's own steps blur less than this
_MOST_PASSES = 40
_MOST_WASTE, _PATIENCE = 0.01, 3  # a pass that wasted this share proves nothing, so more may follow
_STALE = 0.01  # once the error has changed by this share, centers have moved past rows' choices
# Below this, as in embeddings, the uncapped centers end as well as shared ones, and sooner.
_CROWDED = 0.04
_PROBES = 2048  # rows that measure it
_SHARING_ROUNDS = 3  # with one, too few centers reach the crowded middle of a large cluster
_MOST_STARTS, _STARTS_WORK = 8, 1e8  # further starts get this many multiply-adds a pass in all
_RARE = 4  # a cluster with fewer rows than this in an even sample may well have none
_HEAVY = 4  # times the mean weight: rows above it, a quarter at most, are drawn by their weight
_WORTH_MOVING = 0.02  # of the error: what centers that are in use must gain by leaving their places
_HELD_VALUES = 1 << 25  # an input of up to 128 MB is labelled in memory, whatever its source


def is_capped(job: Job) -> bool:
    cap = job.options.max_cluster_size
    return cap is not None and cap < job.count


def _require_room(job: Job, k: int | None) -> None:
    cap, count = job.options.max_cluster_size, job.count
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

    @property
    def error(self) -> float:
        return self.history[-1]


class _Capped:
    """Some of the job's rows, with their share of the cap."""

    def __init__(self, job: Job, k: int, raw: Vectors, weights: Array | None) -> None:
        assert job.options.max_cluster_size is not None
        job.run.memory.require(len(raw) * BYTES_PER_ROW, f"balancing {len(raw):,} rows")
        self._job, self._weights, self._points = job, weights, job.space.view(raw)
        self.rows, self._run = job.rows(raw, weights), job.run.child("idle")
        weightless = 0 if job.weights is None else int(np.count_nonzero(job.weights == 0))
        share = -(-int(job.options.max_cluster_size) * len(raw) // (job.count - weightless))
        self._room = np.full(k, min(share, len(raw)))

    def hold(self) -> None:
        """Keep the rows in memory, if there is room, since every pass reads them twice."""
        job = self._job
        if job.run.memory.has_room(8 * len(self.rows) * self.rows.dim):
            self.rows.array()
            if job.space.for_labels() is job.space:
                self._points = self.rows.vectors

    def auction(self, prices: Array | None = None) -> Auction:
        return Auction(self.rows.vectors, self.rows.weights, self._room, self._run, prices)

    def settle(
        self, auction: Auction, centers: Array, passes: int = _MOST_PASSES, has_chosen: bool = False
    ) -> _State:
        """The best state within so many passes. It stops when a pass gains little."""
        run, best, history = self._run, None, list[float]()
        at_scan, failures, keep_choices = np.inf, 0, has_chosen
        for _ in range(passes):
            labels = auction.labels(centers, keep_choices)
            sums = sum_rows(self._points, labels, len(centers), self._weights, run)
            centers = sums.centers(self.rows.unit_centers, idle=centers)
            error, least = sums.distortion(centers), min(history, default=np.inf)
            at_scan = at_scan if keep_choices and history else error
            history.append(error)
            if error < least or best is None:
                best = _State(centers, labels, sums, auction.prices, history.copy())
            idle = np.flatnonzero(sums.masses == 0)
            has_gained = error < (1 - _LEAST_GAIN) * least or (len(idle) > 0 and error < least)
            failures = 0 if has_gained else failures + 1
            patience = _PATIENCE if auction.waste > _MOST_WASTE else 1
            if failures >= patience or not auction.prices.any():
                break
            keep_choices = abs(error - at_scan) <= _STALE * at_scan and len(idle) == 0
            if len(idle):  # they go to share the rows of the dearest clusters
                dearest = np.argsort(-auction.prices[labels] * run.rng.random(len(labels)))
                centers = centers.copy()
                centers[idle] = self.rows.at(dearest[: len(idle)])
        assert best is not None
        return best

    def crowding(self, centers: Array, nearest: Array) -> float:
        """The share that the error would gain if spare rows went straight to clusters with room."""
        sizes = np.bincount(nearest, minlength=len(centers))
        ids = np.arange(0, len(nearest), -(-len(nearest) // _PROBES))
        probes, roomy = self.rows.take(ids), centers[sizes <= self._room]
        weights = 1 if probes.weights is None else probes.weights
        own, moved = weights * probes.nearest(centers)[1], weights * probes.nearest(roomy)[1]
        spare = (1 - self._room / sizes.clip(1)).clip(0)[nearest[ids]]
        return float((spare * (moved - own)).sum() / (own.sum() or 1e-300))

    def shared_centers(
        self, centers: Array, nearest: Array, rounds: int, rng: np.random.Generator
    ) -> Array:
        """Centers of which crowded parts have enough. Passes would take long to bring them."""
        k, scorer = len(centers), self.rows.scorer(len(centers))
        shuffled = rng.permutation(scorer.all_ids())
        for turn in range(rounds):
            nearest = self.rows.nearest(centers)[0] if turn else nearest
            used, labels = np.unique(nearest, return_inverse=True)
            sizes, masses = np.bincount(labels), np.bincount(labels, self.rows.weights)
            groups, shares = share_centers(
                centers[used], sizes, masses, self._room[0], k, self._run
            )
            tiles = Tiles.grouped(shuffled, groups[labels[shuffled]].astype(np.int32), len(shares))
            # Random rows lie where the crowds are. k-means++ would go to the far rows again.
            counts = np.bincount(tiles.row_groups())
            homes = np.repeat(np.arange(len(shares)), shares)
            picks = (np.cumsum(counts) - counts)[homes] + np.arange(k) % counts[homes]
            means = scorer.points(tiles.ids[picks])
            passes = constants.SEED_PASSES
            clusters, _ = lloyd_in_groups(scorer, tiles, means, shares, passes, favor_small=True)
            centers = scorer.centers_at(clusters.means)
        return centers


def _draw_evenly(job: Job, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Row numbers and weights, for fewer rows than have weight.

    The cap counts rows, so they are drawn evenly, whatever their errors. Only very heavy rows get
    a better chance, since they decide where the centers lie.
    """
    count, weights = len(job.vectors), job.weights
    if weights is None:
        return np.sort(rng.choice(count, size, replace=False)), np.ones(size, np.float32)
    if count < job.count:  # each row of a stream's sample stands for as many as it weighs
        chances = weights
    else:
        heavy = _HEAVY * weights.sum(dtype=np.float64) / np.count_nonzero(weights)
        chances = np.maximum(weights / heavy, weights > 0)
    ids, drawn = draw_sample(count, size, chances, rng)
    assert ids is not None and drawn is not None
    return ids, (weights[ids] * drawn / chances[ids]).astype(np.float32)


def _sample(job: Job, fit: Fit, size: int, rng: np.random.Generator) -> tuple[Array, Array | None]:
    """An even sample, and a row for each small cluster of the fit, which would lose its center."""
    ids, weights = _draw_evenly(job, size, rng)
    masses = fit.sums.masses * (weights.sum(dtype=np.float64) / fit.sums.masses.sum())
    rare = np.flatnonzero((masses > 0) & (masses < _RARE * weights.mean()))
    if len(rare) == 0:
        return ids, None if job.weights is None else weights
    members = np.zeros(len(fit.centers), np.int64)
    members[fit.labels] = np.arange(fit.sample) if fit.ids is None else fit.ids
    ids, firsts = np.unique(np.r_[ids, members[rare]], return_index=True)
    return ids, np.r_[weights, masses[rare]][firsts].astype(np.float32)


def _settle_sample(job: Job, sample: _Capped, centers: Array, rng: np.random.Generator) -> _State:
    """Start from the uncapped centers or, if the cap calls for others, from centers shared anew."""
    auction = sample.auction()
    nearest = auction.choose(centers)
    keep = partial(sample.settle, auction, centers, has_chosen=True)
    if job.given_centers is not None:
        # Training without the cap undoes what a cap did to the given centers.
        moved = keep()
        kept = sample.settle(sample.auction(), job.given_centers) if moved.prices.any() else moved
        return kept if moved.error >= (1 - _WORTH_MOVING) * kept.error else moved
    if sample.crowding(centers, nearest) < _CROWDED:
        return keep()
    work = len(sample.rows) * len(centers) * (sample.rows.dim + 32)
    starts = int(np.clip(_STARTS_WORK / work, 1, _MOST_STARTS))
    # Light rows make way cheaply, so with weights the crowding may be overstated.
    states = [keep()] if starts > 1 or job.weights is not None else []
    for start in range(starts):
        rounds = _SHARING_ROUNDS - start % _SHARING_ROUNDS
        shared = sample.shared_centers(centers, nearest, rounds, rng)
        states.append(sample.settle(sample.auction(), shared))
    return min(states, key=lambda state: state.error)


def _with_weightless(job: Job, fit: Fit) -> Array:
    """A label for every row. Those of weight 0 take the room that the others have left."""
    if job.weights is None or job.weights.all():
        return fit.labels
    labels, weightless = np.empty(len(job.vectors), np.int32), np.flatnonzero(job.weights == 0)
    room = job.options.max_cluster_size - fit.sizes
    rows = job.space.for_labels().view(Subset(job.vectors, weightless))
    labels[job.weights > 0] = fit.labels
    labels[weightless] = labels_within(rows, fit.centers, room, job.run)
    return labels


def capped_clusters(job: Job, k: int | None, out: PathLike | None) -> Fit:
    """Train under the cap, and label every row within it."""
    job.run.memory.require(len(job.vectors) * BYTES_PER_ROW, "keeping all rows within the cap")
    fit = capped_centers(job, k, max(1, job.options.full_passes))
    labels = _with_weightless(job, fit)
    sizes = np.bincount(labels, minlength=len(fit.centers))
    return replace(fit, labels=collect([labels], labels.shape, np.int32, out), sizes=sizes)


def capped_centers(job: Job, k: int | None, full_passes: int) -> Fit:
    """Train without the cap, then move the centers to suit it: on a sample, then on all rows.

    Rows of weight 0 are left out, since they can go anywhere at no cost.
    """
    _require_room(job, k)
    fit, run = fit_centers(job, k, 0), job.run.child("balance")
    (count, dim), k = job.vectors.shape, len(fit.centers)
    _require_room(job, k)  # the seeder may have chosen k
    counted, all_weights = draw_sample(count, count, job.weights, run.rng)
    everything = job.vectors if counted is None else Subset(job.vectors, counted)
    size = sample_size(len(everything), k, dim, job.options.sample, job.run.memory)
    is_sampled = size < len(everything)
    ids, weights = _sample(job, fit, size, run.rng) if is_sampled else (counted, all_weights)
    rows = _Capped(job, k, job.workers.take(job.vectors, ids), weights)
    rows.hold()
    state = _settle_sample(job, rows, fit.centers, run.rng)
    history = [*fit.partition.history, *state.history]
    if full_passes and is_sampled:
        rows = _Capped(job, k, everything, all_weights)
        if len(everything) * dim <= _HELD_VALUES:
            rows.hold()
        state = rows.settle(rows.auction(state.prices), state.centers, full_passes)
    return replace(
        fit,
        centers=state.centers,
        labels=state.labels,
        sums=state.sums,
        sizes=np.bincount(state.labels, minlength=k),
        partition=replace(fit.partition, history=history),
    )
