"""Finding rows' nearest centers in hops, without scoring them against all centers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vqkit.engine.backend import Backend, CenterTable
from vqkit.engine.neighbors import closest_centers, group_centers
from vqkit.engine.scorer import Scorer
from vqkit.engine.tiles import Candidates, Found, Tiles
from vqkit.kernels.reach import break_near_ties, count_within
from vqkit.runtime.arrays import Array

REACH_STEP, EXACT_RATIO = 8, 4.0
_FLAT_UP_TO = 192  # with so few centers, scoring all is as quick as two hops


class Located(NamedTuple):
    """Each row's label so far, and its squared distance from that center."""

    labels: Array
    distances: Array

    def update(self, tiles: Tiles, found: Found) -> None:
        self.labels[tiles.ids], self.distances[tiles.ids] = found.labels, found.distances()


class Hop(NamedTuple):
    """From a row's last label to the nearest of the centers listed for it."""

    table: CenterTable
    candidates: Candidates

    def take(self, scorer: Backend, rows: Located) -> None:
        ids, groups = np.arange(len(scorer), dtype=np.int32), len(self.candidates.widths)
        tiles = Tiles.of(ids) if groups == 1 else Tiles.grouped(ids, rows.labels, groups)
        rows.update(tiles, scorer.nearest(self.table, tiles, self.candidates))


class Reach(NamedTuple):
    """A hop to the centers around a row's own, which looks farther the farther out the row lies.

    At a ratio of 4, the triangle inequality makes it exact. Measured ratios are far lower.
    A row that outreaches its list tries all centers.
    """

    means: Array
    table: CenterTable
    candidates: Candidates
    """Nearest first."""
    gaps: Array
    """The squared distance from each center to every `REACH_STEP`-th in its list."""
    ratio: float
    """Of the squared gap that a row looks across to its squared distance from its center."""
    beyond: float
    """A row that is farther out than this may be lost, so it takes the exact ratio."""

    def steps(self, rows: Located) -> tuple[Array, Array]:
        """The steps of its list that each row needs, and whether the list is too short for it."""
        steps = np.empty(len(rows.labels), np.uint16)
        with np.errstate(over="ignore", invalid="ignore"):
            ratios = np.where(
                rows.distances > self.beyond, np.float32(EXACT_RATIO), np.float32(self.ratio)
            )
            count_within(self.gaps, rows.labels, rows.distances * ratios, steps)
        return steps, (steps == self.gaps.shape[1]) | (steps == 0)

    def take(self, scorer: Backend, rows: Located) -> None:
        steps, strays = self.steps(rows)
        # A tile looks as far as its first row, so rows that need about as much go together.
        ids = np.argsort(~steps, kind="stable").astype(np.int32)
        ids = ids[~strays[ids]]
        tiles = Tiles.grouped(ids, rows.labels[ids], len(self.gaps))
        widths = steps[tiles.ids[tiles.starts[:-1]]].astype(np.int32) * REACH_STEP
        found = scorer.nearest(self.table, replace(tiles, widths=widths), self.candidates)
        if isinstance(scorer, Scorer) and scorer.coded:
            firsts = tiles.row_groups()

            def judge(part: slice) -> None:
                break_near_ties(
                    scorer.values,
                    tiles.ids[part],
                    self.means,
                    firsts[part],
                    found.labels[part],
                    found.rivals[part],
                    found.first_distances[part],
                    found.rival_distances[part],
                )

            scorer.run.map(judge, scorer.run.split(len(ids), len(ids) * scorer.dim / 8))
        rows.update(tiles, found)
        tiles = Tiles.of(np.flatnonzero(strays).astype(np.int32))
        rows.update(tiles, scorer.nearest(self.table, tiles))


Route = Sequence[Hop | Reach]


def flat_route(scorer: Backend, means: Array) -> list[Hop]:
    """One hop that scores every center."""
    return [Hop(scorer.table(means), Candidates.ranges(np.array([len(means)])))]


def rough_route(scorer: Backend, means: Array) -> list[Hop]:
    """To the nearest of √k pivots, and then to the nearest center around it."""
    if len(means) <= _FLAT_UP_TO:
        return flat_route(scorer, means)
    root, table = math.isqrt(len(means)), scorer.table(means)
    pivots, _ = group_centers(scorer.with_points(means), means, root)
    around = closest_centers(scorer.with_points(pivots), table, 2 * root)
    return [*flat_route(scorer, pivots), Hop(table, Candidates.of(around))]


def follow(scorer: Backend, route: Route) -> Located:
    """Where the route takes each row."""
    rows = Located(np.zeros(len(scorer), np.int32), np.empty(len(scorer), np.float32))
    for hop in route:
        hop.take(scorer, rows)
    return rows


def rough_labels(scorer: Backend, means: Array) -> Array:
    """For each row, a center that is the nearest or close to it."""
    return follow(scorer, rough_route(scorer, means)).labels
