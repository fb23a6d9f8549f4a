"""For small jobs: disturb the centers on trial, settle, and keep the result if it is better."""

from __future__ import annotations

import numpy as np

import vqkit
from vqkit import Array, constants
from vqkit_plugins.refiners.neighbor_move.settle import Settler, State
from vqkit_plugins.refiners.neighbor_move.splits import Splits, try_splits


class _Proposals:
    """Ways to disturb one partition."""

    def __init__(self, settler: Settler, state: State, rng: np.random.Generator) -> None:
        self._scorer, self._means, self._rng = settler.scorer, state.clusters.means, rng
        self._scan = settler.scan(state)
        self.are_futile = self._scan.tally.is_separated
        self._splits: Splits | None = None

    def draw(self, kind: int, count: int) -> Array:
        """New means: `count` centers split clusters, or jump to far rows, or all start afresh."""
        scorer, rng, means = self._scorer, self._rng, self._means.copy()
        (tiles, found, tally, _), k = self._scan, len(means)
        if kind == 2:
            draws = rng.random((k, constants.START_TRIES))
            everyone = vqkit.Tiles.of(tiles.ids)
            return scorer.points(tiles.ids[scorer.draw_starts(everyone, np.array([k]), draws)])
        thrift = 1 / (tally.removal_costs + 1e-30) ** 2
        if kind == 1:
            far = vqkit.draw_distinct(found.distances() * scorer.weights_of(tiles.ids), count, rng)
            means[vqkit.draw_distinct(thrift, count, rng)] = scorer.points(tiles.ids[far])
            return means
        splits = self._splits = self._splits or try_splits(
            scorer, self._means, self._scan, np.flatnonzero(tally.sizes > 1), rng
        )
        slots = vqkit.draw_distinct(splits.gains.clip(0) ** 2, min(count, len(splits.gains)), rng)
        thrift[splits.clusters[slots]] = 0
        donors = vqkit.draw_distinct(thrift, len(slots), rng)
        means[splits.clusters[slots]], means[donors] = splits.halves[slots].transpose(1, 0, 2)
        return means


def search(
    settler: Settler, best: State, enough: float, passes: float, rng: np.random.Generator
) -> State:
    """The best state found before the trials stop gaining, or the work of `passes` is spent."""
    scorer, everyone, k = settler.scorer, vqkit.Tiles.of(settler.ids), len(best.sizes)
    count, limit = max(1, k // 8), settler.work + passes
    proposals, failures, trials = _Proposals(settler, best, rng), 0, 0
    # With few centers, the default seeder has searched already, and only near ties are left.
    patience = constants.PATIENCE // (4 if k <= constants.SEARCHED_UP_TO else 1)
    while settler.work < limit and failures < patience and not proposals.are_futile:
        # With few centers, optima differ in most of them, so a fresh start is worth a turn.
        means = proposals.draw(trials % (3 if k <= constants.FLAT_UP_TO else 2), count)
        trial = settler.start(scorer.nearest(scorer.table(means), everyone).labels, means)
        settler.settle(trial, enough, to_beat=best.error)
        failures = 0 if trial.error < best.error * (1 - enough) else failures + 1
        trials += 1
        if trial.error < best.error:
            best = trial
        if failures:
            count = max(1, count * 2 // 3)
        else:
            proposals = _Proposals(settler, best, rng)
    return best
