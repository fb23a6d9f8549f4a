from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array


@dataclass(frozen=True)
class EntropyWeighted:
    """Euclidean distance on columns scaled to [0, 1] and weighted by unevenness (Sheng, 2016)."""

    def fit(self, vectors: vqkit.Vectors, weights: Array | None, run: vqkit.Run) -> vqkit.Space:
        columns, low, span = _column_weights(vectors, weights, run)
        scale = np.divide(np.sqrt(columns), span, out=np.zeros_like(span), where=span > 0)
        return vqkit.Space(shift=low, scale=scale)


def _column_weights(
    vectors: vqkit.Vectors, weights: Array | None, run: vqkit.Run
) -> tuple[Array, Array, Array]:
    """Each column's weight, least value and range. Rows count by their weight."""
    count = len(vectors) if weights is None else np.count_nonzero(weights)
    total = len(vectors) if weights is None else weights.sum(dtype=np.float64)

    def counted(rows: slice) -> tuple[Array, Array]:
        """The block's rows that have weight, and their weights, which sum to 1 over all blocks."""
        block = vectors.read(rows).astype(np.float64)
        shares = np.ones(len(block)) if weights is None else weights[rows].astype(np.float64)
        return block[shares > 0], shares[shares > 0] / total

    def extremes(rows: slice) -> Array:
        block = counted(rows)[0]
        return np.array([block.min(axis=0, initial=np.inf), -block.max(axis=0, initial=-np.inf)])

    def moments(rows: slice) -> Array:
        block, shares = counted(rows)
        block -= np.minimum(low, 0)
        logs = np.log(block, out=np.zeros_like(block), where=block > 0)
        means = np.einsum("i,ij->j", shares, block)
        return np.array([means, np.einsum("i,ij,ij->j", shares, block, logs)])

    blocks = vqkit.row_blocks(*vectors.shape)
    low, negated_high = np.min(run.map(extremes, blocks, "Weighing columns"), axis=0)
    span = -negated_high - low
    mean, mean_x_log_x = np.sum(run.map(moments, blocks, "Weighing columns"), axis=0)
    # With p = x / Σx, one less the entropy is (E[x ln x] / E[x] − ln E[x]) / ln n.
    varies, unevenness = span > 0, np.zeros(vectors.dim)
    excess = mean_x_log_x[varies] / mean[varies] - np.log(mean[varies])
    unevenness[varies] = excess.clip(1e-300) / np.log(max(count, 2))
    return unevenness / (unevenness.sum() or 1), low, span
