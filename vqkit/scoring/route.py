"""Finding rows' nearest centers in hops, without scoring them against all centers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vqkit.arrays import Array
from vqkit.scoring.neighbors import closest_centers, group_centers
from vqkit.scoring.scorer import CenterTable, Scorer
from vqkit.scoring.tiles import Candidates, Tiles

_FLAT_UP_TO = 192  # with so few centers, scoring all is as quick as two hops


class Hop(NamedTuple):
    """From a row's last label to the nearest of the centers listed for it."""

    table: CenterTable
    candidates: Candidates
    beyond: float | None = None
    """If given, only rows still farther than this, squared, take the hop, whatever their label."""


def flat_route(scorer: Scorer, means: Array) -> list[Hop]:
    """One hop that scores every center."""
    return [Hop(scorer.table(means), Candidates.ranges(np.array([len(means)])))]


def rough_route(scorer: Scorer, means: Array, breadth: int = 1) -> list[Hop]:
    """To the nearest of `breadth` × √k pivots, and then to the nearest center around it."""
    if len(means) <= _FLAT_UP_TO:
        return flat_route(scorer, means)
    root, table = math.isqrt(len(means)), scorer.table(means)
    pivots, _ = group_centers(scorer.with_points(means), means, breadth * root)
    around = closest_centers(scorer.with_points(pivots), table, 2 * root)
    return [*flat_route(scorer, pivots), Hop(table, Candidates.of(around))]


def follow(
    scorer: Scorer, route: Sequence[Hop], labels: Array | None = None
) -> tuple[Array, Array]:
    """Each row's label and squared distance at the end of the route, from its start or from
    labels."""
    ids = np.arange(len(scorer), dtype=np.int32)
    labels = np.zeros(len(ids), np.int32) if labels is None else labels.copy()
    distances = np.empty(len(ids), np.float32)
    for hop in route:
        if hop.beyond is not None:
            tiles = Tiles.of(ids[distances > hop.beyond])
        elif len(hop.candidates.widths) == 1:
            tiles = Tiles.of(ids)
        else:
            tiles = Tiles.grouped(ids, labels, len(hop.candidates.widths))
        found = scorer.nearest(hop.table, tiles, hop.candidates)
        labels[tiles.ids], distances[tiles.ids] = found.labels, found.distances()
    return labels, distances


def rough_labels(scorer: Scorer, means: Array) -> Array:
    """For each row, a center that is the nearest or close to it."""
    return follow(scorer, rough_route(scorer, means))[0]
