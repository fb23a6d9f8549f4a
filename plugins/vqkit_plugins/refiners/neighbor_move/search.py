"""For small jobs: disturb the centers on trial, settle, and keep the result if it is better."""

from __future__ import annotations

import itertools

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
        self._thrift = 1 / (self._scan.tally.removal_costs + 1e-30) ** 2
        self._splits: Splits | None = None

    def afresh(self, count: int) -> Array:
        """New starts for all centers, whatever the count."""
        scorer, ids, k = self._scorer, self._scan.tiles.ids, len(self._means)
        draws = self._rng.random((k, constants.START_TRIES))
        return scorer.points(ids[scorer.draw_starts(vqkit.Tiles.of(ids), np.array([k]), draws)])

    def jumps(self, count: int) -> Array:
        """Means of which `count` cheap ones have jumped to far rows."""
        scorer, rng, means, ids = self._scorer, self._rng, self._means.copy(), self._scan.tiles.ids
        far = vqkit.draw_distinct(self._scan.found.distances() * scorer.weights_of(ids), count, rng)
        means[vqkit.draw_distinct(self._thrift, count, rng)] = scorer.points(ids[far])
        return means

    def splits(self, count: int) -> Array:
        """Means of which `count` cheap ones have gone to split other clusters."""
        scorer, rng, means, tally = self._scorer, self._rng, self._means.copy(), self._scan.tally
        splittable = np.flatnonzero(tally.sizes > 1)
        splits = self._splits or try_splits(scorer, self._means, self._scan, splittable, rng)
        self._splits = splits
        slots = vqkit.draw_distinct(splits.gains.clip(0) ** 2, min(count, len(splits.gains)), rng)
        thrift = self._thrift.copy()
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
    proposals, failures = _Proposals(settler, best, rng), 0
    # With few centers, optima differ in most of them, so a fresh start is worth a turn.
    fresh = [_Proposals.afresh] if k <= constants.FLAT_UP_TO else []
    ways = itertools.cycle([_Proposals.splits, _Proposals.jumps, *fresh])
    # With few centers, the default seeder has searched already, and only near ties are left.
    patience = constants.PATIENCE // (4 if k <= constants.SEARCHED_UP_TO else 1)
    while settler.work < limit and failures < patience and not proposals.are_futile:
        means = next(ways)(proposals, count)
        trial = settler.start(scorer.nearest(scorer.table(means), everyone).labels, means)
        settler.settle(trial, enough, to_beat=best.error)
        failures = 0 if trial.error < best.error * (1 - enough) else failures + 1
        if trial.error < best.error:
            best = trial
        if failures:
            count = max(1, count * 2 // 3)
        else:
            proposals = _Proposals(settler, best, rng)
    return best
