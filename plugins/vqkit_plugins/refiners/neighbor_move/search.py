"""For small jobs: relocate a few centers on trial, settle, and keep the result if it is better."""

from __future__ import annotations

import numpy as np

import vqkit
from vqkit import Array
from vqkit_plugins.refiners.neighbor_move.relocate import try_splits
from vqkit_plugins.refiners.neighbor_move.settle import Settler, State

_TRIAL_PASSES = 20
_JUMP_DRAWS = 4
_NOISE = 0.7  # on the logarithms of costs and gains
_RESTARTS, _JUMPS = 0.4, 0.3  # shares of the trials; the others are splits


class _Proposals:
    """Ways to disturb one partition."""

    def __init__(self, settler: Settler, state: State, rng: np.random.Generator) -> None:
        scorer, (tiles, found), k = settler.scorer, settler.scan(state), len(state.sizes)
        self._scorer = scorer
        self._means = state.clusters.means
        self._ids = tiles.ids
        self._rng = rng
        self._costs = scorer.tally(tiles, found, k).removal_costs
        self._splits = try_splits(scorer, self._means, np.arange(k), tiles.ids, found, rng)
        self._distances = found.distances()
        self._pull = np.cumsum(self._distances * scorer.weights_of(tiles.ids), dtype=np.float64)

    def _far_rows(self, count: int) -> Array:
        """Rows drawn by their error. A single one is the most useful of a few draws."""
        shares = self._rng.random(count if count > 1 else _JUMP_DRAWS)
        points = self._scorer.points(
            self._ids[np.searchsorted(self._pull, shares * self._pull[-1])]
        )
        if count > 1:
            return points
        saved = self._distances - self._scorer.distances(self._scorer.table(points), self._ids).T
        return points[[(saved.clip(0) * self._scorer.weights_of(self._ids)).sum(axis=1).argmax()]]

    def draw(self, count: int) -> Array:
        """New means: about `count` cheap centers split costly clusters, or jump to far rows."""
        rng, means, k = self._rng, self._means.copy(), len(self._means)
        noise = np.exp(_NOISE * rng.standard_normal((2, k)))
        prices, kind = self._costs * noise[0], rng.random()
        if kind < _RESTARTS * min(1, 6 / k):  # with few centers, optima differ in most of them
            return self._scorer.points(self._ids[rng.choice(len(self._ids), k, replace=False)])
        if kind > 1 - _JUMPS:
            donors = np.argsort(prices, kind="stable")[:count]
            means[donors] = self._far_rows(count)
        else:
            split = np.argsort(-self._splits.gains * noise[1], kind="stable")[:count]
            prices[split] = np.inf
            donors, halves = np.argsort(prices, kind="stable")[:count], self._splits.halves.means
            means[split], means[donors] = halves[2 * split], halves[2 * split + 1]
            self._splits.gains[split] /= 1.5  # so that the next trial differs
        self._costs[donors] *= 1.5
        return means


def search(settler: Settler, best: State, passes: int, rng: np.random.Generator) -> State:
    """The best state found in about this many passes' work."""
    scorer, everyone = settler.scorer, vqkit.Tiles.of(settler.ids)
    count, limit, proposals = max(1, len(best.sizes) // 8), settler.work + passes, None
    while settler.work < limit and best.error > 0:
        if proposals is None:
            proposals = _Proposals(settler, best, rng)
            settler.work += 2
        means = proposals.draw(count)
        trial = settler.start(scorer.nearest(scorer.table(means), everyone).labels, means)
        settler.settle(trial, _TRIAL_PASSES, to_beat=best.error)
        if trial.error < best.error * (1 - 1e-6):
            best, proposals = trial, None
        else:
            count = max(1, count * 2 // 3)
    return best
