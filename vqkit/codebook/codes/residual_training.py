"""Training a residual quantizer: each level clusters what the earlier ones left."""

import numpy as np
from threadpoolctl import threadpool_limits

from vqkit.codebook.codes.base import Sample
from vqkit.codebook.codes.trainer import Trainer
from vqkit.kernels.beam import extend_beams
from vqkit.runtime.arrays import Array, read_only, spans, squarable_scale
from vqkit.runtime.run import Run

_TRAINED_BEAM = 3
_PASSES = 6


def train_residual(
    sample: Sample, trained: slice, levels: int, k: int, beam: int, trainer: Trainer, run: Run
) -> tuple[Array, Array]:
    """Tables of shape (levels, k, dim) from some of the points, and what they leave of each."""
    points, weights = sample.points, sample.weights_of(trained)
    tables = np.empty((levels, k, points.shape[1]), np.float32)
    beams = points[:, None]
    with threadpool_limits(1, "blas"), run.progress("Training RQ", levels) as advance:
        for level in range(levels):
            # Encoding keeps several codes in play, so a level must serve the runners-up too.
            kept = beams[trained, :_TRAINED_BEAM].reshape(-1, points.shape[1])
            repeated = None if weights is None else np.repeat(weights, len(kept) // len(weights))
            tables[level] = trainer.with_passes(_PASSES).centers(
                kept, k, repeated, run.quiet().child(level)
            )
            beams = _extend(beams, tables[level], beam, run)
            advance()
    return tables, beams[:, 0]


def _extend(beams: Array, centers: Array, beam: int, run: Run) -> Array:
    """For each point, the least residuals that any of its residuals leaves with any center."""
    count, width, dim = beams.shape
    extended = np.empty((count, beam, dim), np.float32)
    origin = centers.mean(axis=0)
    unit = np.float32(squarable_scale(np.abs(centers - origin).max()))
    shifted = (centers - origin) * unit
    slopes, norms = -2 * shifted.T, np.vecdot(shifted, shifted)

    def extend_block(rows: slice) -> None:
        residuals = (beams[rows].reshape(-1, dim) - origin) * unit
        distances = residuals @ slopes
        distances += norms
        distances += np.vecdot(residuals, residuals)[:, None]
        extend_beams(
            read_only(beams[rows]),
            centers,
            distances.reshape(-1, width * len(centers)),
            extended[rows],
        )

    run.map(extend_block, spans(count, 128))
    return extended
