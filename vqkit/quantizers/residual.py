"""Training a residual quantizer: each stage clusters what the earlier ones left."""

import numpy as np
from threadpoolctl import threadpool_limits

from vqkit.arrays import Array, read_only, spans
from vqkit.kernels.beam import extend_beams
from vqkit.quantizers.problem import Trainer
from vqkit.run import Run

CENTERS = 256
BEAM = 5  # as in faiss, which encodes with these tables
_TRAINED_BEAM = 3
_PASSES = 6


def train_residual(
    points: Array, trained: slice, stages: int, weights: Array | None, trainer: Trainer, run: Run
) -> tuple[Array, Array]:
    """Tables of shape (stages, 256, dim) from some of the points, and what they leave of each."""
    tables = np.empty((stages, CENTERS, points.shape[1]), np.float32)
    beams = points[:, None]
    with threadpool_limits(1, "blas"), run.progress("Training RQ", stages) as advance:
        for stage in range(stages):
            # Encoding keeps several codes in play, so a stage must serve the runners-up too.
            kept = beams[trained, :_TRAINED_BEAM].reshape(-1, points.shape[1])
            repeated = None if weights is None else np.repeat(weights, len(kept) // len(weights))
            tables[stage] = trainer.with_passes(_PASSES).centers(
                kept, CENTERS, repeated, run.quiet().child(stage)
            )
            beams = _extend(beams, tables[stage], run)
            advance()
    return tables, beams[:, 0]


def _extend(beams: Array, centers: Array, run: Run) -> Array:
    """For each point, the least residuals that any of its residuals leaves with any center."""
    count, width, dim = beams.shape
    extended = np.empty((count, BEAM, dim), np.float32)
    origin = centers.mean(axis=0)
    unit = np.float32(1 / max(np.abs(centers - origin).max(), 1e-37))
    shifted = (centers - origin) * unit
    slopes, norms = -2 * shifted.T, np.vecdot(shifted, shifted)

    def extend_block(rows: slice) -> None:
        residuals = (beams[rows].reshape(-1, dim) - origin) * unit
        distances = residuals @ slopes
        distances += norms
        distances += np.vecdot(residuals, residuals)[:, None]
        extend_beams(
            read_only(beams[rows]), centers, distances.reshape(-1, width * CENTERS), extended[rows]
        )

    run.map(extend_block, spans(count, 128))
    return extended
