"""Finding the cheapest route that takes some audited rows near enough to their true centers."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from vqkit.engine.backend import Backend
from vqkit.engine.labelling.route import ONE_HOP_UP_TO, Hop, Located, Route, take_hops
from vqkit.engine.neighbors import Neighborhood, group_centers, list_gaps, neighbor_lists
from vqkit.engine.tiles import Candidates
from vqkit.kernels.lanes import LANES
from vqkit.runtime.arrays import Array

_FAN_OUT = 16  # centers for each pivot above them
_WIDEST = 256  # candidates in a hop: those of about 16 pivots
_WIDER = 4  # times as many neighbors for a doubtful row
_REPEATS = 3  # a fourth hop moves under 1% of the rows
_MOST_LISTED = 1 << 27
# A row that is half as far again from its center, squared, is lost to most queries. On SIFT and on
# embeddings, recall fell by at most 1.2 times the mean excess up to that. So this keeps the loss
# under 0.002 even where the audit was lucky.
_LOST, _ALLOWED_EXCESS = 0.5, 0.0005
_SHARES = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1)  # of the rows, that may take a detour
_EXACT_COST = 1.4  # times that of a scan of all centers


def _levels(scorer: Backend, means: Array) -> list[Array]:
    """Pivots from the fewest on, and last the centers."""
    levels = [means]
    while len(levels) == 1 or len(levels[0]) > _WIDEST:
        count = len(levels[0]) // _FAN_OUT
        levels.insert(0, group_centers(scorer.with_points(levels[0]), levels[0], count)[0])
    return levels


def _limit(doubts: Array, share: float) -> float:
    """The doubt that about this share of the rows is above."""
    return np.inf if share == 0 else -1.0 if share == 1 else float(np.quantile(doubts, 1 - share))


def fit_route(
    scorer: Backend, means: Array, losses: Callable[[Array], Array], block_rows: int
) -> Route | None:
    """A route for blocks of `block_rows` rows, or None if exact search is about as quick.

    `scorer` has the audited rows, and `losses(labels)` says how much too far each of those is.
    """
    k = len(means)
    if k <= 2 * ONE_HOP_UP_TO:
        return None
    width, levels = min(_WIDEST, 2 * math.isqrt(k)), _levels(scorer, means)
    down = [Hop.between(scorer, *pair, width) for pair in itertools.pairwise(levels)]
    listed = Neighborhood(max(width, min(_WIDER * width, _MOST_LISTED // k)))
    wide = Hop(down[-1].table, neighbor_lists(scorer, means, listed), _REPEATS)
    near = wide._replace(candidates=Candidates(wide.candidates.lists, np.full(k, width, np.int32)))
    radii = list_gaps(scorer, means, wide.candidates.lists[:, [0, width - 1]])[:, 1]
    route = Route([Hop.to_any(scorer, levels[0]), *down, near], radii + np.float32(1e-20))
    again = [Hop.to_any(scorer, levels[-2]), down[-1], near]

    def cost(hops: Sequence[Hop], share: float) -> float:
        """For an average row. Each group that has rows leaves about half a tile empty."""
        rows = share * block_rows
        return sum(
            min(LANES * rows, rows + LANES / 2 * len(widths)) * scorer.cost(widths[0]) / block_rows
            for _, (_, widths), _ in hops
        )

    def outcomes(
        hops: Sequence[Hop], rows: Located, shares: Sequence[float]
    ) -> Iterator[tuple[float, float, Located]]:
        """For each share of the rows that might take a detour: its limit, cost and result."""
        taken, doubts = take_hops(scorer, hops, scorer.all_ids(), rows), route.doubts(rows)
        for share in shares:
            limit = _limit(doubts, share)
            labels = np.where(doubts > limit, taken.labels, rows.labels)
            distances = np.where(doubts > limit, taken.distances, rows.distances)
            yield limit, cost(hops, share), Located(labels, distances)

    exact_cost = _EXACT_COST * scorer.cost(k)
    best, least = None, exact_cost - cost(route.hops, 1)
    # A second start helps only where the first passed more than one level.
    restarted = _SHARES[::2] if len(levels) > 2 else [0]
    for first_limit, first_cost, rows in outcomes(again, route.follow(scorer), restarted):
        if first_cost >= least:
            break
        for limit, second_cost, ended in outcomes([wide], rows, _SHARES):
            if first_cost + second_cost >= least:
                break
            doubts = route.doubts(ended)
            order = np.argsort(doubts, kind="stable")
            excess = np.cumsum(losses(ended.labels).clip(0, _LOST)[order]) / len(order)
            kept = int(np.searchsorted(excess, _ALLOWED_EXCESS, "right"))
            total = first_cost + second_cost + exact_cost * (1 - kept / len(order))
            if total < least and kept:
                detours = [(first_limit, again), (limit, [wide])]
                taken = [detour for detour in detours if detour[0] < np.inf]
                lost_above = float(doubts[order[kept - 1]])
                least, best = total, route._replace(detours=taken, lost_above=lost_above)
    return best
