"""Moving centers from where they are least needed to where they are most."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

import vqkit
from vqkit import Array, Tiles, constants
from vqkit_plugins.refiners.neighbor_move.lists import Scan
from vqkit_plugins.refiners.neighbor_move.splits import try_splits


class Moves(NamedTuple):
    """Center `donors[i]` has taken half of cluster `split[i]`."""

    split: Array
    donors: Array
    gain: float
    """The fall in squared error that this should bring."""


class Relocator:
    """Uses cheap centers to split costly clusters, where that gains `price` times the cost."""

    def __init__(
        self, scorer: vqkit.Backend, k: int, price: float, rng: np.random.Generator
    ) -> None:
        self._scorer, self._price, self._rng = scorer, price, rng
        self._yields = np.ones(k)
        """The share of its error that each cluster's last trial split saved."""

    def relocate(self, means: Array, scan: Scan, crowding: float = 0) -> Moves:
        """Move centers, updating the means and the scan's labels. See `constants.CROWDING`."""
        tally, k = scan.tally, len(means)
        excess = (tally.masses / tally.masses.mean() - 1).clip(0) * tally.errors.mean()
        needs, heirs = tally.errors + excess * (crowding > 0), _heirs(scan)
        # A few rows all go to one heir, whose mean then meets them part of the way.
        merging = tally.masses[heirs] / (tally.masses[heirs] + tally.masses).clip(1e-300)
        prices = np.where(scan.are_thin, merging * max(1, self._price), self._price)
        costs = (tally.removal_costs * prices - scan.lone_charges(tally.sizes)).clip(0)
        hopes = needs * self._yields * (tally.sizes > 1)
        share = np.clip(tally.contrast / 2, constants.LEAST_TRIED, 1)
        count = int(max(2 * constants.FLAT_UP_TO, k * share))
        cheapest = np.argsort(costs, kind="stable")[:count]
        # Error beyond the usual for so many rows is likely to be structure, so it goes first.
        unusual = (tally.errors - tally.masses * tally.errors.sum() / tally.masses.sum()).clip(0)
        promises = hopes + constants.FAR_OUT * unusual * self._yields
        worst = np.argsort(-promises, kind="stable")[:count]
        worst = worst[hopes[worst] > costs[cheapest[0]]]
        if len(worst) == 0:
            return Moves(worst, worst, 0.0)
        splits = try_splits(self._scorer, means, scan, worst, self._rng)
        worths = splits.gains + crowding * excess[splits.clusters]
        # A trial may have missed what there is to gain, so hope only fades.
        faded = self._yields[splits.clusters] / 4
        self._yields[splits.clusters] = np.maximum(worths / needs[splits.clusters], faded)
        slots, donors = _pair_up(splits.clusters, worths, cheapest, costs, heirs)
        split = splits.clusters[slots]
        if len(split):
            self._yields[split] = self._yields[donors] = self._yields[heirs[donors]] = 1
            self._hand_over(means, scan, split, donors, splits.halves[slots], splits.sizes[slots])
        return Moves(split, donors, float(splits.gains[slots].sum() - costs[donors].sum()))

    def _hand_over(
        self, means: Array, scan: Scan, split: Array, donors: Array, halves: Array, sizes: Array
    ) -> None:
        """Send the donors' rows to their neighbors, then the split clusters' to their halves."""
        scorer, k = self._scorer, len(means)
        factors = np.ones(k, np.float32)
        factors[donors] = 1e9
        places, tiles = _rows_of(scan, donors)
        found = scorer.nearest(scorer.table(means), tiles, scan.candidates, factors)
        scan.found.labels[places] = found.rivals

        means[split], means[donors] = halves[:, 0], halves[:, 1]
        pairs = np.zeros((k, 2), np.int32)
        pairs[split] = np.column_stack([split, donors])
        places, tiles = _rows_of(scan, split)
        factors[pairs[split]] = vqkit.join_factors(sizes)
        found = scorer.nearest(scorer.table(means), tiles, vqkit.Candidates.of(pairs), factors)
        scan.found.labels[places] = found.labels
        # Means of so few rows would lie too far out for other rows to find them.
        means[:] = scorer.clusters(tiles.ids, found.labels, k, idle=means).means


def _heirs(scan: Scan) -> Array:
    """For each cluster, the second choice of one of its rows."""
    found, heirs = scan.found, np.arange(len(scan.tally.sizes), dtype=np.int32)
    # A row that has just moved has its new cluster as its rival, and left its second choice.
    has_moved = found.labels == found.rivals
    heirs[found.labels] = np.where(has_moved, scan.tiles.row_groups(), found.rivals)
    return heirs


def _rows_of(scan: Scan, clusters: Array) -> tuple[Array, Tiles]:
    """Where these clusters' rows lie in the scan, and their tiles."""
    is_wanted = np.zeros(len(scan.tally.sizes), bool)
    is_wanted[clusters] = True
    places = np.flatnonzero(is_wanted[scan.found.labels]).astype(np.int32)
    tiles = Tiles.grouped(places, scan.found.labels[places], len(is_wanted))
    return tiles.ids, replace(tiles, ids=scan.tiles.ids[tiles.ids])


def _pair_up(
    tried: Array, gains: Array, cheapest: Array, costs: Array, heirs: Array
) -> tuple[Array, Array]:
    """Match the best splits, as places in `tried`, with the cheapest centers, while that pays.

    A center is cheap because its heir is near, so the two never both leave.
    """
    leaving: set[int] = set()
    staying: set[int] = set()
    offers, pairs = zip(cheapest.tolist(), heirs[cheapest].tolist(), strict=True), []
    for slot in np.argsort(-gains, kind="stable").tolist():
        cluster = int(tried[slot])
        if cluster in leaving:
            continue
        staying.add(cluster)
        free = (offer for offer in offers if offer[0] not in staying and offer[1] not in leaving)
        donor, heir = next(free, (-1, -1))
        if donor < 0 or gains[slot] <= costs[donor]:
            break
        leaving.add(donor)
        staying.add(heir)
        pairs.append((slot, donor))
    slots, donors = np.array(pairs, np.int64).reshape(-1, 2).T
    return slots, donors
