from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, Partition

_FLAT_UP_TO = 16  # with so few centers, a second level saves nothing
_COARSE_ROWS, _COARSE_PASSES = 128, 5
_FINE_ROWS, _FINE_PASSES = 32, 3


@dataclass(frozen=True)
class Hierarchical:
    """Cluster into √k groups, then give each group centers in proportion to its weight."""

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        scorer = rows.scorer(k)
        shuffled = run.rng.permutation(len(rows)).astype(np.int32)
        groups, shares = np.zeros(len(rows), np.int32), np.array([k])
        if k > _FLAT_UP_TO:
            count = np.array([math.isqrt(k)])
            _, groups = _divide(scorer, shuffled, groups, count, _COARSE_ROWS, _COARSE_PASSES)
            shares = _shares(groups, rows.weights, count[0], k)
        means, labels = _divide(scorer, shuffled, groups, shares, _FINE_ROWS, _FINE_PASSES)
        return Partition(scorer.centers_at(means), labels)

    def seed_pairs(self, scorer: vqkit.Scorer, members: list[Array]) -> Array:
        """Two means for each list of shuffled rows, all at once. `bisecting` asks for this."""
        heads = [ids[: 2 * _FINE_ROWS] for ids in members]
        groups = np.repeat(np.arange(len(heads), dtype=np.int32), list(map(len, heads)))
        return _means_in_groups(
            scorer, np.concatenate(heads), groups, np.full(len(heads), 2), _FINE_ROWS, _FINE_PASSES
        )


def _shares(groups: Array, weights: Array | None, count: int, k: int) -> Array:
    """Centers for each group: by weight, but at least one, and no more than it has rows."""
    sizes = vqkit.cluster_sizes(groups, count)
    masses = sizes if weights is None else np.bincount(groups, weights, count)
    shares = np.minimum(sizes, 1)
    while missing := k - shares.sum():
        claims = np.cumsum(masses * (shares < sizes))
        extra = np.diff(np.rint(claims / claims[-1] * missing), prepend=0).astype(np.int64)
        shares = np.minimum(shares + extra, sizes)
    return shares


def _divide(
    scorer: vqkit.Scorer, shuffled: Array, groups: Array, shares: Array, rows_each: int, passes: int
) -> tuple[Array, Array]:
    """Cluster every group of rows. Returns the means and each row's label."""
    head = shuffled[: 2 * rows_each * shares.sum()]
    if (vqkit.cluster_sizes(groups[head], len(shares)) < shares).any():
        head = shuffled
    means = _means_in_groups(scorer, head, groups[head], shares, rows_each, passes)
    return means, scorer.labels_among(scorer.table(means), groups, vqkit.Candidates.ranges(shares))


def _means_in_groups(
    scorer: vqkit.Scorer, ids: Array, groups: Array, shares: Array, rows_each: int, passes: int
) -> Array:
    """Run Lloyd in every group at once. A group's first rows are its start and its sample."""
    by_group = vqkit.Tiles.grouped(ids, groups, len(shares))
    groups = by_group.row_groups()
    rank = np.arange(len(ids)) - np.searchsorted(groups, np.arange(len(shares)))[groups]
    means = scorer.points(by_group.ids[rank < shares[groups]])
    sampled = rank < rows_each * shares[groups]
    sample = vqkit.Tiles.grouped(by_group.ids[sampled], groups[sampled], len(shares))
    return vqkit.lloyd_in_groups(scorer, sample, means, shares, passes)[0].means
