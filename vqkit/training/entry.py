"""`cluster` and `train`."""

from __future__ import annotations

import os
from typing import Literal

from vqkit.codebook.book import Codebook
from vqkit.codebook.factory import Factory
from vqkit.contracts import Distance, Refiner, Seeder
from vqkit.engine.sums import sum_rows
from vqkit.errors import whole_number
from vqkit.runtime.keywords import public
from vqkit.runtime.output import PathLike, check_npy_output
from vqkit.training.balancing import capped_centers, capped_clusters, is_capped
from vqkit.training.coarse import checked_k, fit_centers, fit_clusters
from vqkit.training.job import Job
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER, Options
from vqkit.training.quantizer import check_factory, fit_quantizer
from vqkit.training.result import Clustering, Init
from vqkit.vectors.opening import Data
from vqkit.vectors.values import RowValues
from vqkit.workers.local import BLOCK_BYTES


@public
def cluster(
    data: Data,
    k: int | None = None,
    seeder: str | Seeder = DEFAULT_SEEDER,
    refiner: str | Refiner = DEFAULT_REFINER,
    distance: str | Distance | None = None,
    *,
    exact: bool = True,
    out: PathLike | None = None,
    max_cluster_size: int | None = None,
    weights: RowValues | None = None,
    init: Init | None = None,
    sample: int | Literal["all"] | None = None,
    full_passes: int = 0,
    seed: int = 0,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Clustering:
    """Find k clusters, and label every row.

    Args:
        k: The number of clusters. It may be left out with `init`, or with a seeder that chooses it.
        exact: Whether the labels equal `result.codebook.assign(data)`. Without that they come
            sooner, and a few percent of the rows get a close second. Refiners other than the
            default one keep their own labels for the rows that they train on.
        out: A .npy file to stream the labels to, so that they needn't fit in memory.

    Returns:
        The labels, of shape (rows,), the centers, of shape (k, columns), and their codebook.

    Example:
        >>> result = vqkit.cluster([[0, 0], [0, 1], [9, 9], [9, 8]], 2)
        >>> sorted(result.centers.tolist()), result.distortion
        ([[0.0, 0.5], [9.0, 8.5]], 0.25)
    """
    asked = Options.among(locals())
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
        if job.space.view(job.vectors).sparse is None:
            job.run.memory.require(block, "labelling a block of rows")
        fit = capped_clusters(job, k, out) if is_capped(job) else fit_clusters(job, k, exact, out)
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


@public
def train(
    data: Data,
    k: int | str | None = None,
    seeder: str | Seeder = DEFAULT_SEEDER,
    refiner: str | Refiner = DEFAULT_REFINER,
    distance: str | Distance | None = None,
    *,
    max_cluster_size: int | None = None,
    weights: RowValues | None = None,
    init: Init | None = None,
    sample: int | Literal["all"] | None = None,
    full_passes: int = 0,
    seed: int = 0,
    key: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Codebook:
    """Train a codebook. It trains on a sample of the rows, which far rows are added to.

    Args:
        k: The number of centers, or a faiss factory string such as "OPQ16,IVF4096,PQ16", for all
            the tables that it needs. It may be left out with `init`.

    Returns:
        The codebook. Its `centers` have the shape (k, columns).

    Example:
        >>> rows = np.random.default_rng(0).normal(size=(2000, 8))
        >>> vqkit.train(rows, 16, distance="cosine").centers.shape
        (16, 8)
    """
    asked = Options.among(locals())
    wanted = Factory.parse(k) if isinstance(k, str) else k
    lists = wanted.lists if isinstance(wanted, Factory) else wanted
    with Job(data, asked, sample_for=whole_number("k", lists) if lists else 0) as job:
        if isinstance(wanted, Factory):
            return train_factory(job, wanted)
        return _train_centers(job, wanted)


def _train_centers(job: Job, k: int | None) -> Codebook:
    fit = capped_centers if is_capped(job) else fit_centers
    return fit(job, checked_k(job, k), job.options.full_passes).codebook(job)


def train_factory(job: Job, factory: Factory, coarse: Codebook | None = None) -> Codebook:
    """A codebook for a factory string, with the centers of `coarse` if that is given."""
    check_factory(job, factory)
    if coarse is None and factory.lists:
        coarse = _train_centers(job, factory.lists)
    return fit_quantizer(job, factory, coarse)
