"""Centers follow a moving average of small random batches.

The idea is that of e-means (Bessa and colleagues, 2026). Forgetting frees a row from the center
that it helped to place, which is what holds Lloyd's method back in many dimensions.
"""

from __future__ import annotations

import numpy as np

import vqkit
from vqkit import Array
from vqkit_plugins.refiners.neighbor_move.plan import Plan, narrowed
from vqkit_plugins.refiners.neighbor_move.relocate import relocate

_ROWS_PER_BATCH = 16  # for each center: one tile
_MOST_BATCHES = 32
_STILL_FALLING = 0.02  # a last planned pass that gains this much is followed by the extra ones
_LEAST_BATCH_COST = 1.5e6  # processor cycles, enough to share among threads


def stream(
    scorer: vqkit.Scorer, means: Array, labels: Array, shuffled: Array, plan: Plan, run: vqkit.Run
) -> tuple[Array, list[float], vqkit.Neighborhood]:
    """Move the means in place.

    Returns each row's last label, the error that each pass met, and the lists that are now needed.
    """
    n, k = len(scorer), len(means)
    affordable = n * scorer.cost(plan.around.width) / _LEAST_BATCH_COST
    batches = max(1, round(min(n / k / _ROWS_PER_BATCH, _MOST_BATCHES, affordable)))
    arrivals = n / k / batches  # rows that a center gets from a batch
    memories = np.geomspace(*plan.memory, plan.streamed * batches) * max(
        1, arrivals / _ROWS_PER_BATCH
    )
    kept = (memories / (memories + arrivals)).reshape(plan.streamed, batches)

    row_weight = float(np.mean(scorer.weights_of(shuffled), dtype=np.float64))
    masses = row_weight * np.minimum(
        (vqkit.cluster_sizes(labels, k) - 1).clip(0.01) / 2, 2 * memories[0]
    )
    clusters = vqkit.Clusters(means, masses, np.zeros(k))
    ids, labels, charges = shuffled, labels[shuffled], np.ones(k)
    errors: list[float] = []
    around = plan.around
    with run.progress("Training", kept.size) as advance:
        for number in range(plan.streamed + plan.extra):
            if (
                number >= plan.streamed
                and errors[-1] >= (1 - _STILL_FALLING) * errors[plan.streamed - 2]
            ):
                break
            keeps = kept[min(number, plan.streamed - 1)]
            candidates = vqkit.neighbor_lists(scorer, means, around)
            table = scorer.table(means)
            # Regrouping the last pass's order visits each row about one pass after its last visit.
            tiles = vqkit.Tiles.grouped(ids, labels, k, batches, run.rng.random(k))
            found = vqkit.Found.empty(n)
            for batch, keep in enumerate(keeps):
                factors = (_join_factors(masses / row_weight) * charges).astype(np.float32)
                scorer.nearest(table, tiles, candidates, factors, batch, found)
                masses *= keep
                places = tiles.places(tiles.batch(batch))
                scorer.absorb(clusters, tiles.ids[places], found.labels[places], table)
                advance()
            tally = scorer.tally(tiles, found, k)
            errors.append(float(tally.errors.sum()))
            charges = _spreads(tally) ** plan.spread_charge
            around = narrowed(scorer, means, around, tiles.ids, found.labels)
            if number < plan.streamed - 1:
                scan = tiles, found, tally
                moved = relocate(scorer, clusters, candidates, scan, plan, run.rng)
                charges[moved] = 1
            ids, labels = tiles.ids, found.labels
    return tiles.by_row(labels), errors, around


def _join_factors(rows_held: Array) -> Array:
    """The label-move rule's n / (n + 1), for a moving average, which is as steady as 2n + 1 rows.

    A center of few rows is noisy, so it seems far from every row, and would starve without this.
    """
    return np.asarray((rows_held + 0.5) / (rows_held + 1))


def _spreads(tally: vqkit.Tally) -> Array:
    """Each cluster's mean squared radius, relative to the average."""
    average = tally.errors.sum() / tally.sizes.sum() or 1.0
    spread = (tally.errors / average + 8) / (tally.sizes + 8)  # few rows tell little
    return np.asarray((spread / spread.mean()).clip(0.5, 2))
