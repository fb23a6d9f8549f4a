"""Lloyd's method on a back end: many small k-means problems at once."""

from dataclasses import replace

import numpy as np

from vqkit import constants
from vqkit.engine.backend import Backend, Clusters
from vqkit.engine.tiles import Candidates, Tiles, cluster_sizes
from vqkit.runtime.arrays import Array


def lloyd_in_groups(
    scorer: Backend,
    tiles: Tiles,
    means: Array,
    shares: Array,
    passes: int,
    favor_small: bool = False,
) -> tuple[Clusters, Array]:
    """Run up to `passes` of Lloyd's passes in each group g of rows, among its `shares[g]` centers.

    `means` lists the centers group by group, in working units. With `favor_small`, distances get
    their `join_factors`. Returns the clusters, and a label for each row of `tiles.ids`.
    """
    candidates, factors = Candidates.ranges(shares), None
    for _ in range(passes):
        labels = scorer.nearest(scorer.table(means), tiles, candidates, factors).labels
        clusters = scorer.clusters(tiles.ids, labels, len(means), idle=means)
        if np.array_equal(means, clusters.means):
            break
        means = clusters.means
        if favor_small:
            factors = join_factors(cluster_sizes(labels, len(means)))
    return clusters, labels


def join_factors(sizes: Array) -> Array:
    """n / (n + 1): what joining a cluster of n rows costs, as a share of the squared distance.

    In many dimensions a mean of few rows is far from every other row, and starves without this.
    """
    return np.asarray(np.maximum(sizes / (sizes + 1), 0.5), np.float32)


def divide_groups(
    scorer: Backend, tiles: Tiles, most: Array, k: int, passes: int, rng: np.random.Generator
) -> tuple[Clusters, Array]:
    """Share k centers among the groups of the tiles by their error, and cluster each group.

    Group g gets at least one if it has rows, and at most `most[g]`. Returns the clusters, group by
    group, and each group's share.
    """
    if (narrowed := scorer.narrowed(tiles.ids)) is not None:
        narrow, columns = narrowed
        tiles = replace(tiles, ids=narrow.all_ids())
        clusters, shares = divide_groups(narrow, tiles, most, k, passes, rng)
        means = np.zeros((k, scorer.dim), scorer.mean_type)
        means[:, columns] = clusters.means
        return clusters._replace(means=means), shares
    groups = tiles.row_groups()
    most = most * (cluster_sizes(groups, len(most)) > 0)
    starts = np.sort(scorer.draw_starts(tiles, most, rng.random((k, constants.START_TRIES))))
    shares = cluster_sizes(groups[starts], len(most))
    means = scorer.points(tiles.ids[starts])
    return lloyd_in_groups(scorer, tiles, means, shares, passes, constants.FAVOR_SMALL)[0], shares
