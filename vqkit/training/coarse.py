"""Fitting k centers: a sample goes through the plugins, and then all rows may be labelled."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.factory import Factory
from vqkit.codebook.statistics import Statistics
from vqkit.contracts import ChoosesK, Partition
from vqkit.engine.labelling.placer import Placer
from vqkit.engine.labelling.tree import Descent
from vqkit.engine.sums import Sums, sum_rows
from vqkit.errors import EmptyClusterWarning, InputError, whole_number
from vqkit.registry import guard
from vqkit.registry.plugins import installed
from vqkit.runtime.arrays import Array
from vqkit.runtime.output import PathLike, collect
from vqkit.training.job import GivenCenters, Job
from vqkit.training.passes import (
    FarRows,
    KnownLabels,
    Labelling,
    Watch,
    far_rows,
    label_all,
    quick_placer,
)
from vqkit.training.sampling import (
    MAX_K,
    is_worth_checking,
    sample_size,
    sparse_sample_size,
    with_far_rows,
)
from vqkit.vectors.base import Vectors

_MOST_SAMPLES = 4  # each finds far rows on a finer scale than the last, and two are usual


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
    weights: Array | None = None
    """The weights that they had."""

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


def _fit_sample(job: Job, k: int | None) -> Fit:
    """Train on a sample, which for a small input is all of it. `k` is from `checked_k`."""
    count, dim = job.vectors.shape
    asked, memory = job.options.sample, job.run.memory
    if (sparse := job.space.view(job.vectors).sparse) is None:
        size = sample_size(count, k or 1, dim, asked, memory)
    else:
        stays_sparse = guard.takes_sparse(job.seeder) and guard.takes_sparse(job.refiner)
        size = sparse_sample_size(sparse, k or 1, asked, memory, stays_sparse)
    job.load_if_small()
    return _fit(job, k, *job.sample(size, "sample"))


def _fit(job: Job, k: int | None, ids: Array | None, sample: Vectors, weights: Array | None) -> Fit:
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
            partition = replace(partition, tree=None)
    centers = sums.centers(rows.unit_centers) if centers is None else centers
    sizes = np.bincount(labels, minlength=k)
    return Fit(centers, labels, sums, sizes, partition, len(rows), ids, weights)


def _fits_all_rows(job: Job) -> bool:
    return bool(getattr(job.refiner, "fits_all_rows", False))


def _saw_all(job: Job, fit: Fit) -> bool:
    """Whether the plugins had every row that counts."""
    count = len(job.vectors) if job.weights is None else int(np.count_nonzero(job.weights))
    return fit.sample >= count - (0 if job.held_out is None else len(job.held_out))


def _refit(job: Job, fit: Fit, far: FarRows) -> Fit | None:
    """A fit that also sees the far rows, if the sample understated their error."""
    assert fit.ids is not None
    usable = np.isin(far.ids, [] if job.held_out is None else job.held_out, invert=True)
    sample = with_far_rows(
        ids=fit.ids,
        weights=fit.weights,
        distortion=fit.sums.distortion(fit.centers),
        far_ids=far.ids[usable],
        stakes=far.stakes[usable],
        all_weights=np.broadcast_to(1.0, len(job.vectors)) if job.weights is None else job.weights,
        least=len(fit.centers),
        rng=job.run.child("far").rng,
    )
    if sample is None:
        return None
    ids, weights = sample
    return _fit(job, len(fit.centers), ids, job.workers.take(job.vectors, ids), weights)


def _moved(job: Job, fit: Fit, labelling: Labelling) -> Fit:
    """The fit with each center at the mean of the rows that were labelled with it."""
    labels, sums, sizes, _ = labelling
    centers = sums.centers(job.space.unit_centers, idle=fit.centers)
    return replace(fit, centers=centers, labels=labels, sums=sums, sizes=sizes)


def _with_all_rows(
    job: Job, fit: Fit, passes: int, keep_labels: bool = False, out: PathLike | None = None
) -> Fit:
    """Train again if the sample missed rows that matter, then make Lloyd's passes over all rows."""
    lacks_rows = not fit.sizes.all() and not fit.sums.errors.any()  # too few distinct ones
    is_affordable = passes > 0 or is_worth_checking(*job.vectors.shape, fit.sample)
    if not _saw_all(job, fit) and (lacks_rows or (_fits_all_rows(job) and is_affordable)):
        for _ in range(_MOST_SAMPLES - 1):
            # Scaling to length 1 rounds, so equal rows may then seem a little apart.
            distortion = fit.sums.distortion(fit.centers) + 1e-12 * job.space.unit_centers
            watch = Watch.of(fit.centers, fit.sizes, distortion, job.run)
            first = None
            if passes:  # the first pass checks as it goes
                placer = quick_placer(job, fit.centers)
                first = label_all(job, placer, keep_labels and passes == 1, out, watch)
            better = _refit(job, fit, first.far if first else far_rows(job, fit.centers, watch))
            if better is None:
                fit, passes = (_moved(job, fit, first), passes - 1) if first else (fit, 0)
                break
            fit = better
    for left in reversed(range(passes)):
        placer = quick_placer(job, fit.centers)
        fit = _moved(job, fit, label_all(job, placer, keep_labels and not left, out))
    return fit


def fit_centers(job: Job, k: int | None, passes: int) -> Fit:
    """Train on a sample, then make this many passes over all rows."""
    return _with_all_rows(job, _fit_sample(job, k), passes)


def fit_clusters(job: Job, k: int | None, exact: bool, out: PathLike | None) -> Fit:
    """Train, and label every row. docs/reference.md says which label a row gets."""
    fit, passes = _fit_sample(job, k), job.options.full_passes
    saw_all, tree = _saw_all(job, fit), fit.partition.tree
    if passes or (_fits_all_rows(job) and exact) or not (saw_all or exact or tree):
        fit = _with_all_rows(job, fit, passes or int(not saw_all), not exact, out)
        if not exact:
            return fit
        labels, sums, sizes, _ = label_all(job, Placer(fit.centers), True, out)
        return replace(fit, labels=labels, sums=sums, sizes=sizes)

    # The rows that the plugins saw keep their labels.
    fit = _with_all_rows(job, fit, passes=0)
    centers = fit.sums.centers(job.space.unit_centers, idle=fit.centers)
    if fit.ids is None:
        labels = collect([fit.labels], fit.labels.shape, np.int32, out)
        return replace(fit, centers=centers, labels=labels)
    tree, known = fit.partition.tree, KnownLabels(fit.ids, fit.labels)
    placer = Placer(centers, descent=None if tree is None else Descent(tree))
    labelling = label_all(job, placer, True, out, known=known)
    moved = _moved(job, replace(fit, centers=centers), labelling)
    return replace(moved, centers=centers) if tree is None else moved
