"""Completing a codebook with whatever its factory string needs beyond the centers."""

from dataclasses import replace

import numpy as np

from vqkit.codebook.book import Codebook
from vqkit.codebook.codes.base import JUDGED_ROWS, Sample
from vqkit.codebook.codes.trainer import Trainer
from vqkit.codebook.factory import Factory
from vqkit.engine.labelling.placer import plan_placing
from vqkit.engine.sums import sum_rows
from vqkit.errors import InputError
from vqkit.runtime.arrays import Array
from vqkit.training.job import Job
from vqkit.training.sampling import asked_rows
from vqkit.vectors.base import ArrayVectors

_MOST_ROTATED_DIM = 8192
_FEWEST_ROWS_PER_CENTER = 16


def _sample_size(job: Job, factory: Factory) -> int:
    count, dim = job.vectors.shape
    codes, asked, memory = factory.codes, job.options.sample, job.run.memory
    if not codes.usual_rows:
        return JUDGED_ROWS  # only to find the offset
    size = min(count, asked_rows(asked, count) or codes.usual_rows)
    row_bytes = codes.training_bytes(dim)
    matrices = (100 * dim + 4096 * codes.code_bytes(dim)) * dim * factory.rotated
    if asked is None and memory.limit is not None:
        fewest = _FEWEST_ROWS_PER_CENTER * max(codes.fewest_rows, 256)
        size = min(size, max((memory.room() - matrices) // row_bytes, fewest))
    memory.require(size * row_bytes + matrices, f"training {codes} on {size:,} rows")
    return size


def check_factory(job: Job, factory: Factory) -> None:
    """Refuse, before any training, a factory string that doesn't fit the data."""
    dim, codes = job.space.output_dim(job.vectors.dim), factory.codes
    codes.check(dim, job.space.inner_product)
    if factory.rotated and dim > _MOST_ROTATED_DIM:
        raise InputError(f"OPQ takes {_MOST_ROTATED_DIM:,} columns at most, not {dim:,}")
    if job.options.init is not None and not factory.lists:
        raise InputError(f"init= gives IVF centers, but {factory} has none")
    size = _sample_size(job, factory)
    size = size if job.weights is None else min(size, int(np.count_nonzero(job.weights)))
    if size < codes.fewest_rows:
        raise InputError(
            f"{factory} needs {codes.fewest_rows} rows to train on, but there are {size}"
        )


def fit_quantizer(job: Job, factory: Factory, coarse: Codebook | None) -> Codebook:
    """A codebook for the factory string, with the centers of `coarse` and nothing else of it."""
    book = Codebook(job.distance, job.vectors.dim, job.space, factory, provenance=job.provenance())
    if coarse is not None:
        book = replace(
            book,
            centers=coarse.centers,
            offset=coarse.offset,
            statistics=replace(coarse.statistics, code_error=None),
            provenance=coarse.provenance,
        )
        if not factory.codes.usual_rows:
            return book
    book, sample = _draw_points(job, book)
    trained = factory.codes.train(sample, Trainer(job.seeder, job.refiner), job.run.child("tables"))
    return replace(
        book,
        tables=trained.tables,
        rotation=trained.rotation,
        provenance={"sample": len(sample.points), **book.provenance},
        statistics=replace(book.statistics, code_error=trained.error),
    )


def _draw_points(job: Job, book: Codebook) -> tuple[Codebook, Sample]:
    """What the codes must stand for, and the codebook with the offset or length that gave that."""
    run, factory = job.run.child("quantizer"), book.parsed_factory
    _, rows, weights = job.sample(_sample_size(job, factory), "quantizer")
    order = run.rng.permutation(len(rows))
    points = job.space.view(rows).load(run)[order]
    if book.centers is not None:
        book, bases = _with_bases(job, book, points)
        points -= bases
    elif not job.space.unit_centers:
        one_cluster = np.zeros(len(points), np.int32)
        offset = sum_rows(ArrayVectors(points), one_cluster, 1, None, run).far_mean()
        book, points = replace(book, offset=offset), points if offset is None else points - offset
    weights = None if weights is None else weights[order]
    return book, Sample(points, weights, bool(factory.lists), factory.rotated)


def _with_bases(job: Job, book: Codebook, points: Array) -> tuple[Codebook, Array]:
    """Each point's center. Under inner product all are scaled to the length that fits best."""
    space = replace(job.space.for_labels(), shift=None, scale=None, matrix=None)
    directions, centers = space.view(ArrayVectors(points)), book.require_centers()
    bases = centers[plan_placing(directions, centers, job.workers).labels(directions, job.run)]
    if job.space.inner_product:
        length = float(np.vecdot(points, bases).mean(dtype=np.float64))
        book = replace(book, center_length=float(np.float32(length)) if length > 0 else 1.0)
        bases *= np.float32(book.center_length)
    return book, bases
