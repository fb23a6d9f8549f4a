"""Completing a codebook with whatever its factory string needs beyond the centers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codes.base import JUDGED_ROWS, Codes, Sample, length_weights, ordinary_rows
from vqkit.codebook.codes.product import PQ_CENTERS
from vqkit.codebook.codes.product_coder import ProductCoder
from vqkit.codebook.codes.product_training import train_together
from vqkit.codebook.codes.trainer import Trainer
from vqkit.codebook.factory import REFINE_RANGES, ROUTER_CENTERS, Factory
from vqkit.codebook.to_faiss import core_centers, core_points
from vqkit.engine.labelling.placer import plan_placing
from vqkit.engine.sums import sum_rows
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.runtime.faiss_loader import times_transposed
from vqkit.runtime.run import Run
from vqkit.training.job import Job
from vqkit.training.options import DEFAULT_REFINER, DEFAULT_SEEDER
from vqkit.training.projection import Projections
from vqkit.training.sampling import asked_rows
from vqkit.vectors.base import ArrayVectors
from vqkit.vectors.space import lengths, unit_rows

MOST_ROTATED_DIM = 8192
_PROJECTED_ROWS, _ROUTER_ROWS, _ANISOTROPY_ROWS = 1 << 14, 1 << 12, 256
_QUICK_PASSES, SMALL_TABLE_PASSES = 10, 20
_FEWEST_ROWS_PER_CENTER = 16


def _usual_rows(factory: Factory) -> int:
    refine = 0 if factory.refine is None else factory.refine.usual_rows
    return max(factory.codes.usual_rows, refine, _PROJECTED_ROWS * bool(factory.projection))


def _sample_size(job: Job, factory: Factory) -> int:
    count, dim = job.vectors.shape
    codes, asked, memory = factory.codes, job.options.sample, job.run.memory
    if not _usual_rows(factory):
        return JUDGED_ROWS  # only to find the offset
    size = min(count, asked_rows(asked, count) or _usual_rows(factory))
    row_bytes = codes.training_bytes(max(dim, factory.width))
    matrices = 100 * dim * dim * (factory.projection not in ("", "Pad"))
    matrices += 4096 * codes.code_bytes(dim) * dim * factory.rotated
    if asked is None and memory.limit is not None:
        fewest = _FEWEST_ROWS_PER_CENTER * max(codes.fewest_rows, 256)
        size = min(size, max((memory.room() - matrices) // row_bytes, fewest))
    memory.require(size * row_bytes + matrices, f"training {codes} on {size:,} rows")
    return size


def check_factory(job: Job, factory: Factory) -> None:
    """Refuse, before any training, a factory string that doesn't fit the data."""
    dim, codes = job.space.output_dim(job.vectors.dim), factory.codes
    factory.check(dim, job.space.inner_product)
    if factory.projection not in ("", "Pad") and dim > MOST_ROTATED_DIM:
        raise InputError(
            f"{factory.projection} takes {MOST_ROTATED_DIM:,} columns at most, not {dim:,}"
        )
    if job.options.max_cluster_size is not None and not factory.lists:
        raise InputError(f"max_cluster_size is for lists, and {factory} has no centers to cap")
    if job.options.init is not None and not factory.lists:
        raise InputError(f"init= gives IVF centers, but {factory} has none")
    size = _sample_size(job, factory)
    size = size if job.weights is None else min(size, int(np.count_nonzero(job.weights)))
    if size < codes.fewest_rows:
        raise InputError(
            f"{factory} needs {codes.fewest_rows} rows to train on, but there are {size}"
        )


def fit_quantizer(
    job: Job, factory: Factory, coarse: Codebook | None, quickly: bool = False
) -> Codebook:
    """A codebook for the factory string, with the centers of `coarse` and nothing else of it.

    The default methods give way to plain passes for fast-scan tables, and those wanted `quickly`.
    """
    book = Codebook(job.distance, job.vectors.dim, job.space, factory, provenance=job.provenance())
    if coarse is not None:
        book = replace(
            book,
            centers=coarse.centers,
            offset=coarse.offset,
            statistics=replace(coarse.statistics, code_error=None),
            provenance=coarse.provenance,
        )
        if not (_usual_rows(factory) or factory.router):
            return book
    run = job.run.child("quantizer")
    _, rows, weights = job.sample(_sample_size(job, factory), "quantizer")
    order = run.rng.permutation(len(rows))
    points, lists = job.space.view(rows).load(run)[order], None
    if book.centers is not None and (factory.codes.residual or job.space.inner_product):
        lists = nearest_lists(job, points, book.centers)
    elif book.centers is None and not job.space.unit_centers:
        one_cluster = np.zeros(len(points), np.int32)
        offset = sum_rows(ArrayVectors(points), one_cluster, 1, None, run).far_mean()
        book = replace(book, offset=offset)
    book = fit_tables(
        book,
        TrainingPoints(points, lists, None if weights is None else weights[order]),
        Projections(points, job.space.inner_product, run),
        Trainer(job.seeder, job.refiner, _quick_passes(job, factory.codes, quickly)),
        job.run.child("tables"),
    )
    return replace(book, provenance={"sample": len(points), **book.provenance})


def _quick_passes(job: Job, codes: Codes, quickly: bool) -> int:
    if (job.options.seeder, job.options.refiner) != (DEFAULT_SEEDER, DEFAULT_REFINER):
        return 0
    return _QUICK_PASSES if quickly else SMALL_TABLE_PASSES * codes.fast_scan


def nearest_lists(job: Job, points: Array, centers: Array) -> Array:
    """The list of each point of the space."""
    space = replace(job.space.for_labels(), shift=None, scale=None, matrix=None)
    directions = space.view(ArrayVectors(points))
    return plan_placing(directions, centers, job.workers).labels(directions, job.run)


class TrainingPoints(NamedTuple):
    points: Array
    """In the space, and in random order."""
    lists: Array | None
    """Each point's list, where that is needed."""
    weights: Array | None = None


def fit_tables(
    book: Codebook, given: TrainingPoints, projections: Projections, trainer: Trainer, run: Run
) -> Codebook:
    """The codebook with its transform, and the tables of its codes, router and re-ranking."""
    factory, space = book.parsed_factory, book.space
    long_rows_win = space.inner_product and not space.normalize
    if factory.width:
        matrix = projections.matrix(factory.projection, factory.width)
        dropped = projections.dropped_mean(matrix, book.offset)
        book = replace(book, rotation=matrix, dropped_mean=dropped)
    points = core_points(book, given.points)
    lost = _lost_error(book, given.points[:JUDGED_ROWS], points[:JUDGED_ROWS])
    if given.lists is not None:
        bases = core_centers(replace(book, center_length=1.0))[given.lists]
        if space.inner_product:  # all centers are scaled to the length that fits best
            length = float(np.vecdot(points, bases).mean(dtype=np.float64))
            book = replace(book, center_length=float(np.float32(length)) if length > 0 else 1.0)
            bases *= np.float32(book.center_length)
        if factory.codes.residual:
            points = np.subtract(points, bases, out=bases)
    weights = given.weights
    if long_rows_win and (by_length := length_weights(given.points)) is not None:
        weights = by_length if weights is None else weights * by_length
    sample = Sample(points, weights, bool(factory.lists), factory.rotated, long_rows_win)
    trained = factory.codes.train(sample, trainer, run)
    if trained.rotation is not None:
        first = book.rotation
        rotation = (
            trained.rotation if first is None else times_transposed(trained.rotation, first.T)
        )
        book = replace(book, rotation=rotation)
    error = None if trained.error is None else trained.error + lost
    book = replace(
        book, tables=trained.tables, statistics=replace(book.statistics, code_error=error)
    )
    if factory.refine is not None:
        book = with_refine(book, factory.refine, given.points, trainer, run)
    return with_router(book, factory.router, run) if factory.router else book


def _lost_error(book: Codebook, points: Array, projected: Array) -> float:
    """The mean squared length of what a transform to fewer columns drops."""
    if book.rotation is None or book.dropped_mean is None:
        return 0.0
    kept = times_transposed(projected, book.rotation.T) + book.dropped_mean
    return float(
        np.mean(lengths(points - (kept if book.offset is None else kept + book.offset)) ** 2)
    )


def with_refine(
    book: Codebook, codes: Codes, points: Array, trainer: Trainer, run: Run
) -> Codebook:
    """The codebook with re-ranking by these codes, fitted to points of the space."""
    tables, space = dict(book.tables), book.space
    if codes.usual_rows:
        shifted = points if book.offset is None else points - book.offset
        sample = Sample(shifted, None, False, False, space.inner_product and not space.normalize)
        for ranges in codes.train(sample, trainer, run).tables.values():
            tables[REFINE_RANGES] = ranges
    return replace(book, parsed_factory=replace(book.parsed_factory, refine=codes), tables=tables)


def anisotropic(job: Job, book: Codebook, points: Array) -> Codebook:
    """A PQ codebook that fills an index with anisotropic codes. The points are a sample."""
    points = points[:_ANISOTROPY_ROWS]
    seen = coded = core_points(book, points)
    if book.centers is not None and book.parsed_factory.codes.residual:
        coded = seen - core_centers(book)[nearest_lists(job, points, book.centers)]
    coder = ProductCoder(book.tables[PQ_CENTERS])
    errors = coder.errors_along(coded, coder.labels(coded), unit_rows(seen))
    return replace(book, parallel_error=float(np.median(errors)))


def with_router(book: Codebook, subvectors: int, run: Run) -> Codebook:
    """The codebook with fast-scan codes for its centers, by which queries find their lists."""
    run = run.child("router")
    centers = core_centers(book)
    centers = centers[run.rng.permutation(len(centers))[:_ROUTER_ROWS]]
    table = train_together(centers[ordinary_rows(centers)], subvectors, 16, None, 8, run)
    factory = replace(book.parsed_factory, router=subvectors)
    return replace(book, parsed_factory=factory, tables={**book.tables, ROUTER_CENTERS: table})
