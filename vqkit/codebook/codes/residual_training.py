"""Training a residual quantizer: each level clusters what the earlier ones left."""

from collections.abc import Sequence

import numpy as np

from vqkit.codebook.codes.base import Sample
from vqkit.codebook.codes.residual_coder import ResidualCoder, serial_blas
from vqkit.codebook.codes.trainer import Trainer
from vqkit.runtime.arrays import Array, row_blocks
from vqkit.runtime.run import Run

_TRAINED_BEAM = 2  # one alone leaves centers that only it would pick, and more give more error
_PASSES = 6  # twice as many gain 0.2%
_RESIDUALS_PER_CENTER = 400  # three times as many take three times as long, for 0.5% less error
_MEASURED_ROWS = 1 << 14  # for the range of the lengths that faiss stores


def train_residual(
    sample: Sample, trained: slice, bits: Sequence[int], trainer: Trainer, run: Run
) -> tuple[Array, Array]:
    """All levels' centers from some of the points, and what they leave of the first points."""
    weights, trainer = sample.weights_of(trained), trainer.with_passes(_PASSES)
    with serial_blas(), run.progress("Training RQ", len(bits)) as advance:
        run = run.quiet()
        tables = [trainer.centers(sample.points[trained], 1 << bits[0], weights, run.child(0))]
        coder = ResidualCoder(tables[0])
        points, beams = coder.working(sample.points), np.empty((len(sample.points), 1, 0), np.int32)
        for level in range(1, len(bits)):
            advance()
            beams = _extend(coder, points, beams, run)
            residuals, masses = _draw(
                coder, points[trained], beams[trained], weights, 1 << bits[level], run
            )
            table = trainer.centers(residuals, 1 << bits[level], masses, run.child(level))
            coder.add_level(table)
            tables.append(table / coder.unit)
        points = points[:_MEASURED_ROWS]
        best = _extend(coder, points, beams[:_MEASURED_ROWS], run)[:, :1]
    return np.concatenate(tables), coder.follow(points, best)[0][0] / coder.unit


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
