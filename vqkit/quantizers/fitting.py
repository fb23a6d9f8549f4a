"""Completing a codebook with whatever its factory string needs beyond the centers."""

from dataclasses import replace
from typing import Any

import numpy as np

from vqkit.arrays import Array
from vqkit.codebook.book import Codebook
from vqkit.codebook.factory import Factory
from vqkit.errors import InputError
from vqkit.faiss_runtime import times_transposed
from vqkit.job import Job
from vqkit.placing import plan_placing
from vqkit.quantizers.problem import Trainer
from vqkit.quantizers.product import product_error, train_product, train_rotated_product
from vqkit.quantizers.residual import BEAM, train_residual
from vqkit.sampling import asked_rows
from vqkit.space import lengths
from vqkit.sums import sum_rows
from vqkit.vectors.base import ArrayVectors

_SAMPLE = 100_000
_ROWS_PER_PQ_CENTER = 400
_JUDGED_ROWS = 2048
_NORM_QUANTILES = 4096
_MOST_ROTATED_DIM = 8192


def _sample_size(job: Job, layout: Factory) -> int:
    count, dim = job.vectors.shape
    asked, memory = job.options.sample, job.run.memory
    usual = max(_ROWS_PER_PQ_CENTER << layout.bits, 1 << 14) if layout.codec == "PQ" else _SAMPLE
    size = min(count, asked_rows(asked, count) or usual)
    row_bytes = 4 * dim * (3 * BEAM + 3 if layout.codec == "RQ" else 5) + 512
    matrices = 100 * dim * dim * layout.rotated + 2048 * dim * layout.parts * layout.rotated
    if asked is None and memory.limit is not None:
        size = min(size, max((memory.room() - matrices) // row_bytes, 16 << layout.bits))
    memory.require(size * row_bytes + matrices, f"training {layout.codec_text} on {size:,} rows")
    return size


def check_layout(job: Job, layout: Factory) -> None:
    """Refuse, before any training, a factory string that doesn't fit the data."""
    dim = job.space.output_dim(job.vectors.dim)
    if layout.codec == "PQ" and dim % layout.parts:
        fitting = ", ".join(str(m) for m in range(1, dim + 1) if dim % m == 0)
        raise InputError(
            f"{layout}: {layout.parts} sub-vectors don't divide {dim} columns. These do: {fitting}."
        )
    if layout.rotated and dim > _MOST_ROTATED_DIM:
        raise InputError(f"OPQ takes {_MOST_ROTATED_DIM:,} columns at most, not {dim:,}")
    if layout.codec == "RQ" and layout.parts > 256:
        raise InputError(f"RQ takes 256 stages at most, not {layout.parts}")
    if layout.norm == "_Nnone" and not job.space.inner_product:
        raise InputError(
            f"{layout} stores no lengths, so it can't search by L2 distance. Use _Nqint8."
        )
    if job.options.init is not None and not layout.lists:
        raise InputError(f"init= gives IVF centers, but {layout} has none")
    if layout.codec != "Flat":
        size = _sample_size(job, layout)
        size = size if job.weights is None else min(size, int(np.count_nonzero(job.weights)))
        if layout.parts and size < 1 << layout.bits:
            raise InputError(
                f"{layout} needs {1 << layout.bits} rows to train on, but there are {size}"
            )


def fit_quantizer(job: Job, layout: Factory, coarse: Codebook | None) -> Codebook:
    """A codebook for the layout, with the centers of `coarse` and nothing else of it."""
    book = Codebook(job.distance, job.vectors.dim, job.space, layout, provenance=job.provenance())
    if coarse is not None:
        statistics = replace(coarse.statistics, code_error=None)
        book = replace(
            book,
            centers=coarse.centers,
            offset=coarse.offset,
            statistics=statistics,
            provenance=coarse.provenance,
        )
        if layout.codec == "Flat":
            return book
    run = job.run.child("quantizer")
    _, sample, weights = job.sample(
        _JUDGED_ROWS if layout.codec == "Flat" else _sample_size(job, layout), "quantizer"
    )
    order = run.rng.permutation(len(sample))
    points = job.space.view(sample).load(run)[order]
    weights = None if weights is None else weights[order]

    bases: Array = np.zeros((1, points.shape[1]), np.float32)  # what each point's code is added to
    if book.centers is not None:
        book, bases = _with_bases(job, book, points)
        points -= bases
        bases = bases if book.offset is None else bases - book.offset
    elif not job.space.unit_centers:
        offset = sum_rows(
            ArrayVectors(points), np.zeros(len(points), np.int32), 1, None, run
        ).far_mean()
        book, points = replace(book, offset=offset), points if offset is None else points - offset

    fields, error = _fit_codec(job, layout, points, bases, weights)
    provenance = {"sample": len(points), **book.provenance}
    statistics = replace(book.statistics, code_error=error)
    return replace(book, **fields, provenance=provenance, statistics=statistics)


def _with_bases(job: Job, book: Codebook, points: Array) -> tuple[Codebook, Array]:
    """Each point's center. Under inner product all are scaled to the length that fits best."""
    directions = replace(job.space.for_labels(), shift=None, scale=None, matrix=None).view(
        ArrayVectors(points)
    )
    centers = book.require_centers()
    bases = centers[plan_placing(directions, centers, job.workers).labels(directions, job.run)]
    if job.space.inner_product:
        length = float(np.vecdot(points, bases).mean(dtype=np.float64))
        book = replace(book, center_length=float(np.float32(length)) if length > 0 else 1.0)
        bases *= np.float32(book.center_length)
    return book, bases


def _fit_codec(
    job: Job, layout: Factory, points: Array, bases: Array, weights: Array | None
) -> tuple[dict[str, Any], float | None]:
    """The codebook's fields for coding these points, and their mean squared error."""
    run, trainer, k = job.run.child("tables"), Trainer(job.seeder, job.refiner), 1 << layout.bits
    # Where rows can be spared, the error is that of some which the tables never saw.
    spared = min(_JUDGED_ROWS, len(points) // 24) if len(points) >= 2 * k else 0
    judged, trained = slice(spared or len(points)), slice(spared, None)
    weights = None if weights is None else weights[trained]
    if layout.codec == "PQ":
        rotation, others = None, points[judged]
        if layout.rotated:
            rotation, tables = train_rotated_product(
                points[trained], others, layout.parts, k, weights, trainer, run
            )
            others = times_transposed(others, rotation)
        else:
            tables = train_product(points[trained], layout.parts, k, weights, trainer, run)
        return {"rotation": rotation, "pq": tables}, product_error(others, tables, run)
    if layout.codec == "RQ":
        tables, left = train_residual(points, trained, layout.parts, weights, trainer, run)
        quantiles = np.quantile(
            lengths(points - left + bases) ** 2, np.linspace(0, 1, _NORM_QUANTILES)
        )
        return {"rq": tables, "calibration": quantiles.astype(np.float32)}, float(
            np.mean(lengths(left[judged]) ** 2)
        )
    if layout.codec == "SQ8":
        low = points.min(axis=0)
        return {"calibration": np.concatenate([low, points.max(axis=0) - low])}, None
    if layout.codec == "RaBitQ" and not layout.lists:
        return {"calibration": points.mean(axis=0, dtype=np.float64).astype(np.float32)}, None
    return {}, None
