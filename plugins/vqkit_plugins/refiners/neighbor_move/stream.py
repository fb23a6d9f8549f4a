"""Centers follow a moving average of small random batches.

The idea is that of e-means (Bessa and colleagues, 2026). Forgetting frees a row from the center
that it helped to place, which is what holds Lloyd's method back in many dimensions.
"""

from __future__ import annotations

import numpy as np

import vqkit
from vqkit import Array, constants
from vqkit.kernels import LANES
from vqkit_plugins.refiners.neighbor_move.lists import Scan, rescue_lost
from vqkit_plugins.refiners.neighbor_move.relocate import Relocator


class Stream:
    """Moves the means in place, and keeps each row's last label."""

    def __init__(
        self, scorer: vqkit.Backend, means: Array, labels: Array, shuffled: Array, run: vqkit.Run
    ) -> None:
        self._scorer, self._run, k = scorer, run, len(means)
        self._ids, self._labels = shuffled, labels[shuffled]
        sizes = vqkit.cluster_sizes(labels, k)
        self._row_weights = np.ones(k)
        """The mean weight of each cluster's rows."""
        if len(scorer.weights):
            self._weigh(np.bincount(labels, scorer.weights, k), sizes)
        self._clusters = vqkit.Clusters(means, sizes / 2 * self._row_weights, np.zeros(k))
        self._charges = np.ones(k, np.float32)

    def _weigh(self, masses: Array, sizes: Array) -> None:
        np.divide(masses, sizes, out=self._row_weights, where=sizes > 0)

    def run_pass(self, around: vqkit.Neighborhood, first: float, last: float) -> Scan:
        """Visit every row, while centers go from remembering `first` rows to `last`."""
        scorer, (means, masses, _) = self._scorer, self._clusters
        n, k = len(scorer), len(means)
        affordable = n * scorer.cost(around.width) / constants.BATCH_COST
        batches = max(1, round(min(n / k / LANES, affordable)))  # a tile of each cluster
        memories = np.geomspace(first, last, batches) * max(1, n / k / batches / LANES)
        sizes = vqkit.cluster_sizes(self._labels, k)

        candidates, table = vqkit.neighbor_lists(scorer, means, around), scorer.table(means)
        # Regrouping the last pass's order visits each row about one pass after its last visit.
        tiles = vqkit.Tiles.grouped(self._ids, self._labels, k, batches, self._run.rng.random(k))
        found = vqkit.Found.empty(n)
        for batch, memory in enumerate(memories):
            # A moving average of n rows is as steady as a mean of 2n.
            factors = vqkit.join_factors(2 * masses / self._row_weights) * self._charges
            scorer.nearest(table, tiles, candidates, factors, batch, found)
            np.minimum(masses, np.minimum(sizes, memory) * self._row_weights, out=masses)
            places = tiles.places(tiles.batch(batch))
            scorer.absorb(self._clusters, tiles.ids[places], found.labels[places], table)
        scan = Scan(tiles, found, scorer.tally(tiles, found, k), candidates)
        if len(rescue_lost(scorer, means, scan)):
            scan = scan._replace(tally=scorer.tally(tiles, found, k))
        self._ids, self._labels = tiles.ids, found.labels
        self._weigh(scan.tally.masses, scan.tally.sizes)
        self._charges[:] = _spreads(scan.tally) ** (constants.SPREAD_CHARGE * around.lean)
        return scan

    def relocate(self, relocator: Relocator, scan: Scan) -> float:
        """Move centers after this scan. Returns the fall in error that this should bring."""
        means, masses, _ = self._clusters
        split, donors, gain = relocator.relocate(means, scan, constants.CROWDING)
        masses[donors] = masses[split] = masses[split] / 2
        self._charges[donors] = self._charges[split] = 1
        return gain


def _spreads(tally: vqkit.Tally) -> Array:
    """Each cluster's mean squared radius, relative to the average."""
    spreads = np.divide(
        tally.errors * tally.masses.sum(),
        tally.masses * tally.errors.sum(),
        out=np.ones(len(tally.errors)),
        where=(tally.sizes > LANES) & (tally.errors > 0),  # few rows tell little
    )
    return np.asarray(spreads.clip(0.5, 2))
