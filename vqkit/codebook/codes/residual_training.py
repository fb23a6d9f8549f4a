"""Training a residual quantizer: each level clusters what the earlier ones left."""

from collections.abc import Sequence

import numpy as np

from vqkit.codebook.codes.base import Sample
from vqkit.codebook.codes.residual_coder import ResidualCoder, serial_blas
from vqkit.codebook.codes.trainer import Trainer
from vqkit.engine.exact import nearest
from vqkit.engine.sums import sum_rows
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.run import Run
from vqkit.vectors.base import ArrayVectors

_TRAINED_BEAM = 2  # one alone leaves centers that only it would pick, and more give more error
_PASSES = 6  # twice as many gain 0.2%
_RESIDUALS_PER_CENTER = 400  # three times as many take three times as long, for 0.5% less error
_THIN = 4  # a center with under a quarter of an even share; an eighth leaves more collisions
_RELIEF_PASSES = 3
_MEASURED_ROWS = 1 << 14  # for the range of the lengths that faiss stores


def train_residual(
    sample: Sample, trained: slice, bits: Sequence[int], trainer: Trainer, run: Run
) -> tuple[Array, Array]:
    """All levels' centers from some of the points, and what they leave of the first points."""
    weights, trainer = sample.weights_of(trained), trainer.with_passes(_PASSES)
    with serial_blas(), run.progress("Training RQ", len(bits)) as advance:
        run = run.quiet()
        tables = [_level(sample.points[trained], 1 << bits[0], weights, trainer, run.child(0))]
        coder = ResidualCoder(tables[0])
        points, beams = coder.working(sample.points), np.empty((len(sample.points), 1, 0), np.int32)
        for level in range(1, len(bits)):
            advance()
            beams = _extend(coder, points, beams, run)
            residuals, masses = _draw(
                coder, points[trained], beams[trained], weights, 1 << bits[level], run
            )
            table = _level(residuals, 1 << bits[level], masses, trainer, run.child(level))
            coder.add_level(table)
            tables.append(table / coder.unit)
        points = points[:_MEASURED_ROWS]
        best = _extend(coder, points, beams[:_MEASURED_ROWS], run)[:, :1]
    return np.concatenate(tables), coder.follow(points, best)[0][0] / coder.unit


def _level(points: Array, k: int, weights: Array | None, trainer: Trainer, run: Run) -> Array:
    """One level's centers. Thin ones go to split the largest clusters, unless that adds error.

    A center with few rows is a wasted token, and it fits those rows better than it will new ones.
    """
    centers, vectors = trainer.centers(points, k, weights, run), ArrayVectors(points)
    if not getattr(trainer.refiner, "fits_all_rows", False):
        return centers  # the papers' methods keep their own result
    labels, before = nearest(vectors, centers, run)
    masses, has_spread = np.bincount(labels, weights, k), np.bincount(labels, before, k) > 0
    is_thin = masses < masses.mean() / _THIN
    largest = [j for j in np.argsort(-masses, kind="stable") if has_spread[j] and not is_thin[j]]
    if not is_thin.any() or not largest:
        return centers
    moved, rng = centers.copy(), run.child("thin").rng
    for thin, large in zip(np.flatnonzero(is_thin), largest, strict=False):
        member = points[rng.choice(np.flatnonzero((labels == large) & (before > 0)))]
        nudge = (member - centers[large]) / 16  # two close centers cut the cluster in half
        moved[thin], moved[large] = centers[large] + nudge, centers[large] - nudge
    for _ in range(_RELIEF_PASSES):
        sums = sum_rows(vectors, nearest(vectors, moved, run)[0], k, weights, run)
        moved = sums.centers(False, idle=moved)
    return moved if sums.distortion(moved) <= np.average(before, weights=weights) else centers


def _extend(coder: ResidualCoder, points: Array, beams: Array, run: Run) -> Array:
    def extend(rows: slice) -> Array:
        return coder.extend(points[rows], beams[rows], coder.width)

    return np.concatenate(run.map(extend, coder.blocks(len(points))))


def _draw(
    coder: ResidualCoder, points: Array, beams: Array, weights: Array | None, k: int, run: Run
) -> tuple[Array, Array | None]:
    """Residuals to train a level of k centers on, and their weights.

    Encoding keeps several paths in play, so a level must serve the runners-up too.
    """
    count, width = len(points), min(_TRAINED_BEAM, beams.shape[1])
    drawn = np.arange(min(count * width, max(_RESIDUALS_PER_CENTER * k, 1 << 14)))
    owners, places = drawn % count, (drawn % count + drawn // count) % width
    residuals = np.empty((len(drawn), points.shape[1]), np.float32)

    def follow(rows: slice) -> None:
        paths = beams[owners[rows], places[rows], None]
        residuals[rows] = coder.follow(points[owners[rows]], paths)[0][0]

    run.map(follow, row_blocks(*residuals.shape))
    return residuals, None if weights is None else weights[owners]
