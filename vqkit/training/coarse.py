"""Fitting k centers: a sample goes through the plugins, and then all rows may be labelled."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.contracts import ChoosesK, Partition
from vqkit.engine.exact import nearest
from vqkit.engine.labelling.placer import Placer, plan_placing
from vqkit.engine.sums import Sums, sum_rows
from vqkit.errors import EmptyClusterWarning, InputError, whole_number
from vqkit.registry import guard
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array, even_spans
from vqkit.runtime.output import PathLike, collect
from vqkit.runtime.run import Run
from vqkit.training.job import GivenCenters, Job
from vqkit.training.sampling import MAX_K, sample_size
from vqkit.vectors.base import Vectors
from vqkit.vectors.space import Space


@dataclass(frozen=True)
class Fit:
    """Centers, and the rows that were labelled to get them."""

    centers: Array
    labels: Array
    sums: Sums
    sizes: Array
    partition: Partition
    sample: int
    """How many rows the plugins saw."""
    ids: Array | None = None
    """Which ones, unless they saw all."""

    def details(self) -> dict[str, Any]:
        """The plugins' details. Those named "..._rows" become row numbers of the whole input."""
        details = {**self.partition.details, "sample": self.sample}
        if self.ids is None:
            return details
        numbers = {name: self.ids[rows] for name, rows in details.items() if name.endswith("_rows")}
        return {**details, "sampled_rows": self.ids, **numbers}

    def codebook(self, job: Job) -> Codebook:
        empty = int(np.count_nonzero(self.sizes == 0))
        if empty:
            k = len(self.sizes)
            cause = (
                f"there are only {k - empty:,} distinct rows"
                if not self.sums.errors.any()
                else "no row is nearest to them"
            )
            warnings.warn(
                f"{empty:,} of {k:,} clusters are empty: {cause}", EmptyClusterWarning, stacklevel=4
            )
        return Codebook(
            distance=job.distance,
            dim=job.vectors.dim,
            space=job.space,
            parsed_factory=Factory(lists=len(self.centers)),
            centers=self.centers,
            offset=None if job.space.unit_centers else self.sums.far_mean(),
            provenance={**job.provenance(), "sample": self.sample},
            statistics=Statistics.of_clusters(self.sums, self.sizes, self.centers),
        )


def checked_k(job: Job, k: int | None) -> int | None:
    """k, or that of `init`. None means that the seeder will choose."""
    given = job.given_centers
    if getattr(job.refiner, "seeds_parts", False) and (k is None or given is not None):
        name = installed().name_of(job.refiner)
        raise InputError(f"{name} seeds one part at a time, so it needs k and doesn't go with init")
    if k is None and given is None:
        if not isinstance(job.seeder, ChoosesK):
            name = installed().name_of(job.seeder)
            raise InputError(f"give k (-k): {name} can't choose it. The seeder density-peak can.")
        return None
    k = whole_number("k", len(given) if k is None and given is not None else k)
    if given is not None and len(given) != k:
        raise InputError(f"init has {len(given):,} centers, but k = {k:,}")
    if k > MAX_K:
        raise InputError(f"k can be {MAX_K:,} at most, not {k:,}")
    count = len(job.vectors) if job.weights is None else np.count_nonzero(job.weights)
    if count < k:
        kind = "rows" if count == len(job.vectors) else "rows with a weight above 0"
        raise InputError(f"{job.vectors.name} has {count:,} {kind}, too few for k = {k:,} centers")
    return k


def fit_sample(job: Job, k: int | None) -> Fit:
    """Train on a sample, which for a small input is all of it. `k` is from `checked_k`."""
    count, dim = job.vectors.shape
    size = sample_size(count, k or 1, dim, job.options.sample, job.run.memory)
    job.load_if_small()
    ids, sample, weights = job.sample(size, "sample")
    fit = _fit(job, k, sample, weights)
    if ids is not None and not fit.sizes.all() and not fit.sums.errors.any():
        # The sample has too few distinct rows, but the whole input may have more.
        rare = np.setdiff1d(_rows_apart(job, fit.centers, size), ids)
        if len(rare):
            one_of_each = ids[np.unique(fit.labels, return_index=True)[1]]
            ids = np.unique(np.concatenate([one_of_each, ids[: len(fit.sizes)], rare]))
            weights = None if job.weights is None else job.weights[ids]
            fit = _fit(job, len(fit.sizes), job.workers.take(job.vectors, ids), weights)
    return replace(fit, ids=ids)


def _fit(job: Job, k: int | None, sample: Vectors, weights: Array | None) -> Fit:
    rows, run, given = job.rows(sample, weights), job.run, job.given_centers
    seeder = job.seeder if given is None else GivenCenters(given)
    k = k or guard.choose_k(seeder, rows, run.child("k"))
    partition = guard.refine(job.refiner, rows, k, seeder, run.child("centers"))
    labels, centers = partition.labels_for(rows), partition.centers
    # The plugins' rows may be in memory by now. They are the space's unless they lost their length.
    in_space = rows.vectors if job.space.for_labels() is job.space else job.space.view(sample)
    sums = sum_rows(in_space, labels, k, weights, run)
    if not partition.established:
        repaired = rows.fill_empty(sums.first_twins()[labels], k) if sums.has_spare() else labels
        if not np.array_equal(repaired, labels):
            labels, centers, sums = repaired, None, sum_rows(in_space, repaired, k, weights, run)
    centers = sums.centers(rows.unit_centers) if centers is None else centers
    return Fit(centers, labels, sums, np.bincount(labels, minlength=k), partition, len(rows))


def _distances_in_block(space: Space, centers: Array, block: Vectors, run: Run) -> Array:
    return nearest(space.for_labels().view(block), centers, run)[1]


def _rows_apart(job: Job, centers: Array, most: int) -> Array:
    """Up to half of `most` rows, with weight, that aren't copies of a center."""
    blocks = even_spans(len(job.vectors), max(1, (1 << 24) // job.vectors.dim))
    task = partial(_distances_in_block, job.space, np.unique(centers, axis=0))
    found = np.empty(0, np.int64)
    floor = 1e-12 if job.space.unit_centers else 0
    for rows, distances in zip(
        blocks, job.workers.map_blocks(task, job.vectors, blocks, "Searching"), strict=True
    ):
        apart = (distances > floor) & (True if job.weights is None else job.weights[rows] > 0)
        found = np.concatenate([found, rows.start + np.flatnonzero(apart)])[: most // 2 + 1]
    return found


def label_block(
    space: Space, placer: Placer, block: Vectors, run: Run, weights: Array | None
) -> tuple[Array, Sums]:
    labels = placer.labels(space.for_labels().view(block), run)
    return labels, sum_rows(space.view(block), labels, len(placer.centers), weights, run)


def label_all(
    job: Job, centers: Array, out: PathLike | None = None, keep_labels: bool = True
) -> tuple[Array, Sums, Array]:
    """Every row's label, and each cluster's sums and size."""
    k, count = len(centers), len(job.vectors)
    placer = plan_placing(job.space.for_labels().view(job.vectors), centers, job.workers)
    sums, sizes = Sums.zeros(*centers.shape), np.zeros(k, np.int64)

    def labelled_blocks() -> Iterator[Array]:
        task, blocks = partial(label_block, job.space, placer), placer.blocks(count)
        for labels, part in job.workers.map_blocks(
            task, job.vectors, blocks, "Labelling", job.weights
        ):
            sums.merge(part)
            sizes[:] += np.bincount(labels, minlength=k)
            yield labels if keep_labels else labels[:0]

    return collect(labelled_blocks(), (count if keep_labels else 0,), np.int32, out), sums, sizes


def full_pass(job: Job, fit: Fit, out: PathLike | None = None, keep_labels: bool = True) -> Fit:
    """Label every row, and move each center to the mean of its rows."""
    labels, sums, sizes = label_all(job, fit.centers, out, keep_labels)
    centers = sums.centers(job.space.unit_centers, idle=fit.centers)
    return replace(fit, centers=centers, labels=labels, sums=sums, sizes=sizes)


def with_all_labels(job: Job, fit: Fit, out: PathLike | None) -> Fit:
    """Keep the plugins' labels, which cover every row that has weight, and label the others."""
    labels, centers = fit.labels, fit.sums.centers(job.space.unit_centers, idle=fit.centers)
    if fit.ids is not None:
        labels = label_all(job, centers)[0]
        labels[fit.ids] = fit.labels
    sizes = np.bincount(labels, minlength=len(centers))
    labels = labels if out is None else collect([labels], labels.shape, np.int32, out)
    return replace(fit, centers=centers, labels=labels, sizes=sizes)


def fit_centers(job: Job, k: int | None, passes: int) -> Fit:
    """Train on a sample, then make this many passes over all rows."""
    fit = fit_sample(job, k)
    for _ in range(passes):
        fit = full_pass(job, fit, keep_labels=False)
    return fit
