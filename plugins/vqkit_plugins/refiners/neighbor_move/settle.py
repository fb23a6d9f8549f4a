"""Exact label moves, each of which lowers the squared error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array
from vqkit_plugins.refiners.neighbor_move.plan import PASS_OVERHEAD

_CONVERGED = 3e-5  # a pass that gains less than this share of the error is the last
_PATIENCE = 12  # a trial is dropped if this many passes like its last wouldn't win
_BORDER_PASSES = 6
_FAR_OUT = 4  # times the mean squared distance


@dataclass
class State:
    """A partition whose means are exactly those of its labels."""

    labels: Array
    clusters: vqkit.Clusters
    sizes: Array
    error: float


class Settler:
    """Runs passes of label moves, and counts its work in passes over all rows."""

    def __init__(self, scorer: vqkit.Scorer, k: int, around: vqkit.Neighborhood) -> None:
        self.scorer, self._around = scorer, around
        self.ids = np.arange(len(scorer), dtype=np.int32)
        self.work = 0.0
        self._overhead_rows = PASS_OVERHEAD / scorer.cost(around.width)
        scan_cost = len(scorer) * scorer.cost(around.width) + PASS_OVERHEAD
        self._sweep_work = (len(scorer) * k * (9 + scorer.dim) + PASS_OVERHEAD / 10) / scan_cost
        self._sweeps = self._sweep_work < 1 and not scorer.coded

    def start(self, labels: Array, means: Array) -> State:
        """The state for these labels. Clusters without rows keep the given means."""
        clusters = self.scorer.clusters(self.ids, labels, len(means), idle=means)
        self.work += 1 + 2 * self._overhead_rows / (len(self.ids) + self._overhead_rows)
        sizes = vqkit.cluster_sizes(labels, len(means))
        return State(labels, clusters, sizes, self.scorer.error(clusters))

    def settle(self, state: State, passes: int, to_beat: float = np.inf) -> list[float]:
        """Move rows until little is gained, or until getting below `to_beat` looks hopeless.

        Returns the error after each pass.
        """
        errors = [state.error]
        for number in range(passes):
            if self._sweeps:
                state.error -= self.scorer.sweep(state.labels, state.clusters, state.sizes)
                self.work += self._sweep_work
            else:
                if number % 3 == 0:
                    candidates = self._candidates(state)
                scan = self._pass(state, self.ids, state.labels, candidates)
                if number == 0 and to_beat == np.inf:  # a trial's rows start at their nearest
                    self._rescue_lost(state, *scan)
                gain = errors[-1] - state.error
                has_borders = len(self.ids) > 2 * self._overhead_rows
                if has_borders and number < passes - 1 and gain > _CONVERGED * state.error:
                    self._settle_borders(state, *scan, candidates, gain / 8)
            gain = errors[-1] - state.error
            errors.append(state.error)
            if gain <= _CONVERGED * state.error or state.error - _PATIENCE * gain > to_beat:
                break
        return errors[1:]

    def scan(self, state: State) -> tuple[vqkit.Tiles, vqkit.Found]:
        """Each row's distances to its own center and to its rival."""
        tiles = vqkit.Tiles.grouped(self.ids, state.labels, len(state.sizes))
        table = self.scorer.table(state.clusters.means)
        self.work += 1
        return tiles, self.scorer.nearest(table, tiles, self._candidates(state))

    def _candidates(self, state: State) -> vqkit.Candidates:
        return vqkit.neighbor_lists(self.scorer, state.clusters.means, self._around)

    def _rescue_lost(self, state: State, tiles: vqkit.Tiles, found: vqkit.Found) -> None:
        """Try all centers for the rows that lie farthest out. Theirs may be nobody's neighbor."""
        scorer, k = self.scorer, len(state.sizes)
        if self._around.width >= k:
            return
        distances = found.distances()
        far = np.flatnonzero(distances > _FAR_OUT * state.error / state.clusters.masses.sum())
        if len(far) == 0:
            return
        most = max(64, int(len(scorer) * scorer.cost(self._around.width) / scorer.cost(k) / 2))
        if len(far) > most:  # so that this costs half a pass at most
            far = far[np.argpartition(-distances[far], most)[:most]]
        ids = tiles.ids[far]
        best = scorer.nearest(scorer.table(state.clusters.means), vqkit.Tiles.of(ids))
        offers = vqkit.Found(best.labels, best.labels, distances[far], best.distances())
        state.error -= scorer.move(ids, offers, state.labels, state.clusters, state.sizes)

    def _settle_borders(
        self,
        state: State,
        tiles: vqkit.Tiles,
        found: vqkit.Found,
        candidates: vqkit.Candidates,
        least_gain: float,
    ) -> None:
        """Cheap passes over the fifth of the rows that are nearest to changing sides."""
        closeness = found.first_distances / (
            found.distances() + found.rival_distances + np.float32(1e-30)
        )
        glance = np.sort(closeness[:: max(1, len(closeness) // 256)])
        border = tiles.ids[closeness >= glance[-len(glance) // 5]]
        for _ in range(_BORDER_PASSES):
            before = state.error
            self._pass(state, border, state.labels[border], candidates)
            if before - state.error < least_gain:
                return

    def _pass(
        self, state: State, ids: Array, labels: Array, candidates: vqkit.Candidates
    ) -> tuple[vqkit.Tiles, vqkit.Found]:
        tiles = vqkit.Tiles.grouped(ids, labels, len(state.sizes))
        join_factors = np.maximum(state.sizes / (state.sizes + 1), 0.5, dtype=np.float32)
        table = self.scorer.table(state.clusters.means)
        found = self.scorer.nearest(table, tiles, candidates, join_factors)
        state.error -= self.scorer.move(tiles.ids, found, state.labels, state.clusters, state.sizes)
        self.work += (len(ids) + self._overhead_rows) / (len(self.ids) + self._overhead_rows)
        return tiles, found
