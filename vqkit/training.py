"""`cluster` and `train`."""

import os
from typing import Any

import numpy as np

from vqkit.coarse import checked_k, fit_centers, full_pass, with_all_labels
from vqkit.codebook.book import Codebook
from vqkit.codebook.factory import Factory
from vqkit.job import Job
from vqkit.job_options import DEFAULT_REFINER, DEFAULT_SEEDER, Options
from vqkit.output import PathLike, check_npy_output
from vqkit.quantizers.fitting import check_layout, fit_quantizer
from vqkit.result import Clustering
from vqkit.sums import sum_rows
from vqkit.vectors.opening import Data
from vqkit.workers import BLOCK_BYTES


def cluster(
    data: Data,
    k: int | None = None,
    seeder: Any = DEFAULT_SEEDER,
    refiner: Any = DEFAULT_REFINER,
    distance: Any = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> Clustering:
    """Find k clusters, and label every row.

    `data` is an array, a data frame, a path, a glob, a list of paths or `Vectors`. A plugin is
    "name", "name:option=value" or an object. With `out`, labels stream to that .npy file. The
    other options are `weights`, `init`, `sample`, `seed`, `threads`, `memory`, `key`,
    `full_passes`, `ray` and `progress`.
    """
    asked = Options.of({"seeder": seeder, "refiner": refiner, "distance": distance, **options})
    passes = asked.full_passes
    with Job(data, asked) as job:
        count = len(job.vectors)
        if out is not None:
            paths = [
                given
                for given in (asked.init, asked.weights)
                if isinstance(given, str | os.PathLike)
            ]
            check_npy_output(out, [*job.vectors.files(), *paths], size=4 * count)
        else:
            job.run.memory.reserve(
                4 * count, f"keeping {count:,} labels", "Or stream them to a file with out="
            )
        k = checked_k(job, k)
        # Compressed rows are held as float32 while their block is labelled.
        block = min(
            4 * count * job.vectors.dim,
            max(BLOCK_BYTES, 32 * (k or 1) * job.vectors.dim) * (5 if job.vectors.grain else 1),
        )
        job.run.memory.require(block, "labelling a block of rows")
        fit = fit_centers(job, k, max(0, passes - 1))
        weighted = count if job.weights is None else np.count_nonzero(job.weights)
        fit = (
            full_pass(job, fit, out)
            if fit.sample < weighted or passes
            else with_all_labels(job, fit, out)
        )
        book, centers = fit.codebook(job), fit.centers.copy()
        if job.space.arrays():
            sums = sum_rows(job.vectors, fit.labels, len(centers), job.weights, job.run)
            centers = sums.centers(job.space.unit_centers, idle=job.space.restore(centers))
    return Clustering(
        labels=fit.labels,
        centers=centers,
        sizes=fit.sizes,
        distortion=fit.sums.distortion(fit.centers),
        history=[float(value) for value in fit.partition.history],
        details=fit.details(),
        codebook=book,
    )


def train(
    data: Data,
    k: int | str | None = None,
    seeder: Any = DEFAULT_SEEDER,
    refiner: Any = DEFAULT_REFINER,
    distance: Any = None,
    **options: Any,
) -> Codebook:
    """Train k centers, or all that a faiss factory string such as "OPQ16,IVF4096,PQ16" needs.

    The options are those of `cluster`. Only the training sample is read.
    """
    asked = Options.of({"seeder": seeder, "refiner": refiner, "distance": distance, **options})
    layout = Factory.parse(k) if isinstance(k, str) else None
    with Job(data, asked) as job:
        return train_layout(job, layout) if layout else _train_centers(job, k)  # type: ignore[arg-type]


def _train_centers(job: Job, k: int | None) -> Codebook:
    return fit_centers(job, checked_k(job, k), job.options.full_passes).codebook(job)


def train_layout(job: Job, layout: Factory, coarse: Codebook | None = None) -> Codebook:
    """A codebook for a factory string, with the centers of `coarse` if that is given."""
    check_layout(job, layout)
    if coarse is None and layout.lists:
        coarse = _train_centers(job, layout.lists)
    return fit_quantizer(job, layout, coarse)
