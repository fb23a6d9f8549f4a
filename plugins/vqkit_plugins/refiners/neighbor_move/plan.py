"""Measuring a few rows to decide how widely to look, and for how long."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import vqkit
from vqkit import Array

PASS_OVERHEAD = 2e5
"""Processor cycles that a pass costs however few its rows."""

_COVERAGE = 0.9  # the share of rows whose runner-up center must be listed
_NARROW_ENOUGH, _WIDEST = 192, 512
_SPARE_WIDTH = 3  # for the few rows that carry the error, which a glance at all rows misses
_SMALL_PASS = 1.4e6  # processor cycles
_ALL_LISTED_UP_TO = 16
_FEWEST_STREAMED_ROWS = 12  # for each center; with fewer, a pass has just one batch


@dataclass(frozen=True)
class Plan:
    around: vqkit.Neighborhood
    extra: int
    """Streamed passes to add if the error still falls fast."""
    streamed: int
    settled: int
    searched: int
    """Passes of each stage. Settling stops sooner if it converges."""
    memory: tuple[float, float]
    """How many rows a center remembers when streaming starts and ends."""
    unevenness: float
    """One row in this many carries the error."""
    relocation_price: float
    """A center is relocated if that gains this many times its removal's cost."""
    spread_charge: float
    """Distances are multiplied by their cluster's relative spread, to this power."""


def make_plan(
    scorer: vqkit.Scorer,
    means: Array,
    labels: Array,
    shuffled: Array,
    passes: int | None,
    established: bool,
) -> Plan:
    n, k = len(scorer), len(means)
    probes, unevenness = _draw_by_error(scorer, means, labels, shuffled)
    around, own_distances, rival_distances = _measure_neighborhood(
        scorer, means, probes, labels[probes]
    )

    # Where the runner-up is much farther, as in few dimensions, centers have far to travel.
    nearer, farther = np.sort([own_distances, rival_distances], axis=0)
    contrast = float(np.sort(1 - nearer / (farther + np.float32(1e-30)))[len(probes) // 2])
    # Rows that eight bits can't hold have rare values, which take longer to find their centers.
    streamed = min(
        12, max(3, int(1.5 + 10 * contrast + 2 * math.log2(unevenness))) + 2 * (not scorer.coded)
    )

    # A job that takes milliseconds can afford more passes, and a search for a better optimum.
    pass_cost = n * scorer.cost(around.width) + PASS_OVERHEAD
    streamed += min(3, int(10 * _SMALL_PASS / pass_cost))
    # Where contrast is low and no rows stand out, all optima are about as good.
    spare = int(
        min(200, 4 + 22 * k)
        * min(1.0, _SMALL_PASS / pass_cost) ** 3
        * min(1.0, 8 * contrast + unevenness - 1)
    )
    settled, searched = 1 + spare // 4, spare if spare >= 24 and not established else 0
    if passes is not None:
        streamed, settled, searched = passes - 1, 1, 0
    if n < _FEWEST_STREAMED_ROWS * k or (searched and pass_cost < 2 * PASS_OVERHEAD):
        streamed, settled = 0, settled + streamed * (1 if passes else 2)
    first, last = (24, 48) if established else (4, 30)
    # A center's noise must also stay small beside the contrast, or it alone decides the labels.
    steadiness = unevenness * min(4.0, max(1.0, 0.03 / (contrast + 1e-9)))
    memory = first * steadiness, last * steadiness
    # Lists lean outward where diffuse clusters lie inward, near to all rows. Uncharged, these
    # become long lists that every query reads.
    spread_charge = 0.25 * around.lean / steadiness**2
    # Below 1, because a removed center's neighbors move in and win back part of the cost.
    price = 3.0 if established else 0.7
    return Plan(
        around=around,
        extra=2 if passes is None else 0,
        streamed=streamed,
        settled=settled,
        searched=searched,
        memory=memory,
        unevenness=unevenness,
        relocation_price=price,
        spread_charge=spread_charge,
    )


def _measure_neighborhood(
    scorer: vqkit.Scorer, means: Array, probes: Array, own: Array
) -> tuple[vqkit.Neighborhood, Array, Array]:
    """The lists that hold most probes' runner-up, and their distances from their center and it."""
    distances, lines = scorer.distances(scorer.table(means), probes), np.arange(len(probes))
    own_distances = distances[lines, own].copy()
    distances[lines, own] = np.inf
    runners_up, around = distances.argmin(axis=1), vqkit.Neighborhood(len(means))
    if len(means) > _ALL_LISTED_UP_TO:
        around = vqkit.fit_neighborhood(scorer, means, own, runners_up, _COVERAGE)
        around = around._replace(width=min(around.width, _WIDEST))
    return around, own_distances, distances[lines, runners_up]


def narrowed(
    scorer: vqkit.Scorer, means: Array, around: vqkit.Neighborhood, ids: Array, labels: Array
) -> vqkit.Neighborhood:
    """Lists for rows `ids[i]` in clusters `labels[i]`. Better clusters may need shorter ones."""
    if around.width <= _NARROW_ENOUGH:
        return around
    glance = slice(None, None, max(1, len(ids) // 512))
    width = _measure_neighborhood(scorer, means, ids[glance].copy(), labels[glance])[0].width
    return around._replace(width=min(around.width, max(_SPARE_WIDTH * width, _NARROW_ENOUGH)))


def _draw_by_error(
    scorer: vqkit.Scorer, means: Array, labels: Array, shuffled: Array
) -> tuple[Array, float]:
    """Rows drawn in proportion to their error, and how unevenly rows share it.

    With an unevenness of u, one row in u carries the error, so an average needs u times the rows.
    """
    pool = shuffled[: min(1024, max(128, len(shuffled) // 16))]
    gaps = (scorer.points(pool) - means[labels[pool]]).astype(np.float64, copy=False)
    errors = np.vecdot(gaps, gaps) * scorer.weights_of(pool) + 1e-300
    errors = np.minimum(errors, np.sort(errors)[-1 - len(pool) // 200])  # no one row decides
    errors /= errors.mean()
    count = min(256, len(pool) // 2 + 1)
    drawn = np.searchsorted(np.cumsum(errors), (np.arange(count) + 0.5) * (len(pool) / count))
    return pool[drawn], max(1.0, float(np.mean(errors**2)))
