"""Lloyd's method on a scorer: many small k-means problems at once."""

import numpy as np

from vqkit.engine.scorer import Clusters, Scorer
from vqkit.engine.tiles import Candidates, Tiles
from vqkit.runtime.arrays import Array


def lloyd_in_groups(
    scorer: Scorer, tiles: Tiles, means: Array, shares: Array, passes: int
) -> tuple[Clusters, Array]:
    """Run up to `passes` of Lloyd's passes in each group g of rows, among its `shares[g]` centers.

    `means` lists the centers group by group, in working units. Returns the clusters, and a label
    for each row of `tiles.ids`.
    """
    candidates = Candidates.ranges(shares)
    for _ in range(passes):
        labels = scorer.nearest(scorer.table(means), tiles, candidates).labels
        clusters = scorer.clusters(tiles.ids, labels, len(means), idle=means)
        if np.array_equal(means, clusters.means):
            break
        means = clusters.means
    return clusters, labels
