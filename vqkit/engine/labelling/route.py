"""Finding rows' nearest centers in hops, without scoring them against all centers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqkit.engine.backend import Backend, CenterTable
from vqkit.engine.neighbors import closest_centers, group_centers
from vqkit.engine.tiles import Candidates, Tiles
from vqkit.runtime.arrays import Array

ONE_HOP_UP_TO = 192  # with so few centers, scoring all is as quick as two hops


class Located(NamedTuple):
    """Each row's label so far, and its squared distance from that center."""

    labels: Array
    distances: Array


class Hop(NamedTuple):
    """From a row's last label to the nearest of the centers listed for it."""

    table: CenterTable
    candidates: Candidates
    repeats: int = 1
    """A hop among the centers themselves may be taken again by the rows that moved."""

    @classmethod
    def to_any(cls, scorer: Backend, means: Array) -> "Hop":
        """A first hop, which scores all these centers."""
        return cls(scorer.table(means), Candidates.ranges(np.array([len(means)])))

    @classmethod
    def between(cls, scorer: Backend, pivots: Array, means: Array, width: int) -> "Hop":
        """From a pivot to one of the `width` centers around it."""
        table = scorer.table(means)
        return cls(table, Candidates.of(closest_centers(scorer.with_points(pivots), table, width)))

    def take(self, scorer: Backend, ids: Array, rows: Located) -> None:
        groups = len(self.candidates.widths)
        for _ in range(self.repeats):
            tiles = Tiles.of(ids) if groups == 1 else Tiles.grouped(ids, rows.labels[ids], groups)
            found = scorer.nearest(self.table, tiles, self.candidates)
            ids = tiles.ids[found.labels != rows.labels[tiles.ids]]
            rows.labels[tiles.ids], rows.distances[tiles.ids] = found.labels, found.distances()


def take_hops(scorer: Backend, hops: Sequence[Hop], ids: Array, rows: Located) -> Located:
    """Where these hops take the rows `ids`, unless that is farther than where they are."""
    moved = Located(rows.labels.copy(), rows.distances.copy())
    for hop in hops:
        hop.take(scorer, ids, moved)
    back = ids[rows.distances[ids] < moved.distances[ids]]
    moved.labels[back], moved.distances[back] = rows.labels[back], rows.distances[back]
    return moved


class Route(NamedTuple):
    """Hops for all rows, and then more for those whose doubt is above a limit.

    A row's doubt is its squared distance from its center, over that center's `radii`.
    """

    hops: Sequence[Hop]
    radii: Array | None = None
    """The squared distance from each center to the last of its neighbors."""
    detours: Sequence[tuple[float, Sequence[Hop]]] = ()
    """Each has its limit."""
    lost_above: float = np.inf
    """Rows with more doubt than this in the end need an exact search."""

    def doubts(self, rows: Located) -> Array:
        return rows.distances if self.radii is None else rows.distances / self.radii[rows.labels]

    def are_lost(self, rows: Located) -> Array:
        return self.doubts(rows) > self.lost_above

    def follow(self, scorer: Backend) -> Located:
        rows = Located(np.zeros(len(scorer), np.int32), np.empty(len(scorer), np.float32))
        for hop in self.hops:
            hop.take(scorer, scorer.all_ids(), rows)
        for limit, hops in self.detours:
            doubtful = np.flatnonzero(self.doubts(rows) > limit).astype(np.int32)
            rows = take_hops(scorer, hops, doubtful, rows)
        return rows


def rough_route(scorer: Backend, means: Array) -> Route:
    """To the nearest of √k pivots, and then to the nearest center around it."""
    if len(means) <= ONE_HOP_UP_TO:
        return Route([Hop.to_any(scorer, means)])
    root = math.isqrt(len(means))
    pivots, _ = group_centers(scorer.with_points(means), means, root)
    return Route([Hop.to_any(scorer, pivots), Hop.between(scorer, pivots, means, 2 * root)])


def rough_labels(scorer: Backend, means: Array) -> Array:
    """For each row, a center that is the nearest or close to it."""
    return rough_route(scorer, means).follow(scorer).labels
