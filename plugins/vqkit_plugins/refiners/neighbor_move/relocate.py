"""Moving centers from where they are least needed to where they are most."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import vqkit
from vqkit import Array
from vqkit_plugins.refiners.neighbor_move.plan import Plan

_SPLIT_PASSES = 2
_TRIED_ROWS = 64  # of a cluster, on average
_STARVED = 8  # rows
_TRIED_SHARE = 6  # at most one cluster in this many is tried in a pass
_MOST_GAINED = 0.3  # a split seldom saves more of a cluster's error than this


class Splits(NamedTuple):
    """Trial splits of some clusters. Halves 2i and 2i + 1 belong to the i-th."""

    gains: Array
    halves: vqkit.Clusters
    sizes: Array
    """The rows in each half."""


def _regroup(ids: Array, groups: Array, count: int) -> tuple[Array, vqkit.Tiles]:
    """Tiles of the rows whose group isn't -1, and where those rows lie in `ids`."""
    places = np.flatnonzero(groups >= 0).astype(np.int32)
    tiles = vqkit.Tiles.grouped(places, groups[places], count)
    return tiles.ids, replace(tiles, ids=ids[tiles.ids])


def try_splits(
    scorer: vqkit.Scorer,
    means: Array,
    chosen: Array,
    ids: Array,
    found: vqkit.Found,
    rng: np.random.Generator,
) -> Splits:
    """Split each chosen cluster in two, starting along a row that is likely to lie far out."""
    count = len(chosen)
    slots = np.full(len(means), -1, np.int32)
    slots[chosen] = np.arange(count)
    places, tiles = _regroup(ids, slots[found.labels], count)
    if len(places) == 0:  # none of their rows is among these
        places, tiles = _regroup(ids[:1], np.zeros(1, np.int32), count)
    groups = tiles.row_groups()

    distances = np.minimum(found.first_distances[places], found.rival_distances[places])
    pull = np.cumsum(distances * scorer.weights_of(tiles.ids), dtype=np.float64)
    bounds = np.concatenate([[0], pull])[np.searchsorted(groups, np.arange(count + 1))]
    drawn = np.searchsorted(pull, bounds[:-1] + rng.random(count) * (bounds[1:] - bounds[:-1]))
    step = (scorer.points(tiles.ids[drawn.clip(max=len(places) - 1)]) - means[chosen]) / 2
    pairs = np.stack([means[chosen] - step, means[chosen] + step], axis=1).reshape(2 * count, -1)
    halves, sides = vqkit.lloyd_in_groups(scorer, tiles, pairs, np.full(count, 2), _SPLIT_PASSES)
    gaps, masses = halves.means[::2] - halves.means[1::2], halves.masses.reshape(count, 2)
    gains = masses.prod(axis=1) / masses.sum(axis=1).clip(1e-300) * np.vecdot(gaps, gaps)
    return Splits(gains, halves, vqkit.cluster_sizes(sides, 2 * count))


def relocate(
    scorer: vqkit.Scorer,
    clusters: vqkit.Clusters,
    candidates: vqkit.Candidates,
    scan: tuple[vqkit.Tiles, vqkit.Found, vqkit.Tally],
    plan: Plan,
    rng: np.random.Generator,
) -> Array:
    """Use cheap centers to split costly clusters. Updates the clusters and the scan's labels.

    Costs and gains are those for unseen rows, so no center is spent on a lone outlier. Returns
    the centers that moved.
    """
    (tiles, found, tally), means, k = scan, clusters.means, len(clusters.means)
    costs = plan.relocation_price * tally.removal_costs * (1 - 1 / np.maximum(tally.sizes, 1)) ** 2
    # A starved center whose few rows are like any others only seems useful because they placed it.
    is_ordinary = tally.removal_costs < 1.5 * tally.sizes * tally.errors.sum() / tally.sizes.sum()
    costs[is_ordinary & (tally.sizes < min(_STARVED, tally.sizes.mean() / 16))] = 0
    cheapest = np.argsort(costs, kind="stable")[: max(1, k // _TRIED_SHARE)]
    worst = np.argsort(-tally.errors, kind="stable")[: len(cheapest)]
    worst = worst[tally.errors[worst] * _MOST_GAINED > costs[cheapest]]
    if len(worst) == 0:
        return worst
    recent = slice(-int(_TRIED_ROWS * plan.unevenness * k), None)
    splits = try_splits(
        scorer, means, worst, tiles.ids[recent], vqkit.Found(*(a[recent] for a in found)), rng
    )
    overfit = (splits.halves.errors / np.maximum(splits.sizes - 1, 1)).reshape(-1, 2).sum(axis=1)
    tried = splits.sizes.reshape(-1, 2)
    gains = (
        (tried.min(axis=1) > 2)
        * (splits.gains - overfit)
        * tally.sizes[worst]
        / tried.sum(axis=1).clip(1)
    )
    gains = np.maximum(gains, 1e-6 * tally.errors[worst] * (tried.min(axis=1) > 2))
    heirs = np.arange(k)  # for each cluster, the rival of one of its rows
    heirs[found.labels[::4]] = found.rivals[::4]
    slots, donors = _pair_up(worst, gains, cheapest, costs, heirs)
    if len(donors) == 0:
        return donors

    # A donor's rows go to their nearest neighbor that stays.
    freed = np.full(k, -1, np.int32)
    freed[donors] = donors
    places, orphans = _regroup(tiles.ids, freed[found.labels], k)
    factors = np.where(freed < 0, np.float32(1), np.float32(1e9))
    found.labels[places] = scorer.nearest(scorer.table(means), orphans, candidates, factors).rivals

    # The rows of a split cluster will find its other half by themselves, in the next pass.
    split = worst[slots]
    means[split], means[donors] = splits.halves.means[2 * slots], splits.halves.means[2 * slots + 1]
    clusters.masses[donors] = clusters.masses[split] = clusters.masses[split] / 2
    return np.concatenate([split, donors])


def _pair_up(
    worst: Array, gains: Array, cheapest: Array, costs: Array, heirs: Array
) -> tuple[Array, Array]:
    """Match the best splits, as places in `worst`, with the cheapest centers, while that pays.

    A center is cheap because its heir is near, so the two never both leave.
    """
    busy: set[int] = set()
    offers, pairs = zip(cheapest.tolist(), heirs[cheapest].tolist(), strict=True), []
    for slot in np.argsort(-gains, kind="stable").tolist():
        cluster = int(worst[slot])
        if cluster in busy:
            continue
        offer = next((o for o in offers if o[0] != cluster and busy.isdisjoint(o)), None)
        if offer is None or gains[slot] <= costs[offer[0]]:
            break
        busy.update((cluster, *offer))
        pairs.append((slot, offer[0]))
    slots, donors = np.array(pairs, np.int64).reshape(-1, 2).T
    return slots, donors
