"""Which centers each row is scored against."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import vqkit
from vqkit import Array, constants


class Scan(NamedTuple):
    """What a pass found for every row, and the sums of that for each cluster."""

    tiles: vqkit.Tiles
    found: vqkit.Found
    tally: vqkit.Tally
    candidates: vqkit.Candidates

    @property
    def are_thin(self) -> Array:
        """Which clusters have far fewer rows than usual."""
        return np.asarray(self.tally.sizes < self.tally.sizes.mean() / constants.THIN)

    def lone_charges(self, sizes: Array) -> Array:
        """What a center's worth is marked down by, for serving so few rows."""
        return np.asarray(constants.LONE_CHARGE * self.tally.errors.mean() / sizes.clip(1))


def measure_neighborhood(
    scorer: vqkit.Backend, means: Array, probes: Array, own: Array, coverage: float
) -> vqkit.Neighborhood:
    """Lists that hold the runner-up center for this share of the rows `probes`, labelled `own`."""
    if len(means) <= constants.FLAT_UP_TO or scorer.has_costly_centers:
        return vqkit.Neighborhood(len(means))
    distances = scorer.distances(scorer.table(means), probes)
    distances[np.arange(len(own)), own] = np.inf
    runners_up = distances.argmin(axis=1)
    around = vqkit.fit_neighborhood(scorer, means, own, runners_up, coverage)
    return around._replace(width=min(around.width, constants.WIDEST))


def pass_cost(scorer: vqkit.Backend, around: vqkit.Neighborhood) -> float:
    """Roughly the processor cycles of one pass over all rows."""
    return len(scorer) * scorer.cost(around.width) + constants.PASS_OVERHEAD


def rescue_lost(scorer: vqkit.Backend, means: Array, scan: Scan) -> Array:
    """Try all centers for the rows that lie farthest out, since theirs may be nobody's neighbor.

    Updates what the scan found, and returns the places of the rows that have a better center.
    """
    (tiles, found, tally, candidates), k = scan, len(means)
    width, distances = candidates.lists.shape[1], found.distances()
    typical = tally.errors.sum() / tally.masses.sum()
    far: Array = np.flatnonzero(distances > (constants.FAR_OUT * typical if width < k else np.inf))
    most = max(k, int(len(scorer) * scorer.cost(width) / scorer.cost(k) / 2))
    if len(far) > most:  # so that this costs about half a pass at most
        far = far[np.argpartition(-distances[far], most)[:most]]
    if len(far) == 0:
        return far
    best = scorer.nearest(scorer.table(means), vqkit.Tiles.of(tiles.ids[far]))
    is_better = (best.distances() < distances[far]) & (best.labels != found.labels[far])
    far = far[is_better]
    found.first_distances[far] = distances[far]
    found.rival_distances[far] = best.distances()[is_better]
    found.labels[far] = found.rivals[far] = best.labels[is_better]
    return np.asarray(far)
