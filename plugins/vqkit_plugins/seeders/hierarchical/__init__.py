from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, Partition, Tiles, constants, option
from vqkit.kernels import LANES
from vqkit_plugins.seeders.hierarchical.swaps import cluster_by_swaps


@dataclass(frozen=True)
class Hierarchical:
    """Cluster into √k groups, then share the centers among the groups by their error."""

    swaps: int | None = option(
        None, "for k up to 32, the random swaps that must fail together: 100 by default", least=0
    )

    takes_sparse = True

    def seed(self, rows: vqkit.Rows, k: int, run: vqkit.Run) -> Partition:
        scorer = rows.scorer(k)
        if k <= constants.SEARCHED_UP_TO and scorer.has_costly_centers:
            means, labels = _at_rows(scorer, k, run.rng)
        elif 1 < k <= constants.SEARCHED_UP_TO:
            swaps = constants.SWAPS if self.swaps is None else self.swaps
            means, labels = _through_pieces(scorer, k, swaps, run.rng)
        else:
            means, labels = _in_two_levels(scorer, k, run.rng)
        return Partition(scorer.centers_at(means), labels)

    def seed_pairs(self, scorer: vqkit.Backend, members: list[Array]) -> Array:
        """Two means for each list of shuffled rows, all at once. `bisecting` asks for this."""
        tiles = Tiles.of_groups([ids[: constants.SPLIT_ROWS] for ids in members])
        rng, most = scorer.run.child(int(members[0][0])).rng, np.full(len(members), 2)
        halves, _ = vqkit.divide_groups(scorer, tiles, most, most.sum(), constants.SEED_PASSES, rng)
        return halves.means


def _at_rows(scorer: vqkit.Backend, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """k rows by greedy k-means++ on a sample, and each row's label.

    This is for sparse rows, whose pieces would each be a dense mean.
    """
    size = min(len(scorer), constants.GROUP_ROWS * k)
    ids = np.sort(rng.choice(len(scorer), size, replace=False)).astype(np.int32)
    draws = rng.random((k, LANES))  # a non-zero meets so many tries in one step
    means = scorer.points(ids[scorer.draw_starts(Tiles.of(ids), np.array([k]), draws)])
    return means, scorer.nearest(scorer.table(means), Tiles.of(scorer.all_ids())).labels


def _in_two_levels(scorer: vqkit.Backend, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """k means, and each row's label."""
    count, passes, everyone = math.isqrt(k), constants.SEED_PASSES, Tiles.of(scorer.all_ids())
    # The groups come from a uniform sample. Rows that it misses then stand out by their error.
    sample = rng.choice(len(scorer), min(len(scorer), constants.GROUP_ROWS * count), replace=False)
    tiles = Tiles.of(np.sort(sample).astype(np.int32))
    groups, _ = vqkit.divide_groups(scorer, tiles, np.array([count]), count, passes, rng)
    found = scorer.nearest(scorer.table(groups.means), everyone)
    tally = scorer.tally(everyone, found, count)

    needs = tally.masses / tally.masses.sum() + tally.errors / (tally.errors.sum() or 1)
    counts = 2 + k * constants.SEED_ROWS * needs / needs.sum()
    ids, weights = scorer.draw(everyone, found, tally, counts, rng)
    drawn = scorer.take(ids, weights)
    homes = found.labels[ids]
    tiles = Tiles.grouped(drawn.all_ids(), homes, count)
    clusters, shares = vqkit.divide_groups(drawn, tiles, np.full(count, k), k, passes, rng)
    means, masses, _ = clusters
    candidates = vqkit.Candidates.ranges(shares)
    row_weights = np.bincount(homes, weights, count) / vqkit.cluster_sizes(homes, count).clip(1)
    drawn_sizes = masses / np.repeat(row_weights, shares)
    factors = vqkit.join_factors(drawn_sizes) if constants.FAVOR_SMALL else None
    return means, scorer.labels_among(scorer.table(means), found.labels, candidates, factors)


def _through_pieces(
    scorer: vqkit.Backend, k: int, swaps: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Cut the rows into many small pieces, and search for the best k clusters of those.

    With few centers, optima differ by several percent, and local steps don't lead between them.
    """
    ids, count = scorer.all_ids(), constants.PIECES * max(k, constants.FLAT_UP_TO)
    labels = ids if len(ids) <= count else _in_two_levels(scorer, count, rng)[1]
    sizes = vqkit.cluster_sizes(labels, count)
    labels = (np.cumsum(sizes > 0, dtype=np.int32) - 1)[labels]  # without the empty pieces
    pieces = scorer.clusters(ids, labels, int(np.count_nonzero(sizes)))
    if len(pieces.means) > k:
        points = scorer.with_points(pieces.means)
        gaps = points.distances(points.off_sphere().table(pieces.means), points.all_ids())
        gaps = np.minimum(gaps, gaps.T)
        np.fill_diagonal(gaps, 0)
        labels = cluster_by_swaps(gaps, pieces.masses, k, swaps, pieces.errors.sum(), rng)[labels]
    idle = np.repeat(pieces.means[:1], k, axis=0)
    return scorer.clusters(ids, labels, k, idle).means, labels
