"""Exact label moves, each of which lowers the squared error."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array, constants
from vqkit_plugins.refiners.neighbor_move.lists import Scan, pass_cost, rescue_lost


@dataclass
class State:
    """A partition whose means are exactly those of its labels."""

    labels: Array
    clusters: vqkit.Clusters
    sizes: Array
    error: float


class Settler:
    """Runs passes of label moves, and counts its work in passes over all rows."""

    def __init__(self, scorer: vqkit.Backend, k: int, around: vqkit.Neighborhood) -> None:
        self.scorer, self._around, self.ids = scorer, around, scorer.all_ids()
        self.work = 0.0
        self._sweep_work = len(scorer) * scorer.sweep_cost(k) / pass_cost(scorer, around)

    def start(self, labels: Array, means: Array) -> State:
        """The state for these labels. Clusters without rows keep the given means."""
        clusters = self.scorer.clusters(self.ids, labels, len(means), idle=means)
        self.work += 1
        sizes = vqkit.cluster_sizes(labels, len(means))
        return State(labels, clusters, sizes, self.scorer.error(clusters))

    def settle(
        self, state: State, enough: float, passes: int | None = None, to_beat: float = np.inf
    ) -> list[float]:
        """Move rows until a pass gains under `enough` of the error, or `to_beat` is out of reach.

        Returns the error after each pass.
        """
        scorer, errors, candidates = self.scorer, list[float](), None
        while len(errors) != passes:
            if self._sweep_work < 1:
                gain = scorer.sweep(state.labels, state.clusters, state.sizes)
                self.work += self._sweep_work
            else:
                # Lists age slowly, and with few rows a center they cost as much as a pass.
                scan = self.scan(state, candidates if len(errors) % 3 else None)
                tiles, found, _, candidates = scan
                rescue_lost(scorer, state.clusters.means, scan)
                gain = scorer.move(tiles.ids, found, state.labels, state.clusters, state.sizes)
            state.error -= gain
            errors.append(state.error)
            is_hopeless = state.error - constants.PATIENCE * gain > to_beat
            if not gain > enough * abs(state.error) or is_hopeless:  # NaN ends it too
                break
        return errors

    def scan(self, state: State, candidates: vqkit.Candidates | None = None) -> Scan:
        """Each row's distances to its own center and to the one that it might best join."""
        scorer, means, k = self.scorer, state.clusters.means, len(state.sizes)
        candidates = candidates or vqkit.neighbor_lists(scorer, means, self._around)
        tiles = vqkit.Tiles.grouped(self.ids, state.labels, k)
        factors = vqkit.join_factors(state.sizes)
        found = scorer.nearest(scorer.table(means), tiles, candidates, factors)
        self.work += 1
        return Scan(tiles, found, scorer.tally(tiles, found, k), candidates)
