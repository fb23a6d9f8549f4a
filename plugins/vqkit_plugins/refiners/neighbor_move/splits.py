"""What a second center would gain in each of some clusters."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import vqkit
from vqkit import Array, Tiles, constants
from vqkit_plugins.refiners.neighbor_move.lists import Scan


class Splits(NamedTuple):
    """Trial splits of some clusters."""

    clusters: Array
    gains: Array
    """The fall in squared error."""
    halves: Array
    """The two means of each, of shape (clusters, 2, columns)."""
    sizes: Array
    """How many rows each of those is the mean of."""


def try_splits(
    scorer: vqkit.Backend, means: Array, scan: Scan, chosen: Array, rng: np.random.Generator
) -> Splits:
    """The better of two splits for each chosen cluster: through its bulk, or around far rows."""
    splits = _halve(scorer, means, scan, chosen, rng)
    _try_far_rows(scorer, means, scan, splits, rng)
    return splits


def _halve(
    scorer: vqkit.Backend, means: Array, scan: Scan, chosen: Array, rng: np.random.Generator
) -> Splits:
    """Run 2-means on a few rows of each chosen cluster, which are drawn by their error."""
    tiles, found, tally, _ = scan
    counts = np.zeros(len(tally.sizes))
    counts[chosen] = constants.SPLIT_ROWS
    places, weights = scorer.draw(tiles, found, tally, counts, rng)
    drawn = scorer.take(tiles.ids[places], weights)
    chosen, groups = np.unique(found.labels[places], return_inverse=True)
    grouped = Tiles.grouped(drawn.all_ids(), groups.astype(np.int32), len(chosen))
    # Two starts on opposite sides of the mean cut through it, where two rows would take off a few.
    firsts = grouped.ids[np.searchsorted(grouped.row_groups(), np.arange(len(chosen)))]
    steps = (drawn.points(firsts) - means[chosen]) / 2
    starts = np.stack([means[chosen] - steps, means[chosen] + steps], axis=1)
    flat, twos = starts.reshape(-1, scorer.dim), np.full(len(chosen), 2)
    halves, sides = vqkit.lloyd_in_groups(
        drawn, grouped, flat, twos, constants.SEED_PASSES, constants.FAVOR_SMALL
    )
    pairs, masses = halves.means.reshape(starts.shape), halves.masses.reshape(-1, 2)
    gaps = (pairs[:, 0] - pairs[:, 1]).astype(np.float64)
    gains = masses.prod(axis=1) / masses.sum(axis=1) * np.square(gaps).sum(axis=1)
    # A row or two on their own say nothing of the others that they stand for.
    sizes = vqkit.cluster_sizes(sides, masses.size).reshape(-1, 2)
    own_weights = np.ones(len(sides)) * scorer.weights_of(tiles.ids[places[grouped.ids]])
    own_masses = np.bincount(sides, own_weights, masses.size).reshape(-1, 2)
    gains *= np.where(sizes <= 2, own_masses / masses.clip(1e-300), 1).min(axis=1)
    # Any split gains about two rows' error, by fitting its means to just the rows that it sees.
    luck = 2 * halves.errors.reshape(-1, 2).sum(axis=1)
    gains = (gains - luck / sizes.sum(axis=1)).clip(0) + luck / tally.sizes[chosen]
    return Splits(chosen, gains, pairs, sizes)


def _try_far_rows(
    scorer: vqkit.Backend, means: Array, scan: Scan, splits: Splits, rng: np.random.Generator
) -> None:
    """Put a center on a far row of each cluster, and take that as the split where it gains more.

    A small group at a cluster's edge has too few of the drawn rows to be noticed among them.
    """
    (tiles, found, tally, _), tried = scan, splits.clusters
    limits = np.full(len(means), np.inf, np.float32)
    limits[tried] = constants.FAR_OUT / 2 * tally.errors[tried] / tally.masses[tried]
    distances = found.distances()
    far = np.flatnonzero(distances > limits[found.labels]).astype(np.int32)
    if len(far) == 0:
        return
    grouped = Tiles.grouped(far, np.searchsorted(tried, found.labels[far]).astype("i4"), len(tried))
    groups, distances = grouped.row_groups(), distances[grouped.ids]
    grouped = replace(grouped, ids=tiles.ids[grouped.ids])
    weights = scorer.weights_of(grouped.ids)

    # The least of these exponential times falls to a row in proportion to its squared excess.
    excess = np.float64(distances - limits[tried][groups])
    times = rng.exponential(size=len(far)) / (weights * excess**2)
    least, sites = np.full(len(tried), np.inf), np.zeros(len(tried), np.int32)
    np.minimum.at(least, groups, times)
    sites[groups[times == least[groups]]] = grouped.ids[times == least[groups]]
    own_site = vqkit.Candidates.of(np.arange(len(tried))[:, None])
    at_sites = scorer.nearest(scorer.table(scorer.points(sites)), grouped, own_site)
    joins = at_sites.first_distances < distances
    joined = scorer.clusters(grouped.ids[joins], groups[joins], len(tried))
    gains = np.bincount(groups, weights * distances * joins, len(tried)) - joined.errors
    sizes = vqkit.cluster_sizes(groups[joins], len(tried))
    gains -= scan.lone_charges(sizes)
    better = gains > splits.gains
    splits.gains[better] = gains[better]
    splits.halves[better, 0], splits.halves[better, 1] = means[tried[better]], joined.means[better]
    splits.sizes[better, 0], splits.sizes[better, 1] = tally.sizes[tried[better]], sizes[better]
