"""Finding the cheapest route that takes nearly all of some rows to their true centers."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from vqkit.engine.labelling.route import (
    EXACT_RATIO,
    REACH_STEP,
    Hop,
    Located,
    Reach,
    Route,
    follow,
    rough_route,
)
from vqkit.engine.neighbors import Neighborhood, fit_neighborhood, list_gaps, neighbor_lists
from vqkit.engine.scorer import Scorer
from vqkit.engine.tiles import Candidates
from vqkit.runtime.arrays import Array

_FAR_OUT = 3  # times the typical squared distance to the true center
_WORTH_NARROWING = 0.8  # of the cost of scanning all centers
_MARGIN_COST = 1.05  # a longer reach than needed is taken if it costs no more than this
_MOST_LISTED = 1 << 24


def _typical(distances: Array) -> float:
    """Their mean, without the outermost few, which may have no center near them at all."""
    return float(np.sort(distances)[: 1 + len(distances) * 95 // 100].mean())


class RouteFitter:
    """`misses(labels)` lists the scorer's rows that are clearly farther than from their `truth`.

    `spared` of them may stay so. The route will be taken by blocks of `block_rows`.
    """

    def __init__(
        self,
        scorer: Scorer,
        means: Array,
        truth: Array,
        misses: Callable[[Array], Array],
        spared: int,
        block_rows: int,
    ) -> None:
        self._scorer, self._means = scorer, means
        self._truth, self._misses, self._spared = truth, misses, spared
        offsets = scorer.points(np.arange(len(scorer))) - means[truth]
        self._beyond = _FAR_OUT * _typical(np.vecdot(offsets, offsets))
        # Tiles of one cluster's rows are seldom full, and look as far as their neediest row.
        self._waste = 1.2 + 24 * len(means) / block_rows

    def routes(self) -> Iterator[Route]:
        """Routes to try in turn, the cheapest first. There are none if a full scan is as quick."""
        if narrowed := self._narrowed():
            hops, reach = narrowed
            yield [*hops, reach]
            yield [*hops, reach._replace(ratio=1.2 * reach.ratio)]

    def _narrowed(self) -> tuple[list[Hop], Reach] | None:
        scorer, means, k = self._scorer, self._means, len(self._means)
        near_width = 2 * math.isqrt(k)
        least = _WORTH_NARROWING * scorer.cost(k)
        cost = scorer.cost(near_width / 2) + scorer.cost(near_width)
        if k <= 4 * REACH_STEP or cost + self._waste * scorer.cost(near_width) > 0.8 * least:
            return None
        rough = rough_route(scorer, means)
        table, rows = rough[-1].table, follow(scorer, rough)
        around = self._lists(rows)
        gaps = list_gaps(scorer, means, around.lists[:, ::REACH_STEP])
        best = None
        # A hop among near neighbors brings rows closer, so that they need to reach less far.
        for hops in ([], [Hop(table, Candidates.of(around.lists[:, :near_width]))]):
            for hop in hops:
                hop.take(scorer, rows)
                cost += (1 + self._waste) / 2 * scorer.cost(near_width)
            ratio = self._needed_ratio(rows, gaps)
            reach = Reach(means, table, around, gaps, ratio, self._beyond)
            if (total := cost + self._cost(reach, rows)) < least:
                longer = (reach._replace(ratio=max(r, ratio)) for r in (EXACT_RATIO, 2.0, 1.0))
                cheap = (r for r in longer if cost + self._cost(r, rows) <= _MARGIN_COST * total)
                least, best = total, ([*rough, *hops], next(cheap, reach))
        return best

    def _lists(self, rows: Located) -> Candidates:
        """Neighbor lists that lead nearly all rows to their true centers, and well beyond."""
        scorer, means, k = self._scorer, self._means, len(self._means)
        wrong, needed = self._misses(rows.labels), 2 * REACH_STEP
        if len(wrong) > self._spared:
            ends, coverage = (rows.labels[wrong], self._truth[wrong]), 1 - self._spared / len(wrong)
            needed = max(needed, fit_neighborhood(scorer, means, *ends, coverage).width)
        width = min(4 * needed, k - 1, 16 * math.isqrt(k), max(1024, _MOST_LISTED // k))
        return neighbor_lists(scorer, means, Neighborhood(width // REACH_STEP * REACH_STEP))

    def _needed_ratio(self, rows: Located, gaps: Array) -> float:
        wrong = self._misses(rows.labels)
        wrong = wrong[rows.distances[wrong] <= self._beyond]
        to_truth = self._means[self._truth[wrong]] - self._means[rows.labels[wrong]]
        # A row that reaches the end of its list tries all centers, so that is far enough.
        spanned = np.minimum(np.vecdot(to_truth, to_truth), gaps[rows.labels[wrong], -1])
        ratios = spanned / (rows.distances[wrong].astype(np.float64) + 1e-30)
        return 1.001 * min(EXACT_RATIO, float(np.sort(ratios)[::-1][self._spared :].max(initial=0)))

    def _cost(self, reach: Reach, rows: Located) -> float:
        """For an average row."""
        steps, strays = reach.steps(rows)
        listed = self._scorer.cost(REACH_STEP * steps[~strays].sum() / len(steps))
        return float(self._waste * listed + strays.mean() * self._scorer.cost(len(self._means)))
