"""Many small k-means problems at once."""

from __future__ import annotations

import numpy as np

import vqkit
from vqkit import Array


def lloyd_in_groups(
    scorer: vqkit.Scorer, tiles: vqkit.Tiles, means: Array, shares: Array, passes: int
) -> tuple[vqkit.Clusters, Array]:
    """Lloyd's passes in each group g among its `shares[g]` centers. Labels go with `tiles.ids`."""
    candidates = vqkit.Candidates.ranges(shares)
    for _ in range(passes):
        labels = scorer.nearest(scorer.table(means), tiles, candidates).labels
        clusters = scorer.clusters(tiles.ids, labels, len(means), idle=means)
        if np.array_equal(means, clusters.means):
            break
        means = clusters.means
    return clusters, labels
